//! The agent from end to end: real sandboxes, the real root image and the real launcher.

#![allow(clippy::unwrap_used)]

mod code;
mod credentials;
mod environment;
mod host;
mod isolation;
mod lambda;
mod limits;
mod network;
mod sandbox;
mod sharing;
mod streaming;

use std::process::ExitCode;

use libtest_mimic::{Arguments, Trial};

/// Lists test functions with their names.
macro_rules! cases {
    ($($test:ident),* $(,)?) => {
        pub const CASES: &[(&str, fn())] = &[$((stringify!($test), $test)),*];
    };
}
use cases;

fn main() -> ExitCode {
    if std::env::args()
        .nth(1)
        .is_some_and(|mode| mode == "process")
    {
        return fcfaas_guest_agent::main();
    }
    let skipped = !rustix::process::geteuid().is_root();
    if skipped {
        eprintln!("SKIPPED: the agent's sandboxes need root");
    }
    let cases = [
        code::CASES,
        credentials::CASES,
        environment::CASES,
        isolation::CASES,
        lambda::CASES,
        limits::CASES,
        network::CASES,
        sandbox::CASES,
        sharing::CASES,
        streaming::CASES,
    ]
    .concat();
    let trials = cases.into_iter().map(|(name, test)| {
        let run = move || {
            test();
            Ok(())
        };
        Trial::test(name, run).with_ignored_flag(skipped)
    });
    libtest_mimic::run(&Arguments::from_args(), trials.collect()).exit_code()
}
