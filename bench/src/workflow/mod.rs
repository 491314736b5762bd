//! Measures a workflow's hops against a VM for each function and against thread lanes, how a Map fans out, and what a
//! Standard workflow's journal costs.

mod durable;
mod hops;
mod lanes;
mod report;

use std::time::Instant;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::client::{Client, Host};
use crate::findings::Findings;
use crate::package;
use crate::rig::{Rig, Setup};
use hops::Hops;

const SLEEPER: &str =
    "import time\ndef handler(event, context):\n    time.sleep(1)\n    return event\n";
const MAP_ITEMS: u32 = 50;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The workflows' vCPUs [default: as the daemon decides]
    #[arg(long)]
    vcpus: Option<u32>,
    /// The most waiting executions [default: 100000, or 1000 if quick or emulated]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1000..))]
    waiting: Option<u32>,
    /// Only compare thread lanes with process lanes
    #[arg(long)]
    only_lanes: bool,
}

struct Results {
    host: Host,
    hops: Vec<Hops>,
    /// The duration of the first execution after the deploy, and then of the later ones.
    map_seconds: Vec<f64>,
    durable_hops: durable::Hops,
    sharing: Option<durable::Sharing>,
    /// With a hundredth of the most executions, with a tenth, and with all.
    waiting: Vec<durable::Waiting>,
}

pub(crate) fn run(args: &Args, setup: &Setup) -> Result<Findings> {
    let rig = Rig::start(setup, "")?;
    if args.only_lanes {
        let mut findings = Findings::on(&rig.host);
        return lanes::measure(&rig, args, &mut findings).map(|()| findings);
    }
    let most = args.waiting.unwrap_or(if rig.takes_few_samples() {
        1000
    } else {
        100_000
    }) as usize;
    let mut results = Results {
        hops: hops::measure(&rig, args)?,
        // Skipped under emulation, where fifty inits would dominate the time.
        map_seconds: match rig.host.emulated {
            true => Vec::new(),
            false => time_map(&rig.client, args)?,
        },
        durable_hops: durable::time_hops(&rig, args)?,
        // Skipped where a hundred instances would take too long to start.
        sharing: (!rig.takes_few_samples())
            .then(|| durable::count_syncs(&rig))
            .transpose()?,
        waiting: Vec::new(),
        host: rig.host.clone(),
    };
    drop(rig);
    results.waiting = durable::park(setup, &[most / 100, most / 10, most])?;
    let mut findings = report::findings(&results);
    lanes::measure(&Rig::start(setup, "")?, args, &mut findings)?;
    Ok(findings)
}

fn deploy_function(client: &Client, name: &str, source: &str) -> Result<()> {
    let settings = json!({"timeout_seconds": 300});
    client.deploy(name, &package::python(source)?, &settings)?;
    Ok(())
}

fn execute(client: &Client, workflow: &str, input: &str) -> Result<String> {
    client.exchange(&format!("fcfaas/v1/workflows/{workflow}/run"), input)
}

fn time_map(client: &Client, args: &Args) -> Result<Vec<f64>> {
    deploy_function(client, "sleeper", SLEEPER)?;
    let sleep = json!({"Type": "Task", "Resource": "sleeper", "End": true});
    let each = json!({"StartAt": "sleep", "States": {"sleep": sleep}});
    let map = json!({"Type": "Map", "ItemProcessor": each, "End": true});
    let definition = json!({"StartAt": "map", "States": {"map": map}});
    client.deploy_workflow("map", &definition, "EXPRESS", args.vcpus)?;
    let items = Value::from_iter(0..MAP_ITEMS).to_string();
    let time = |_| {
        let started = Instant::now();
        let answer = execute(client, "map", &items)?;
        ensure!(answer == items, "the Map gave back something else");
        Ok(started.elapsed().as_secs_f64())
    };
    (0..4).map(time).collect()
}
