//! The command line. Results go to standard output, all else to standard error.

mod args;
mod bench;
mod client;
mod deploy;
mod doctor;
#[cfg(test)]
mod documented;
mod events;
mod fork;
mod input;
mod inspect;
mod invoke;
mod key;
mod logging;
mod logs;
mod manual;
mod output;
mod paused;
mod queue;
mod schedule;
mod serve;
mod setup;
mod signals;
mod standalone;
mod systemd;
mod url;
mod usage;
mod watch;
mod webhook;
mod workflow;

use std::process::ExitCode;

use anyhow::Result;
use args::{Args, Command};
use clap::Parser;
use client::Client;

/// The outcome of a command in which fcfaas itself did not fail.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Outcome {
    Success,
    /// The function or workflow failed, and its error JSON is the result.
    FunctionFailed,
}

pub fn main() -> ExitCode {
    fcfaas_tls::install();
    match run(Args::parse()) {
        Ok(Outcome::Success) => ExitCode::SUCCESS,
        Ok(Outcome::FunctionFailed) => ExitCode::from(1),
        // The reader closed the pipe on purpose, as `head` does.
        Err(error) if error.is::<output::Closed>() => ExitCode::SUCCESS,
        Err(error) => {
            output::remark(format_args!("error: {error:#}"));
            ExitCode::from(2)
        }
    }
}

fn run(args: Args) -> Result<Outcome> {
    let client = || Client::new(&args.endpoint);
    match args.command {
        Command::Deploy(deploy) => return deploy::run(&client()?, deploy),
        Command::Invoke(invoke) => return invoke::run(&args.endpoint, invoke),
        Command::Workflow(action) => return workflow::run(&args.endpoint, action),
        Command::Doctor { json, host } => doctor::run(&host, json),
        Command::Setup(setup) => setup::run(&setup),
        Command::Events(events) => events::run(&client()?, &events),
        Command::Queue(action) => queue::run(&client()?, action),
        Command::Schedule(action) => schedule::run(&client()?, action),
        Command::Webhook(webhook) => webhook::run(&client()?, &webhook),
        Command::Key(key) => key::run(key),
        Command::Network { name, json } => inspect::network(&client()?, &name, json),
        Command::Url(url) => url::run(&client()?, url),
        Command::Serve(serve) => serve::run(serve.config()?),
        Command::List { json } => inspect::list(&client()?, json),
        Command::Completions { shell } => manual::completions(shell),
        Command::Man => manual::man_page(),
        Command::Ps { watch: true, .. } => watch::run(&client()?),
        Command::Ps { json, .. } => inspect::ps(&client()?, json),
        Command::Logs(logs) => logs::run(&client()?, logs),
        Command::Usage { json } => usage::run(&client()?, json),
        Command::Delete { name } => deploy::delete(&client()?, &name),
        Command::Dedup { name } => inspect::dedup(&client()?, &name),
        Command::Fork { instance, count } => fork::run(&client()?, &instance, count),
        Command::Bench(bench) => bench::run(&bench),
    }
    .map(|()| Outcome::Success)
}
