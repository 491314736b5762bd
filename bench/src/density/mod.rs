//! The memory of many idle functions, and how dedup and wake scale with their number.

mod accounts;
mod fleet;
mod program;
mod report;
mod scaling;

use anyhow::Result;
use clap::value_parser;
use serde::Serialize;

use self::fleet::{Census, Fleet};
use self::scaling::Scaling;
use crate::client::Host;
use crate::report::print;
use crate::rig::RigArgs;

/// Many is this many times few.
const FACTOR: u32 = 10;

/// What to measure, and on what.
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    rig: RigArgs,
    /// How many different functions to hold; times are compared with those among a tenth
    #[arg(long, default_value_t = 200, value_parser = value_parser!(u32).range(10..=100_000))]
    functions: u32,
    /// Compare times among this many idle instances and ten times as many; 0 skips that
    #[arg(long, default_value_t = 2, value_parser = value_parser!(u32).range(..=100))]
    instances: u32,
    /// Timed wakes and dedups at each size
    #[arg(long, default_value_t = 10, value_parser = value_parser!(u32).range(1..))]
    samples: u32,
    /// Print the raw samples as JSON
    #[arg(long)]
    json: bool,
}

/// Every sample of a run.
#[derive(Serialize)]
struct Results {
    host: Host,
    tenth: Census,
    all: Census,
    /// After each function has been woken, has answered and is idle again.
    all_again: Census,
    by_functions: Scaling,
    by_instances: Option<Scaling>,
}

/// Runs the benchmark, and prints its report. A missed target is no error; a wrong
/// answer is, and so is a start of an unexpected kind.
pub fn run(args: &Args) -> Result<()> {
    measure(args).map(|results| print(args.json, &results, report::judge, report::render))
}

fn measure(args: &Args) -> Result<Results> {
    // Memory is read while no other daemon runs, which would take a share of the PSS.
    eprintln!("Deploying {} functions", args.functions);
    let mut fleet = Fleet::start(&args.rig)?;
    fleet.grow_to(args.functions / FACTOR)?;
    let tenth = fleet.census()?;
    fleet.grow_to(args.functions)?;
    let all = fleet.census()?;
    eprintln!("Checking that each still answers");
    fleet.call_each()?;
    let all_again = fleet.census()?;

    eprintln!("Timing wakes and dedups");
    let by_functions = scaling::by_functions(args, &fleet)?;
    let host = fleet.rig.host.clone();
    drop(fleet);
    let by_instances = (args.instances > 0).then(|| scaling::by_instances(args));
    Ok(Results {
        by_instances: by_instances.transpose()?,
        host,
        tenth,
        all,
        all_again,
        by_functions,
    })
}
