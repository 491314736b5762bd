//! A host with default settings whose memory is full: how much runs, and what a neighbour feels.

mod loads;
mod neighbours;
mod sleepers;

use anyhow::Result;
use serde_json::json;

use crate::findings::Findings;
use crate::package;
use crate::rig::{Rig, Setup};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Run only these parts: sleepers, burst, or the names of loads [default: all]
    #[arg(long, value_delimiter = ',', value_name = "PART")]
    only: Vec<String>,
    /// How many requests the sleepers and the burst send at once
    #[arg(long, default_value_t = 100)]
    at_once: usize,
}

impl Args {
    fn wants(&self, part: &str) -> bool {
        self.only.is_empty() || self.only.iter().any(|it| it == part)
    }
}

pub(crate) fn run(args: &Args, setup: &Setup) -> Result<Findings> {
    let parts = ["sleepers", "burst"]
        .into_iter()
        .chain(loads::ALL.map(|it| it.name));
    let parts = Vec::from_iter(parts);
    let unknown = args.only.iter().find(|it| !parts.contains(&it.as_str()));
    anyhow::ensure!(unknown.is_none(), "--only takes {}", parts.join(", "));
    let mut findings = Findings::on(&Rig::with_defaults(setup, "")?.host);
    sleepers::run(args, setup, &mut findings)?;
    neighbours::run(args, setup, &mut findings)?;
    Ok(findings)
}

/// Deploys the function that does what its event asks for.
fn deploy(rig: &Rig, name: &str, memory_mb: u32) -> Result<()> {
    let zip = package::python(include_str!("../../workloads/python/neighbour.py"))?;
    let settings = json!({"memory_mb": memory_mb, "timeout_seconds": 300});
    rig.client.deploy(name, &zip, &settings).map(drop)
}
