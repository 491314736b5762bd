//! Benchmarks of fcfaas. They drive a daemon over HTTP, as any client would.

mod client;
pub mod codec;
mod daemon;
mod density;
mod invoke;
mod package;
mod processes;
mod quote;
pub mod replay;
#[allow(dead_code)]
mod report;
pub mod rewind;
mod rig;
mod start;
mod stats;
mod workflow;

/// A benchmark, with its arguments.
#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Measure the patch codec on real guest memory, and check its targets
    Codec(codec::Args),
    /// Time a warm request beside a bare HTTP echo, and by the size of its payload
    Invoke(invoke::Args),
    /// Replay a trace under the memory policy and its alternatives
    Replay(replay::Args),
    /// Compare rewinding with other ways to isolate requests, and check its targets
    Rewind(rewind::Args),
    /// Time boots, clones and wakes to their first response, and check their targets
    Start(start::Args),
    /// Measure the memory of many idle functions, and how dedup and wake scale
    Density(density::Args),
    /// Time a workflow's hops beside a VM for each function, and a Map of tasks that sleep
    Workflow(workflow::Args),
}

impl Command {
    /// Runs the benchmark and prints its report. It blocks, so call it outside a runtime.
    pub fn run(&self) -> anyhow::Result<()> {
        match self {
            Self::Codec(args) => codec::run(args),
            Self::Invoke(args) => invoke::run(args),
            Self::Replay(args) => replay::run(args),
            Self::Rewind(args) => rewind::run(args),
            Self::Start(args) => start::run(args),
            Self::Density(args) => density::run(args),
            Self::Workflow(args) => workflow::run(args),
        }
    }
}
