//! Measures a user's own function: its starts, and its warm requests under each isolation mode.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::ValueEnum;
use tempfile::TempDir;

use crate::client::{Client, Deployed};
use crate::findings::{Chart, Findings, Unavailable};
use crate::load::open_loop;
use crate::program::Program;
use crate::rewind::{GROUNDHOG_VARIABLE, Mode};
use crate::rig::{Rig, Setup};
use crate::start;
use crate::stats::millis;

const WARMUPS: u32 = 5;
/// The warm-up event is passed as one command-line argument, whose size Linux limits.
const MOST_WARMUP_BYTES: usize = 120 << 10;
/// At low load, the gap between requests is this multiple of the time that one takes.
const GAP_FACTOR: u32 = 3;

pub(crate) fn run(program: &Program, setup: &Setup) -> Result<Findings> {
    let rig = Rig::start(setup, "")?;
    let usual = program.deploy(&rig, "usual", &["--isolation=rewind"])?;
    program.call(&rig.client, "usual")?;
    rig.client.delete("usual")?;
    let mut findings = Findings::on(&rig.host);
    let mut modes = Vec::new();
    for &mode in Mode::value_variants() {
        eprintln!("  deploying it for {}", mode.name());
        let deployed = deploy(&rig, program, mode, &usual);
        let deployed = findings.unless_unavailable(&mode.name(), deployed)?;
        modes.extend(deployed.map(|()| mode));
    }
    findings.add_charts(compare(&rig, program, &modes)?);
    drop(rig);

    let mut args = start::Args::default();
    if usual.isolation != "rewind" {
        // The function fell back to a new instance for each request, so it has no warm starts.
        args.leave_out_reuse();
    }
    let starts = start::measure(&args, setup, program)?;
    findings.notes.extend(starts.notes);
    findings.charts.splice(..0, starts.charts);
    for chart in &mut findings.charts {
        chart.id.insert_str(0, "function-");
    }
    Ok(findings)
}

fn deploy(rig: &Rig, program: &Program, mode: Mode, usual: &Deployed) -> Result<()> {
    let mut flags = vec![format!("--isolation={}", mode.isolation())];
    // Without VMs there is no snapshot, so every restart would have to repeat the warm-up.
    let can_keep_it = mode != Mode::Restart || rig.host.has_vms();
    let warms_up = can_keep_it && mode != Mode::Default && program.event.len() <= MOST_WARMUP_BYTES;
    if warms_up {
        flags.push(format!("--warmup={}", program.event));
        flags.push(format!("--warmup-count={WARMUPS}"));
    }
    let layer = TempDir::with_prefix("fcfaas-bench-")?;
    match mode {
        Mode::Groundhog => flags.push(format!("--env={GROUNDHOG_VARIABLE}={}", mode.name())),
        Mode::Fork => {
            let can_fork =
                warms_up && usual.runtime.starts_with("python") && usual.handler.contains('.');
            let why = "that needs a Python handler and an event of at most 120 KiB";
            ensure!(can_fork, Unavailable(why.to_owned()));
            let folder = layer.path().join("python");
            fs::create_dir(&folder)?;
            let forking = include_str!("../workloads/python/fcfaas_forking.py");
            let forked = include_str!("../workloads/python/fcfaas_forked.py");
            fs::write(folder.join("fcfaas_forking.py"), forking)?;
            fs::write(folder.join("fcfaas_forked.py"), forked)?;
            flags.extend([
                format!("--layer={}", layer.path().display()),
                format!("--runtime={}", usual.runtime),
                // A forked child process is kept in the snapshot only with this flag.
                "--snap-start".to_owned(),
                "--handler=fcfaas_forked.handler".to_owned(),
                format!("--env=FCFAAS_FORKED_HANDLER={}", usual.handler),
                format!("--env=FCFAAS_FORKED_WARMUPS={WARMUPS}"),
            ]);
        }
        _ => {}
    }
    let flags = Vec::from_iter(flags.iter().map(String::as_str));
    let deployed = program.deploy(rig, &mode.name(), &flags)?;
    ensure!(
        deployed.isolation == mode.isolation(),
        Unavailable(deployed.warnings.join("; "))
    );
    match call(&rig.client, program, mode) {
        Err(error) if mode == Mode::Fork => Err(Unavailable(format!("{error:#}")).into()),
        outcome => outcome,
    }
}

fn call(client: &Client, program: &Program, mode: Mode) -> Result<()> {
    let reply = client.invoke_raw(&mode.name(), &program.event, mode.headers())?;
    program.checked(reply).map(drop)
}

/// Times the modes in turns. Returns the charts for low load and for back-to-back requests.
fn compare(rig: &Rig, program: &Program, modes: &[Mode]) -> Result<[Chart; 2]> {
    let title = "Each request, when the next follows at once";
    let mut busy = Chart::dots("back-to-back", title, "ms");
    let mut idle = Chart::dots("low-load", "Latency at low load", "ms");
    let rounds = rig.rounds(20, 5);
    let turn = if rig.takes_few_samples() { 2 } else { 8 };
    let clients = rig.clients(2)?;
    for round in 1..=rounds {
        eprintln!("  round {round} of {rounds}");
        for &mode in modes {
            rig.settle();
            // This untimed request leaves a rewind or a fork for the first timed one to wait for.
            call(&rig.client, program, mode)?;
            let began = Instant::now();
            (0..turn).try_for_each(|_| call(&rig.client, program, mode))?;
            let each = began.elapsed() / turn;
            busy.add("", &mode.name(), [millis(each)]);

            let gap = (each * GAP_FACTOR).max(Duration::from_millis(5));
            let arrivals = Vec::from_iter((1..=turn).map(|it| gap * it));
            let times = open_loop(&clients, &arrivals, |it| call(it, program, mode))?;
            let latencies = Vec::from_iter(times.iter().map(|it| it.0));
            idle.add_batch("", &mode.name(), &latencies);
        }
    }
    Ok([idle, busy])
}
