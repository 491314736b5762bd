//! Measures the patch codec on real guest memory, against simpler methods and its targets.

mod baselines;
mod capture;
mod corpus;
mod report;
mod scenario;

use std::path::PathBuf;

use anyhow::Result;

use self::corpus::Corpus;
use crate::findings::Findings;
use crate::rig::Setup;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Keep the captured memory in this folder
    #[arg(long, value_name = "DIR")]
    save: Option<PathBuf>,
    /// Use memory that an earlier run saved, and start no daemon
    #[arg(long, value_name = "DIR", conflicts_with = "save")]
    load: Option<PathBuf>,
    /// How often each step is timed
    #[arg(long, default_value_t = 15, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
}

pub(crate) fn run(args: &Args, setup: &Setup) -> Result<Findings> {
    let corpus = match &args.load {
        Some(folder) => Corpus::load(folder)?,
        None => capture::capture(setup)?,
    };
    if let Some(folder) = &args.save {
        corpus.save(folder)?;
    }
    let results = scenario::measure_all(&corpus, args.rounds)?;
    Ok(report::findings(&results, &corpus.origin))
}
