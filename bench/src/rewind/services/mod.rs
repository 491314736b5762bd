//! Functions that make one AWS call, with and without a warm-up.

mod stub;

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde_json::json;

use self::stub::{ANSWER, Identity, Stub};
use super::Testbed;
use super::workloads::source;
use crate::client::Reply;
use crate::findings::{Findings, Table};
use crate::package::{self, Source};
use crate::stats::{median, micros, paired};
use crate::target::{Bound, Target};

const WORKLOADS: [Source; 7] = [
    source!("services", "dynamodb.py"),
    source!("services", "dynamodb_in_handler.py"),
    source!("services", "s3.py"),
    source!("services", "sns.py"),
    source!("services", "dynamodb.js"),
    source!("services", "s3.js"),
    source!("services", "sns.js"),
];
const CERTIFICATE_FILE: &str = "stub.pem";
/// Lets the daemon fall idle before the next request.
const PAUSE: Duration = Duration::from_millis(5);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Variant {
    Reuse,
    /// Plain reuse, with a server that ends each connection.
    Afresh,
    /// A rewind, with no warm-up.
    Default,
    WarmedUp,
}

const VARIANTS: [Variant; 4] = [
    Variant::Reuse,
    Variant::Afresh,
    Variant::Default,
    Variant::WarmedUp,
];

#[derive(Debug, Serialize)]
pub(super) struct Calls {
    workload: &'static str,
    has_tls: bool,
    /// The latency in each round, in the order of [`VARIANTS`].
    micros: [Vec<f64>; 4],
}

impl Calls {
    fn ratio(&self, variant: Variant, base: Variant) -> f64 {
        let [times, base] = [variant, base].map(|it| &self.micros[it as usize]);
        paired(times, base, |a, b| a / b)
    }

    fn label(&self) -> String {
        let protocol = if self.has_tls { "TLS" } else { "HTTP" };
        format!("{}, {protocol}", self.workload)
    }
}

/// The servers of one protocol.
struct Servers<'a> {
    identity: Option<&'a Identity>,
    keeping_alive: Stub,
    closing: Stub,
}

pub(super) fn measure(testbed: &Testbed, findings: &mut Findings) -> Result<Vec<Calls>> {
    let identity = findings.unless_unavailable("calls over TLS", Identity::new())?;
    let mut all = Vec::new();
    for identity in [None].into_iter().chain(identity.as_ref().map(Some)) {
        let servers = Servers {
            identity,
            keeping_alive: Stub::start(identity, true)?,
            closing: Stub::start(identity, false)?,
        };
        let is_chosen = |it: &Source| !testbed.is_quick || it.0.starts_with("dynamodb.");
        for workload in WORKLOADS.into_iter().filter(is_chosen) {
            eprintln!("  calling from {}", workload.0);
            let names = VARIANTS.map(|it| format!("bench-{}-{it:?}", std::process::id()));
            let measured = compare(testbed, workload, &servers, &names);
            for name in &names {
                // It fails only if the deploy or the daemon did.
                let _ = testbed.client.delete(name);
            }
            all.push(measured.context(workload.0)?);
        }
    }
    Ok(all)
}

fn compare(
    testbed: &Testbed,
    workload: Source,
    servers: &Servers<'_>,
    names: &[String; 4],
) -> Result<Calls> {
    for (variant, name) in VARIANTS.into_iter().zip(names) {
        deploy(testbed, name, workload, variant, servers)?;
        // Plain reuse is a rival only once its JIT has settled.
        let unmeasured = match variant {
            Variant::Reuse | Variant::Afresh => testbed.count([300, 30, 10]),
            Variant::Default | Variant::WarmedUp => testbed.count([30, 5, 2]),
        };
        (0..unmeasured).try_for_each(|_| time_call(testbed, name).map(drop))?;
    }
    let mut micros = <[Vec<f64>; 4]>::default();
    let (mut order, mut shuffler) = ([0, 1, 2, 3], fastrand::Rng::with_seed(2));
    for _ in 0..testbed.count([60, 9, 4]) {
        shuffler.shuffle(&mut order);
        for index in order {
            sleep(PAUSE);
            micros[index].push(time_call(testbed, &names[index])?);
        }
    }
    Ok(Calls {
        workload: workload.0,
        has_tls: servers.identity.is_some(),
        micros,
    })
}

fn deploy(
    testbed: &Testbed,
    name: &str,
    (file, text): Source,
    variant: Variant,
    servers: &Servers<'_>,
) -> Result<()> {
    let (module, extension) = file.split_once('.').unwrap_or_default();
    let (stub, isolation) = match variant {
        Variant::Reuse => (&servers.keeping_alive, "none"),
        Variant::Afresh => (&servers.closing, "none"),
        Variant::Default | Variant::WarmedUp => (&servers.keeping_alive, "rewind"),
    };
    let mut env = json!({
        "AWS_ENDPOINT_URL": stub.url,
        "AWS_ACCESS_KEY_ID": "bench",
        "AWS_SECRET_ACCESS_KEY": "bench",
    });
    let mut files = vec![(file, text)];
    if let Some(identity) = servers.identity {
        files.push((CERTIFICATE_FILE, &identity.certificate));
        for variable in ["AWS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"] {
            env[variable] = format!("/var/task/{CERTIFICATE_FILE}").into();
        }
    }
    let settings = json!({
        "runtime": if extension == "py" { "python3" } else { "nodejs" },
        "handler": format!("{module}.handler"),
        "memory_mb": 512,
        "timeout_seconds": 300,
        "env": env,
        "network": format!("host:{}", stub.port),
        "isolation": isolation,
        "warmup": (variant == Variant::WarmedUp).then_some("{}"),
    });
    let zip = package::zip(&files, None)?;
    testbed.client.deploy_with(name, &zip, &settings, false)?;
    Ok(())
}

/// Returns once the instance is ready again.
fn time_call(testbed: &Testbed, name: &str) -> Result<f64> {
    let started = Instant::now();
    let reply = testbed.client.invoke_raw(name, "{}", &[])?;
    let took = micros(started.elapsed());
    let reply: Reply<String> = reply.parsed()?;
    ensure!(reply.result == ANSWER, "{name} answered {}", reply.result);
    testbed.client.instances()?;
    Ok(took)
}

pub(super) fn table(all: &[Calls]) -> Table {
    let heads = [
        "workload",
        "reuse, µs",
        "connecting afresh",
        "no warm-up",
        "with one",
        "no warm-up, to connecting afresh",
    ];
    let rows = all.iter().map(|it| {
        let reuse = median(it.micros[Variant::Reuse as usize].iter().copied());
        let to_reuse = VARIANTS[1..].iter().map(|&to| it.ratio(to, Variant::Reuse));
        let ratios = to_reuse.chain([it.ratio(Variant::Default, Variant::Afresh)]);
        let cells = [it.label(), format!("{reuse:.0}")].into_iter();
        cells.chain(ratios.map(|it| format!("{it:.2}"))).collect()
    });
    Table::new(
        "One AWS call: latency as a multiple of reuse's",
        &heads,
        rows,
    )
}

/// Each is judged by its worst workload.
pub(super) fn targets(all: &[Calls]) -> impl Iterator<Item = Target> {
    let goals = [
        (
            "no warm-up, to reuse that connects afresh",
            Variant::Default,
            Variant::Afresh,
            1.3,
        ),
        (
            "no warm-up, over HTTP, to reuse",
            Variant::Default,
            Variant::Reuse,
            2.0,
        ),
        (
            "a warm-up, over HTTP, to reuse",
            Variant::WarmedUp,
            Variant::Reuse,
            1.3,
        ),
    ];
    goals
        .into_iter()
        .filter_map(|(what, variant, base, at_most)| {
            let judged = all
                .iter()
                .filter(|it| base == Variant::Afresh || !it.has_tls);
            let ratios = judged.map(|it| (it.ratio(variant, base), it.label()));
            let (worst, label) = ratios.max_by(|a, b| a.0.total_cmp(&b.0))?;
            let measure = format!("One AWS call with {what} ({label})");
            Some(Target::new(measure, worst, Bound::AtMost(at_most)))
        })
}
