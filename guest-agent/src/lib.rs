//! PID 1 of an fcfaas guest.
//!
//! The agent runs one function in a sandbox, feeds it events through the Lambda
//! Runtime API, rewinds it between requests, and reports to the host. It has one
//! thread, so it may fork freely, and it sleeps without timers when idle.
//!
//! For a workflow it runs the interpreter, and is the host to one such agent for each sandbox.

mod calendar;
mod channel;
mod credentials;
mod draws;
mod error;
mod failure;
mod function;
mod isolation;
mod logs;
mod machine;
mod network;
mod passing;
pub mod platform;
mod process;
mod runtime_api;
mod sandbox;
mod session;
mod status_file;
mod sys;
mod time_limit;
mod waiter;
mod warmup;
mod workflow;

use std::process::ExitCode;

pub use error::Error;
pub use process::ProcessPlatform;
pub use session::serve;

/// Runs the agent as its command line asks.
pub fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let outcome = match arguments.split_first() {
        Some((mode, options)) if mode == "process" => {
            ProcessPlatform::from_options(options).and_then(|mut platform| serve(&mut platform))
        }
        // The kernel passes init the words of its command line that it does not know.
        _ if std::process::id() == 1 => {
            machine::Machine::boot().and_then(|mut machine| serve(&mut machine))
        }
        _ => Err(Error::Usage),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("fcfaas-agent: {}", error::chain(&error));
            ExitCode::from(2)
        }
    }
}
