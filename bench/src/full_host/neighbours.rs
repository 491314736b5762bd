//! A quiet function's latency beside each load, and beside a function that only computes.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};

use super::loads::{self, CPU_HOG, Load, VM_EXTRA_MIB};
use super::{Args, deploy};
use crate::findings::{Findings, Table};
use crate::rig::{Rig, Setup};
use crate::stats::{millis, percentile};
use crate::target::Target;

const QUIET: &str = "quiet";
/// The pause after each of the quiet function's requests. It is longer than a rewind.
const GAP: Duration = Duration::from_millis(10);
const EMULATED_GAP: Duration = Duration::from_millis(50);

struct Timed {
    quiet_ms: Vec<f64>,
    health_ms: Vec<f64>,
    outcome: String,
}

pub(super) fn run(args: &Args, setup: &Setup, findings: &mut Findings) -> Result<()> {
    let chosen = Vec::from_iter(loads::ALL.into_iter().filter(|it| args.wants(it.name)));
    if chosen.is_empty() {
        return Ok(());
    }
    let time = |load: &Load| time_beside(load, setup).with_context(|| load.title);
    // The reference is timed first and last, so that it sees the same drift as the loads.
    let mut hog = time(&CPU_HOG)?;
    let timed = chosen.iter().map(time).collect::<Result<Vec<_>>>()?;
    hog.quiet_ms.extend(time(&CPU_HOG)?.quiet_ms);
    let ratio = |it: &Timed| percentile(&it.quiet_ms, 99) / percentile(&hog.quiet_ms, 99);
    let judged = chosen.iter().zip(&timed);
    for (load, timed) in judged.filter(|(load, _)| load.name != loads::SATURATING) {
        let measure = format!(
            "A quiet function's p99 beside `{}`, to beside a CPU hog",
            load.name
        );
        findings
            .targets
            .push(Target::at_most(measure, ratio(timed), 3.0));
    }
    let rows = [(&CPU_HOG, &hog)]
        .into_iter()
        .chain(chosen.iter().zip(&timed))
        .map(|(load, it)| {
            let figures = [
                (&it.quiet_ms, 50),
                (&it.quiet_ms, 99),
                (&it.quiet_ms, 100),
                (&it.health_ms, 99),
            ];
            let figures =
                figures.map(|(samples, percent)| format!("{:.1}", percentile(samples, percent)));
            [
                &[load.title.to_owned()],
                &figures[..],
                std::slice::from_ref(&it.outcome),
            ]
            .concat()
        });
    let heads = [
        "beside",
        "median",
        "p99",
        "slowest",
        "p99 of /healthz",
        "the load itself",
    ];
    findings.add_table(Table::new(
        "A quiet function of the same tenant: ms",
        &heads,
        rows,
    ));
    Ok(())
}

fn time_beside(load: &Load, setup: &Setup) -> Result<Timed> {
    eprintln!("  {}", load.title);
    let budget_mib = load.budget_mib
        + if setup.backend == "process" {
            0
        } else {
            VM_EXTRA_MIB
        };
    let rig = Rig::with_defaults(setup, &format!("memory_budget_mib = {budget_mib}"))?;
    (load.deploy)(&rig)?;
    deploy(&rig, QUIET, 128)?;
    let client = rig.clients(1)?.remove(0);
    let call = || client.invoke_raw(QUIET, "{}", &[]).map(drop);
    (0..20).try_for_each(|_| call())?;
    let length = Duration::from_secs(if setup.quick { 3 } else { 15 });
    let gap = if rig.host.emulated { EMULATED_GAP } else { GAP };
    let (is_over, mut quiet_ms, mut health_ms) = (AtomicBool::new(false), Vec::new(), Vec::new());
    let outcome = scope(|scope| {
        let running = scope.spawn(|| {
            // The load's clients stand for other machines, so they get only spare CPU time.
            rustix::process::nice(19)?;
            (load.run)(&rig, &is_over)
        });
        let began = Instant::now();
        let mut sample = || {
            while began.elapsed() < length {
                quiet_ms.push(time_after(gap, call)?);
                health_ms.push(time_after(gap, || client.check_health())?);
            }
            anyhow::Ok(())
        };
        let sampled = sample();
        is_over.store(true, Relaxed);
        sampled.and(running.join().map_err(|_| anyhow!("the load panicked"))?)
    })?;
    Ok(Timed {
        quiet_ms,
        health_ms,
        outcome,
    })
}

fn time_after(pause: Duration, work: impl Fn() -> Result<()>) -> Result<f64> {
    sleep(pause);
    let began = Instant::now();
    work().map(|()| millis(began.elapsed()))
}
