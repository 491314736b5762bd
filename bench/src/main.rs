//! The command line of the benchmarks.

use clap::Parser;

/// Benchmarks of fcfaas
#[derive(Parser)]
struct Cli {
    #[command(subcommand)]
    command: fcfaas_bench::Command,
}

fn main() -> anyhow::Result<()> {
    Cli::parse().command.run()
}
