//! How many sleeping functions run at once in 4 GiB, and whether a burst of them is served.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use serde_json::json;

use super::{Args, deploy};
use crate::client::is_throttled;
use crate::findings::{Findings, Table};
use crate::processes::{Resources, descendants};
use crate::rig::{Rig, Setup};
use crate::stats::mib;
use crate::target::{Bound, Target};
use crate::threads::map_on_threads;

const BUDGET: &str = "memory_budget_mib = 4096";
const NAME: &str = "sleeper";
/// Long enough for all that fit to start, on an emulated host too.
const LONG_SLEEP_SECONDS: u64 = 60;
const BURST_SLEEP_SECONDS: u64 = 5;

struct Outcome {
    served: usize,
    most_at_once: usize,
    took: Duration,
    /// The bytes that each guest is charged, and that it holds, when most requests were running.
    fullest: (u64, u64),
}

pub(super) fn run(args: &Args, setup: &Setup, findings: &mut Findings) -> Result<()> {
    let mut rows = Vec::new();
    let long = if setup.quick {
        BURST_SLEEP_SECONDS
    } else {
        LONG_SLEEP_SECONDS
    };
    for (part, seconds) in [("sleepers", long), ("burst", BURST_SLEEP_SECONDS)] {
        if !args.wants(part) {
            continue;
        }
        eprintln!("  {} requests that sleep {seconds} s", args.at_once);
        let rig = Rig::with_defaults(setup, BUDGET)?;
        deploy(&rig, NAME, 128)?;
        let outcome = send_all(&rig, args.at_once, seconds, part == "sleepers")?;
        let ((charged, held), count) = (outcome.fullest, outcome.most_at_once as f64);
        findings
            .targets
            .extend(match (part, rig.host.backend.as_str()) {
                ("burst", _) => {
                    let share = outcome.served as f64 / args.at_once as f64;
                    Some(Target::new(
                        "The share of a burst that is served",
                        share,
                        Bound::AtLeast(1.0),
                    ))
                }
                (_, "qemu") => Some(Target::new(
                    "Sleeping functions at once in 4 GiB",
                    count,
                    Bound::AtLeast(60.0),
                )),
                (_, "firecracker") => {
                    let ratio = charged as f64 / held as f64;
                    Some(Target::at_most(
                        "A sleeping VM's charge, to what it holds",
                        ratio,
                        3.0,
                    ))
                }
                _ => None,
            });
        let each = |bytes| match bytes {
            0 => "-".to_owned(),
            _ => format!("{:.1}", mib(bytes)),
        };
        rows.push(vec![
            format!("{} that sleep {seconds} s", args.at_once),
            outcome.served.to_string(),
            outcome.most_at_once.to_string(),
            format!("{:.1}", outcome.took.as_secs_f64()),
            each(charged),
            each(held),
        ]);
    }
    let heads = [
        "requests",
        "served",
        "at once",
        "seconds",
        "MiB charged each",
        "MiB held each",
    ];
    findings.add_table(Table::new(
        "128 MB Python functions in a budget of 4 GiB",
        &heads,
        rows,
    ));
    Ok(())
}

fn send_all(rig: &Rig, count: usize, seconds: u64, measures_memory: bool) -> Result<Outcome> {
    let (clients, event) = (rig.clients(count)?, json!({"sleep": seconds}).to_string());
    let (is_over, began) = (AtomicBool::new(!measures_memory), Instant::now());
    let (spans, fullest) = scope(|scope| {
        let fullest = scope.spawn(|| watch_memory(rig, &is_over));
        let spans = map_on_threads(count, &clients, |client| {
            match client.invoke::<[f64; 2]>(NAME, &event) {
                Err(error) if is_throttled(&error) => Ok(None),
                reply => Ok(Some(reply?.result)),
            }
        });
        is_over.store(true, Relaxed);
        (
            spans,
            fullest
                .join()
                .map_err(|_| anyhow!("cannot read the memory")),
        )
    });
    let spans = Vec::from_iter(spans?.into_iter().flatten());
    let at = |time: f64| {
        spans
            .iter()
            .filter(|[began, ended]| (*began..*ended).contains(&time))
            .count()
    };
    Ok(Outcome {
        served: spans.len(),
        most_at_once: spans.iter().map(|[began, _]| at(*began)).max().unwrap_or(0),
        took: began.elapsed(),
        fullest: fullest??,
    })
}

/// Returns the charge, and the kernel's account, for each guest when most requests were running.
fn watch_memory(rig: &Rig, is_over: &AtomicBool) -> Result<(u64, u64)> {
    let mut fullest = (0, (0, 0));
    while !is_over.load(Relaxed) {
        sleep(Duration::from_secs(3));
        let running = || anyhow::Ok(rig.client.loads()?.iter().map(|it| it.running).sum());
        let (before, charged): (usize, _) =
            (running()?, rig.client.capacity()?.memory.charged_bytes);
        let guests = descendants(rig.daemon.pid())
            .into_iter()
            .flat_map(Resources::of);
        let held: u64 = guests.map(|it| it.bytes).sum();
        let instances = rig.client.instances()?.into_iter();
        let count = instances.filter(|it| it.state != "deduplicated").count() as u64;
        // Of equally full moments the last counts, by which every instance has finished starting.
        if before == running()? && before >= fullest.0 && count > 0 {
            fullest = (before, (charged / count, held / count));
        }
    }
    Ok(fullest.1)
}
