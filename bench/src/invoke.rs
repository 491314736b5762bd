//! What a warm request costs beside a bare HTTP echo, and how that grows with its payload.

use std::fs;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Result, ensure};
use serde::Serialize;
use serde_json::json;

use crate::client::{Client, Host};
use crate::daemon::Daemon;
use crate::package;
use crate::processes::{family, size_in};
use crate::report::{Bound, Target, heading, print, spread, table, verdicts};
use crate::stats::{median, micros, millis, paired};

const HANDLER: &str = "def handler(event, context):\n    return event\n";
const MIB: usize = 1 << 20;
/// The last is Lambda's limit.
const PAYLOAD_BYTES: [usize; 4] = [3 * MIB / 4, 3 * MIB / 2, 3 * MIB, 6 * MIB];

/// What to measure on.
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The daemon to start [default: the fcfaas beside this program]
    #[arg(long, value_name = "PATH")]
    fcfaas: Option<PathBuf>,
    /// Its backend; the target for a no-op is for this one
    #[arg(long, default_value = "process")]
    backend: String,
    /// Take a tenth of the samples
    #[arg(long)]
    quick: bool,
    /// Print the raw samples as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Results {
    host: Host,
    /// The median of each batch. The two kinds take turns.
    echo_micros: Vec<f64>,
    noop_micros: Vec<f64>,
    payloads: Vec<Payload>,
}

#[derive(Serialize)]
struct Payload {
    bytes: usize,
    millis: Vec<f64>,
    /// How far each process's peak rose over what it held before any payload, summed.
    peak_bytes: u64,
}

/// Runs the benchmark, and prints its report. A wrong answer is an error.
pub fn run(args: &Args) -> Result<()> {
    measure(args).map(|results| print(args.json, &results, judge, render))
}

fn measure(args: &Args) -> Result<Results> {
    let daemon = Daemon::start(args.fcfaas.as_deref(), &args.backend, "max_pooled = 0")?;
    let client = Client::new(&daemon.endpoint);
    let host = client.host()?;
    let settings = json!({"isolation": "none", "timeout_seconds": 300});
    client.deploy(
        "same",
        &package::zip(&[("app.py", HANDLER)], None)?,
        &settings,
    )?;
    let round_trip = |route: &str, body: &str| {
        let started = Instant::now();
        let answer = client.exchange(route, body)?;
        let took = started.elapsed();
        ensure!(answer == body, "{route} gave back something else");
        Ok(took)
    };
    let (echo, invoke) = ("fcfaas/v1/echo", "2015-03-31/functions/same/invocations");
    let (rounds, batch) = (
        if args.quick { 4 } else { 40 },
        if host.emulated { 5 } else { 250 },
    );
    let batch = |route| {
        let times = (0..batch).map(|_| round_trip(route, "{}").map(micros));
        times.collect::<Result<Vec<_>>>().map(median)
    };
    batch(invoke)?;
    let turns = (0..rounds).map(|_| Ok((batch(echo)?, batch(invoke)?)));
    let (echo_micros, noop_micros) = turns.collect::<Result<_>>()?;

    let pids = family(daemon.pid());
    let total = |key| {
        let status = |pid| size_in(&fs::read_to_string(format!("/proc/{pid}/status"))?, key);
        pids.iter().map(status).sum::<Result<u64>>()
    };
    let before = total("VmRSS:")?;
    let payload = |bytes: usize| {
        let event = format!("\"{}\"", "x".repeat(bytes - 2));
        // This sets a process's peak back to what it holds.
        pids.iter()
            .try_for_each(|pid| fs::write(format!("/proc/{pid}/clear_refs"), "5"))?;
        let times = (0..rounds).map(|_| round_trip(invoke, &event).map(millis));
        Ok(Payload {
            millis: times.collect::<Result<_>>()?,
            peak_bytes: total("VmHWM:")?.saturating_sub(before),
            bytes,
        })
    };
    Ok(Results {
        payloads: PAYLOAD_BYTES
            .into_iter()
            .map(payload)
            .collect::<Result<_>>()?,
        host,
        echo_micros,
        noop_micros,
    })
}

fn judge(results: &Results) -> Vec<Target> {
    // Linear growth gives 1, and quadratic 8.
    let growth = |what: &str, cost: fn(&Payload) -> f64| {
        let for_a_byte = |it: &Payload| cost(it) / it.bytes as f64;
        let ratio = for_a_byte(results.payloads.last()?) / for_a_byte(results.payloads.first()?);
        let measure = format!("{what} for a byte at 6 MiB, to that at 0.75 MiB");
        Some(Target::new(measure, ratio, Bound::AtMost(1.5)))
    };
    let to_echo = paired(&results.noop_micros, &results.echo_micros, |a, b| a / b);
    let targets = [
        (results.host.backend == "process")
            .then(|| Target::new("A warm no-op, to an echo", to_echo, Bound::AtMost(4.0))),
        growth("Time", |it| median(it.millis.iter().copied())),
        growth("Memory", |it| it.peak_bytes as f64),
    ];
    targets.into_iter().flatten().collect()
}

fn render(results: &Results, targets: &[Target]) -> String {
    let small = [
        ("a bare HTTP echo", &results.echo_micros),
        ("a warm no-op", &results.noop_micros),
    ];
    let small = small
        .into_iter()
        .map(|(label, samples)| vec![label.to_owned(), spread(samples)]);
    let mib = |bytes: f64| format!("{:.2}", bytes / MIB as f64);
    let large = (results.payloads.iter()).map(|it| {
        vec![
            mib(it.bytes as f64),
            spread(&it.millis),
            mib(it.peak_bytes as f64),
        ]
    });
    let title = "A Python function that returns its event, with none isolation";
    [
        heading(&results.host),
        table(title, &["request", "µs: median (least to most)"], small),
        table(
            "The same, by payload",
            &["MiB", "ms: median (least to most)", "peak MiB"],
            large,
        ),
        verdicts(targets, results.host.emulated),
    ]
    .concat()
}
