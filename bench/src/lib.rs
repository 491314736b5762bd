//! Benchmarks of fcfaas. They drive a daemon over HTTP, as any client would.

#[allow(dead_code)]
mod client;
pub mod codec;
mod daemon;
mod package;
mod processes;
#[allow(dead_code)]
mod report;
pub mod rewind;
mod stats;

/// A benchmark, with its arguments.
#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Measure the patch codec on real guest memory, and check its targets
    Codec(codec::Args),
    /// Compare rewinding with other ways to isolate requests, and check its targets
    Rewind(rewind::Args),
}

impl Command {
    /// Runs the benchmark and prints its report. It blocks, so call it outside a runtime.
    pub fn run(&self) -> anyhow::Result<()> {
        match self {
            Self::Codec(args) => codec::run(args),
            Self::Rewind(args) => rewind::run(args),
        }
    }
}
