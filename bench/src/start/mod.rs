//! The time to a first response, by what the request finds waiting for it.

mod report;
mod subject;

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use anyhow::{Context, Result};
use clap::ValueEnum;
use serde::Serialize;

use self::subject::{Boot, Subject};
use crate::client::Host;
use crate::report::print;
use crate::rig::{NO_POOL, RigArgs};

/// What to measure, and on what.
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    rig: RigArgs,
    /// Samples of each mode [default: 30, or 7 if emulated]
    #[arg(long)]
    samples: Option<NonZeroU32>,
    /// Time only these modes, beside boot and init
    #[arg(long, value_delimiter = ',')]
    mode: Vec<Mode>,
    /// The function's isolation, in every mode
    #[arg(long, default_value = "rewind", value_parser = ["rewind", "none"])]
    isolation: String,
    /// Then time clones again beside this many running VMs, each with its jail and namespace
    #[arg(long, value_name = "N")]
    crowd: Option<NonZeroU32>,
    /// Take 3 samples of each mode, and boot no more than is needed
    #[arg(long)]
    quick: bool,
    /// Print the raw samples as JSON
    #[arg(long)]
    json: bool,
}

/// In the order of their turns, so that each leaves much of what the next needs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum, Serialize)]
#[serde(rename_all = "snake_case")]
enum Mode {
    /// A clone that is jailed and loaded on demand
    Clone,
    /// An instance that is ready
    Warm,
    /// A deduplicated instance, whose function still has its merged file
    InstanceWake,
    /// A function with no instance, held as patches only
    FunctionWake,
    /// A clone from the pool
    Pooled,
}

/// Every sample of a run.
#[derive(Serialize)]
struct Results {
    host: Host,
    isolation: String,
    boots: Vec<Boot>,
    millis: BTreeMap<Mode, Vec<f64>>,
    crowd: Option<NonZeroU32>,
    crowded_millis: Vec<f64>,
    unsettled: u32,
}

/// Runs the benchmark, and prints its report. A missed target is no error; a wrong
/// answer is, and so is a start of another kind than the mode's.
pub fn run(args: &Args) -> Result<()> {
    measure(args).map(|results| print(args.json, &results, report::judge, report::render))
}

fn measure(args: &Args) -> Result<Results> {
    let is_wanted = |mode: &Mode| args.mode.is_empty() || args.mode.contains(mode);
    let room = args.crowd.map(|count| format!("max_instances = {count}\n"));
    let mut unpooled = Subject::deploy(args, &(room.unwrap_or_default() + NO_POOL))?;
    let pooled = is_wanted(&Mode::Pooled).then(|| Subject::deploy(args, ""));
    let mut pooled = pooled.transpose()?;
    let host = unpooled.rig.host.clone();
    let (rounds, rounds_per_boot) = match (args.quick, host.emulated) {
        (true, _) => (3, u32::MAX),
        (false, true) => (7, 4),
        (false, false) => (30, 6),
    };

    let mut boots = vec![unpooled.boot];
    boots.extend(pooled.as_ref().map(|it| it.boot));
    let mut millis = BTreeMap::<_, Vec<_>>::new();
    let rounds = args.samples.map_or(rounds, NonZeroU32::get);
    for round in 1..=rounds {
        for mode in Mode::value_variants().iter().copied().filter(is_wanted) {
            let subject = pooled.as_mut().filter(|_| mode == Mode::Pooled);
            let sample = subject.unwrap_or(&mut unpooled).sample(mode, round.into());
            let sample = sample.with_context(|| format!("cannot time {}", mode.label()))?;
            millis.entry(mode).or_default().push(sample);
        }
        if round % rounds_per_boot == 0 {
            boots.push(Subject::deploy(args, NO_POOL)?.boot);
        }
    }
    let mut crowded_millis = Vec::new();
    if let Some(count) = args.crowd {
        unpooled.gather_crowd(count.get())?;
        for round in 1..=rounds {
            crowded_millis.push(unpooled.sample(Mode::Clone, round.into())?);
        }
    }
    Ok(Results {
        crowd: args.crowd,
        crowded_millis,
        isolation: args.isolation.clone(),
        unsettled: unpooled.rig.unsettled() + pooled.map_or(0, |it| it.rig.unsettled()),
        host,
        boots,
        millis,
    })
}
