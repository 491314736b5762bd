//! The command line of the benchmarks.

use clap::Parser;
use fcfaas_bench::rewind;

/// Benchmarks of fcfaas
#[derive(Parser)]
enum Command {
    /// Compare rewinding with other ways to isolate requests, and check its targets
    Rewind(rewind::Args),
}

fn main() -> anyhow::Result<()> {
    let Command::Rewind(args) = Command::parse();
    rewind::run(&args)
}
