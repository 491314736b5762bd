//! The daemon's own work among very many functions, to that among a hundred.

use std::fs;
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::value_parser;
use serde_json::Value;

use crate::findings::{Findings, Table};
use crate::package;
use crate::processes::{Resources, cpu_time};
use crate::rig::{Rig, Setup, wait_until};
use crate::stats::{median, millis, paired_ratio};
use crate::target::Target;

const FEW: u32 = 100;
/// One function in this many has been called, and has gone idle.
const CALLED_DIVISOR: u32 = 100;
const CALLS_PER_TURN: usize = 200;
const IDLE_TIME: Duration = Duration::from_secs(2);

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// How many functions to hold [default: 10,000; 100,000 with --fake; 1,000 if quick]
    #[arg(long, value_parser = value_parser!(u32).range(200..=1_000_000))]
    functions: Option<u32>,
    /// Run no guests: tasks in the daemon answer in their place
    #[arg(long)]
    fake: bool,
}

struct Side {
    rig: Rig,
    functions: u32,
    start_seconds: f64,
    /// The daemon's memory when every function is on disk.
    bytes: u64,
    call_ms: Vec<f64>,
    deploy_ms: Vec<f64>,
    idle_cpu_percent: Vec<f64>,
}

pub(crate) fn run(args: &Args, setup: &Setup) -> Result<Findings> {
    let usual = match (setup.quick, args.fake) {
        (true, _) => 1000,
        (false, true) => 100_000,
        (false, false) => 10_000,
    };
    let side = |functions| Side::start(setup, args.fake, functions);
    let mut sides = [side(FEW)?, side(args.functions.unwrap_or(usual))?];
    let rounds = if setup.quick { 2 } else { 12 };
    for round in 0..rounds {
        eprintln!("  round {} of {rounds}", round + 1);
        sides
            .iter_mut()
            .try_for_each(|side| side.take_turn(round))?;
    }
    let [few, many] = &sides;
    let mut findings = Findings::on(&many.rig.host);
    for (what, among_many, among_few) in [
        ("A warm call", &many.call_ms, &few.call_ms),
        ("A deploy", &many.deploy_ms, &few.deploy_ms),
        (
            "Idle CPU time",
            &many.idle_cpu_percent,
            &few.idle_cpu_percent,
        ),
    ] {
        let measure = format!("{what} among {} functions, to {FEW}", many.functions);
        findings.targets.push(Target::at_most(
            measure,
            paired_ratio(among_many, among_few),
            1.5,
        ));
    }
    let kib =
        many.bytes.saturating_sub(few.bytes) as f64 / f64::from(many.functions - FEW) / 1024.0;
    findings.targets.push(Target::at_most(
        "KiB of memory for each function on disk",
        kib,
        20.0,
    ));
    let heads = [
        "functions",
        "start, s",
        "call, ms",
        "deploy, ms",
        "idle CPU, %",
        "/metrics, ms",
        "/metrics, KiB",
    ];
    let rows = sides.iter().map(Side::row).collect::<Result<Vec<_>>>()?;
    findings.add_table(Table::new(
        "The daemon among few and many functions",
        &heads,
        rows,
    ));
    Ok(findings)
}

impl Side {
    fn start(setup: &Setup, is_fake: bool, functions: u32) -> Result<Self> {
        eprintln!("  storing {functions} functions");
        let mut rig = Rig::start_with(setup, if is_fake { &["--fake"] } else { &[] }, "")?;
        deploy(&rig, "f0")?;
        let start = rig.restart_after(|state| copy_record(state, functions))?;
        rig.settle();
        let bytes = Resources::of(rig.daemon.pid())?.bytes;
        ensure!(
            rig.client.functions()?.len() == functions as usize,
            "functions were lost"
        );
        for number in 0..functions / CALLED_DIVISOR {
            let name = format!("f{number}");
            rig.client.invoke_raw(&name, "{}", &[])?;
            wait_until("an instance has ended", || {
                rig.client.end_instances(&name)?;
                Ok(rig.instances_of(&name)?.is_empty())
            })?;
        }
        Ok(Self {
            start_seconds: start.as_secs_f64(),
            call_ms: Vec::new(),
            deploy_ms: Vec::new(),
            idle_cpu_percent: Vec::new(),
            rig,
            functions,
            bytes,
        })
    }

    fn take_turn(&mut self, round: u32) -> Result<()> {
        let rig = &self.rig;
        let call = |_| {
            let began = Instant::now();
            rig.client
                .invoke_raw("f0", "{}", &[])
                .map(|_| millis(began.elapsed()))
        };
        self.call_ms.push(median(
            (0..CALLS_PER_TURN).map(call).collect::<Result<Vec<_>>>()?,
        ));
        self.deploy_ms
            .push(rig.time(|| deploy(rig, &format!("new{round}")))?.0);
        rig.settle();
        let (before, began) = (cpu_time(rig.daemon.pid())?, Instant::now());
        sleep(IDLE_TIME);
        let used = cpu_time(rig.daemon.pid())?.saturating_sub(before);
        self.idle_cpu_percent
            .push(100.0 * used.div_duration_f64(began.elapsed()));
        Ok(())
    }

    fn row(&self) -> Result<Vec<String>> {
        let (metrics_ms, page) = self.rig.time(|| self.rig.client.metrics())?;
        let middle = |samples: &[f64]| format!("{:.3}", median(samples.iter().copied()));
        Ok(vec![
            self.functions.to_string(),
            format!("{:.1}", self.start_seconds),
            middle(&self.call_ms),
            middle(&self.deploy_ms),
            middle(&self.idle_cpu_percent),
            format!("{metrics_ms:.0}"),
            (page.len() >> 10).to_string(),
        ])
    }
}

fn deploy(rig: &Rig, name: &str) -> Result<()> {
    let zip = package::python(&format!(
        "def handler(event, context):\n    return {name:?}\n"
    ))?;
    rig.deploy(name, &zip, "rewind").map(drop)
}

/// Stores the first function's record under further names, as deploying them all would take hours.
fn copy_record(state: &Path, functions: u32) -> Result<()> {
    let path = |number| state.join(format!("functions/f{number}.json"));
    let mut record: Value = serde_json::from_slice(&fs::read(path(0))?)?;
    for number in 1..functions {
        record["value"]["name"] = format!("f{number}").into();
        fs::write(path(number), record.to_string())?;
    }
    Ok(())
}
