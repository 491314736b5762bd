//! The memory of many idle functions, and how dedup and wake scale with their number.

mod fleet;
mod report;
mod scaling;

use anyhow::Result;
use clap::value_parser;
use serde::Serialize;

use self::fleet::{Fleet, Reading};
use self::scaling::Scaling;
use crate::client::Host;
use crate::findings::Findings;
use crate::rig::{Setup, require_root};

/// The ratio between the large and the small number of functions or instances.
const FACTOR: u32 = 10;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// How many different functions to hold; times are compared with those among 20 at most [default:
    /// 200, or 20 if quick]
    #[arg(long, value_parser = value_parser!(u32).range(10..=100_000))]
    functions: Option<u32>,
    /// Compare times among this many idle instances and ten times as many; 0 skips that
    #[arg(long, default_value_t = 2, value_parser = value_parser!(u32).range(..=100))]
    instances: u32,
    /// Timed wakes and dedups at each size
    #[arg(long, default_value_t = 10, value_parser = value_parser!(u32).range(1..))]
    samples: u32,
}

#[derive(Serialize)]
struct Results {
    host: Host,
    tenth: Reading,
    all: Reading,
    /// The reading after each function has been woken, has answered and is idle again.
    all_again: Reading,
    by_functions: Scaling,
    by_instances: Option<Scaling>,
}

pub(crate) fn run(args: &Args, setup: &Setup) -> Result<Findings> {
    require_root()?;
    let functions = args.functions.unwrap_or(if setup.quick { 20 } else { 200 });
    // Read memory while no other daemon runs, as another would take a share of the PSS.
    eprintln!("  deploying {functions} functions");
    let mut fleet = Fleet::start(setup)?;
    fleet.grow_to(functions / FACTOR)?;
    let tenth = fleet.reading()?;
    fleet.grow_to(functions)?;
    let all = fleet.reading()?;
    eprintln!("  checking that each still answers");
    fleet.call_each()?;
    let all_again = fleet.reading()?;

    eprintln!("  timing wakes and dedups");
    let by_functions = scaling::by_functions(args, setup, &fleet)?;
    let host = fleet.rig.host.clone();
    drop(fleet);
    let by_instances = (args.instances > 0).then(|| scaling::by_instances(args, setup));
    report::findings(&Results {
        by_instances: by_instances.transpose()?,
        host,
        tenth,
        all,
        all_again,
        by_functions,
    })
}
