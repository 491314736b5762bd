//! A production trace, replayed under the memory policy and under its alternatives.

mod calibration;
mod costs;
mod live;
mod outcome;
mod probe;
mod report;
mod schedule;
mod simulator;
mod sweep;
mod synthetic;
mod table;
#[cfg(test)]
mod tests;
mod trace;

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::value_parser;
use serde_json::json;

use self::costs::Costs;
use self::simulator::Scenario;
use self::sweep::{MOST_MIB, Sweep};
use self::trace::{Slice, Trace};
use crate::findings::Findings;
use crate::rig::Setup;

const FUNCTIONS: usize = 100;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// A folder with a trace in the format of Azure Functions 2019 [default: a synthetic trace]
    #[arg(value_name = "DIR")]
    trace: Option<PathBuf>,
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
    /// Memory budgets [default: from where snapshots start 5% from disk, to ample]
    #[arg(long, value_name = "MIB", value_delimiter = ',')]
    #[arg(value_parser = value_parser!(u64).range(1..=MOST_MIB))]
    budget: Vec<u64>,
    /// Take the costs from this file; if there is none, measure them and write it
    #[arg(long, value_name = "FILE")]
    costs: Option<PathBuf>,
    /// Drive a real daemon with a slice of the trace, and compare the simulator with it
    #[arg(long)]
    live: bool,
}

pub(crate) fn run(args: &Args, setup: &Setup) -> Result<Findings> {
    ensure!(
        !args.live || args.budget.len() <= 1,
        "a live run takes one --budget"
    );
    let trace = args.read_trace()?;
    let requests = schedule::draw(&trace.functions, args.seed)?;
    let mut notes = Vec::new();
    let costs = args.costs(setup, &mut notes)?;

    let (functions, minutes, count) = (trace.functions.len(), trace.minutes, requests.len());
    let mut findings = Findings::on(&costs.host);
    findings.note(format!(
        "{count} requests to {functions} functions in {minutes} minutes."
    ));
    findings.notes.extend(notes);
    if args.trace.is_none() {
        findings.note("The trace is synthetic, so this shows how the strategies behave, and not what a real load would gain.");
    }
    findings.add_table(report::costs(&costs));
    let results = if args.live {
        eprintln!("  driving a daemon for {minutes} minutes");
        let live = live::Trial {
            setup,
            costs: &costs,
            functions,
            budget_mib: args.budget.first().copied(),
        }
        .run(requests)?;
        findings.add_table(report::live(&live));
        json!(live)
    } else {
        let sweep = Sweep::run(&Scenario::new(&trace, requests, &costs), &args.budget)?;
        report::sweep(&sweep, &mut findings);
        json!(sweep)
    };
    let trace = json!({"functions": functions, "minutes": minutes, "requests": count});
    findings.samples =
        json!({"trace": trace, "seed": args.seed, "costs": costs, "results": results});
    Ok(findings)
}

/// Fails if the folder has no trace that can be read.
pub(crate) fn check_trace(folder: &Path) -> Result<()> {
    let whole_day = Slice {
        day: 1,
        skip_minutes: 0,
        minutes: usize::MAX,
    };
    Trace::read(folder, whole_day).map(drop)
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
        let functions = self.functions.map_or(functions, usize::from);
        let mut trace = match &self.trace {
            Some(folder) => Trace::read(folder, slice)?,
            None => synthetic::trace(functions.max(FUNCTIONS), slice.minutes, self.seed),
        };
        if trace.incomplete > 0 {
            let count = trace.incomplete;
            eprintln!("Functions left out for lack of a duration or a memory size: {count}");
        }
        let found = trace.functions.len();
        if self.live {
            live::choose(&mut trace, functions, self.seed)?;
        } else if found > functions {
            eprintln!("Sampling {functions} of {found} functions; --functions takes more");
            trace.sample(functions, self.seed);
        }
        Ok(trace)
    }

    fn costs(&self, setup: &Setup, notes: &mut Vec<String>) -> Result<Costs> {
        if let Some(path) = self.costs.as_deref().filter(|path| path.exists()) {
            return Costs::load(path);
        }
        eprintln!("  measuring this host's costs");
        let costs = calibration::measure(setup)?;
        notes.extend(calibration::disk_warning());
        self.costs.iter().try_for_each(|path| costs.save(path))?;
        Ok(costs)
    }
}
