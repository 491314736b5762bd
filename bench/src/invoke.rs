//! Measures a warm request against a bare HTTP echo, and by the size of its payload.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::json;

use crate::findings::{Chart, Findings};
use crate::package;
use crate::processes::{process_tree, size_in};
use crate::relay::Relay;
use crate::rig::{Rig, Setup};
use crate::stats::{median, mib, micros, millis, paired_ratio};
use crate::target::Target;

const HANDLER: &str = "def handler(event, context):\n    return event\n";
const MIB: usize = 1 << 20;
/// The payload sizes. The largest is Lambda's limit.
const PAYLOAD_BYTES: [usize; 4] = [3 * MIB / 4, 3 * MIB / 2, 3 * MIB, 6 * MIB];

pub(crate) fn run(setup: &Setup) -> Result<Findings> {
    let rig = Rig::start(setup, "")?;
    let (client, host) = (&rig.client, &rig.host);
    let settings = json!({"isolation": "none", "timeout_seconds": 300});
    client.deploy("same", &package::python(HANDLER)?, &settings)?;
    let round_trip = |route: &str, body: &str| {
        let started = Instant::now();
        let answer = client.exchange(route, body)?;
        let took = started.elapsed();
        ensure!(answer == body, "{route} gave back something else");
        Ok(took)
    };
    let (echo, invoke) = ("fcfaas/v1/echo", "2015-03-31/functions/same/invocations");
    let rounds = if setup.quick { 4 } else { 40 };
    let batch = if host.emulated { 5 } else { 250 };
    let batch = |mut request: Box<dyn FnMut() -> Result<Duration> + '_>| {
        let times = (0..batch).map(|_| request().map(micros));
        times.collect::<Result<Vec<_>>>().map(median)
    };
    let batch_of = |route| batch(Box::new(move || round_trip(route, "{}")));
    let mut relay = Relay::start()?;
    batch_of(invoke)?;
    let [mut echoes, mut floors, mut noops] = [const { Vec::new() }; 3];
    for _ in 0..rounds {
        echoes.push(batch_of(echo)?);
        noops.push(batch_of(invoke)?);
        floors.push(batch(Box::new(|| {
            let started = Instant::now();
            round_trip(echo, "{}")?;
            relay.round_trip()?;
            Ok(started.elapsed())
        }))?);
    }
    let mut targets = Vec::new();
    if !host.has_vms() {
        let ratio = paired_ratio(&noops, &echoes);
        targets.push(Target::at_most("A warm no-op, to an echo", ratio, 2.5));
    }
    let mut small = Chart::dots("warm", "A warm request, as the medians of batches", "µs");
    small.add("", "a bare HTTP echo", echoes);
    small.add("", "the echo and two bare hops", floors);
    small.add("", "a warm no-op", noops);

    let pids = process_tree(rig.daemon.pid());
    let total = |key| {
        let status = |pid| size_in(&fs::read_to_string(format!("/proc/{pid}/status"))?, key);
        pids.iter().map(status).sum::<Result<u64>>()
    };
    let before = total("VmRSS:")?;
    let mut times = Chart::lines("payload-times", "A round trip, by its payload", "ms", "MiB");
    let title = "The rise of the processes' peak memory";
    let mut peaks = Chart::lines("payload-peaks", title, "MiB", "MiB of payload");
    for bytes in PAYLOAD_BYTES {
        let (event, size) = (format!("\"{}\"", "x".repeat(bytes - 2)), mib(bytes as u64));
        // This resets each process's peak memory to its current use.
        pids.iter()
            .try_for_each(|pid| fs::write(format!("/proc/{pid}/clear_refs"), "5"))?;
        for _ in 0..rounds {
            times.add(size, "time", [millis(round_trip(invoke, &event)?)]);
        }
        let rise = total("VmHWM:")?.saturating_sub(before);
        peaks.add(size, "memory", [mib(rise)]);
    }
    targets.extend(growth("Time", &times));
    targets.extend(growth("Memory", &peaks));
    targets.extend(peaks.series.last().map(|largest| {
        let ratio = largest.median() / mib(PAYLOAD_BYTES[3] as u64);
        Target::at_most("Peak memory for 6 MiB, to its size", ratio, 5.0)
    }));
    let mut findings = Findings::on(host);
    findings.targets = targets;
    findings.add_charts([small, times, peaks]);
    Ok(findings)
}

/// Compares the cost per byte of the largest and smallest payloads: 1 if linear, 8 if quadratic.
fn growth(what: &str, chart: &Chart) -> Option<Target> {
    let factor = (PAYLOAD_BYTES.last()? / PAYLOAD_BYTES.first()?) as f64;
    let ratio = chart.series.last()?.median() / chart.series.first()?.median() / factor;
    let measure = format!("{what} for a byte at 6 MiB, to that at 0.75 MiB");
    Some(Target::at_most(measure, ratio, 1.5))
}
