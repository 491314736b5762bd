//! A production trace, replayed under the memory policy and under its alternatives.

mod calibration;
mod costs;
mod live;
mod outcome;
mod plot;
mod probe;
mod report;
mod schedule;
mod simulator;
mod sweep;
mod table;
#[cfg(test)]
mod tests;
mod trace;

use std::fs;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::value_parser;
use serde_json::json;

use self::costs::Costs;
use self::simulator::Scenario;
use self::sweep::{MOST_MIB, Sweep};
use self::trace::{Slice, Trace};
use crate::report::heading;
use crate::rig::RigArgs;

const FUNCTIONS: usize = 100;

/// What to replay, and on what.
#[derive(Debug, clap::Args)]
pub struct Args {
    /// A folder with a trace in the format of Azure Functions 2019
    #[arg(value_name = "DIR")]
    trace: PathBuf,
    /// The day to read, where the files have the data set's own names
    #[arg(long, default_value_t = 1)]
    day: u8,
    /// Leave out the trace's first minutes
    #[arg(long, value_name = "N", default_value_t = 0)]
    skip_minutes: usize,
    /// Replay this many minutes [default: all; 2 if live]
    #[arg(long, value_name = "N")]
    minutes: Option<NonZeroUsize>,
    /// Replay a sample of at most this many functions [default: 100; 8 if live]
    #[arg(long, value_name = "N")]
    functions: Option<NonZeroUsize>,
    /// Chooses the sample, the arrival times and the durations
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Memory budgets [default: five, around where fixed keep-alive starts 5% cold]
    #[arg(long, value_name = "MIB", value_delimiter = ',')]
    #[arg(value_parser = value_parser!(u64).range(1..=MOST_MIB))]
    budget: Vec<u64>,
    /// Take the costs from this file; if there is none, measure them and write it
    #[arg(long, value_name = "FILE")]
    costs: Option<PathBuf>,
    #[command(flatten)]
    rig: RigArgs,
    /// Drive a real daemon with a slice of the trace, and compare the simulator with it
    #[arg(long)]
    live: bool,
    /// Write slow-starts.svg and tail-latency.svg in this folder
    #[arg(long, value_name = "DIR", conflicts_with = "live")]
    plots: Option<PathBuf>,
    /// Print the results as JSON
    #[arg(long)]
    json: bool,
}

/// Runs the replay, and prints its report. A missed target is no error.
pub fn run(args: &Args) -> Result<()> {
    ensure!(
        !args.live || args.budget.len() <= 1,
        "a live run takes one --budget"
    );
    let trace = args.read_trace()?;
    let requests = schedule::draw(&trace.functions, args.seed)?;
    if let Some(folder) = &args.plots {
        fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
    }
    let costs = args.costs()?;

    let (functions, minutes, count) = (trace.functions.len(), trace.minutes, requests.len());
    let (results, tables) = if args.live {
        eprintln!("Driving a daemon for {minutes} minutes");
        let setup = live::Setup {
            rig: &args.rig,
            costs: &costs,
            functions,
            budget_mib: args.budget.first().copied(),
        };
        let live = setup.run(requests)?;
        (json!(live), report::live(&live))
    } else {
        let sweep = Sweep::run(&Scenario::new(&trace, requests, &costs), &args.budget);
        if let Some(folder) = &args.plots {
            plot::write(&sweep, folder)?;
        }
        (json!(sweep), report::sweep(&sweep, costs.host.emulated))
    };

    if args.json {
        let trace = json!({"functions": functions, "minutes": minutes, "requests": count});
        let report = json!({"trace": trace, "seed": args.seed, "costs": costs, "results": results});
        println!("{report}");
    } else {
        print!("{}", heading(&costs.host));
        println!("{count} requests to {functions} functions in {minutes} minutes.");
        print!("{}{tables}", report::costs(&costs));
    }
    Ok(())
}

impl Args {
    fn read_trace(&self) -> Result<Trace> {
        let (minutes, functions) = match self.live {
            true => (live::MINUTES, live::FUNCTIONS),
            false => (usize::MAX, FUNCTIONS),
        };
        let slice = Slice {
            day: self.day,
            skip_minutes: self.skip_minutes,
            minutes: self.minutes.map_or(minutes, usize::from),
        };
        let mut trace = Trace::read(&self.trace, slice)?;
        if trace.incomplete > 0 {
            let count = trace.incomplete;
            eprintln!("Functions left out for lack of a duration or a memory size: {count}");
        }
        let (functions, found) = (
            self.functions.map_or(functions, usize::from),
            trace.functions.len(),
        );
        if self.live {
            live::choose(&mut trace, functions, self.seed)?;
        } else if found > functions {
            eprintln!("Sampling {functions} of {found} functions; --functions takes more");
            trace.sample(functions, self.seed);
        }
        Ok(trace)
    }

    fn costs(&self) -> Result<Costs> {
        if let Some(path) = self.costs.as_deref().filter(|path| path.exists()) {
            return Costs::load(path);
        }
        eprintln!("Measuring this host's costs; --costs FILE keeps them for the next run");
        let costs = calibration::measure(&self.rig)?;
        self.costs.iter().try_for_each(|path| costs.save(path))?;
        Ok(costs)
    }
}
