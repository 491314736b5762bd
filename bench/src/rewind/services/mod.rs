//! Functions that make one AWS call, with and without a warm-up.

mod report;
mod stub;
mod workloads;

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde_json::json;

pub(super) use self::report::{table, targets};
use self::stub::{ANSWER, Identity, Stub};
pub(super) use self::workloads::names;
use self::workloads::{Connects, Workload};
use super::{Experiment, TempFunction, Testbed, free_port, turns};
use crate::client::Reply;
use crate::findings::Findings;
use crate::postgres::Postgres;

const CERTIFICATE_FILE: &str = "stub.pem";
/// An event in the form that a function URL sends. Only the applications read it.
const EVENT: &str = r#"{"version": "2.0", "routeKey": "$default", "rawPath": "/orders/1",
"rawQueryString": "", "headers": {"host": "shop.example"}, "isBase64Encoded": false,
"requestContext": {"http": {"method": "GET", "path": "/orders/1", "sourceIp": "192.0.2.1"}}}"#;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
enum Variant {
    Reuse,
    /// Plain reuse, but opening in each request the connections that a rewound request must open.
    Afresh,
    /// Like `Afresh`, but each call is also its client's first. No rewind without a warm-up can be
    /// faster.
    FirstCall,
    /// A rewind, with no warm-up.
    Default,
    WarmedUp,
}

const VARIANTS: [Variant; 5] = [
    Variant::Reuse,
    Variant::Afresh,
    Variant::FirstCall,
    Variant::Default,
    Variant::WarmedUp,
];

#[derive(Debug, Serialize)]
pub(super) struct Calls {
    workload: String,
    is_application: bool,
    has_tls: bool,
    /// The latency in each round.
    micros: BTreeMap<Variant, Vec<f64>>,
}

/// The servers that a function calls.
struct Servers<'a> {
    identity: Option<&'a Identity>,
    keeping_alive: Stub,
    closing: Stub,
    /// The database and its port.
    database: Option<(Postgres, u16)>,
}

impl<'a> Servers<'a> {
    fn start(identity: Option<&'a Identity>) -> Result<Self> {
        Ok(Self {
            identity,
            keeping_alive: Stub::start(identity, true)?,
            closing: Stub::start(identity, false)?,
            database: None,
        })
    }
}

/// Downloads the packages that the applications require.
pub(super) fn fetch() -> Result<()> {
    workloads::applications().try_for_each(|it| it.zip(&[]).map(drop))
}

pub(super) fn measure(
    testbed: &Testbed,
    runs: impl Fn(Experiment) -> bool,
    services: &[String],
    findings: &mut Findings,
) -> Result<Vec<Calls>> {
    let mut chosen = Vec::new();
    if runs(Experiment::Services) {
        let has_all = !testbed.is_quick || !services.is_empty();
        let is_chosen = |it: &Workload| has_all || it.name.starts_with("dynamodb.");
        let calls = workloads::calls().filter(is_chosen);
        chosen.extend(calls.map(|it| (it, &VARIANTS[..])));
    }
    if runs(Experiment::OtherServices) {
        chosen.extend(workloads::other_calls().map(|it| (it, &VARIANTS[1..4])));
    }
    chosen.retain(|(it, _)| services.is_empty() || services.iter().any(|name| it.calls(name)));
    let mut all = Vec::new();
    if !chosen.is_empty() {
        let identity = findings.unless_unavailable("calls over TLS", Identity::new())?;
        for identity in [None].into_iter().chain(identity.as_ref().map(Some)) {
            let servers = Servers::start(identity)?;
            for (workload, variants) in &chosen {
                all.push(compare(testbed, workload, variants, &servers)?);
            }
        }
    }
    if runs(Experiment::Applications) {
        let measured = findings.unless_unavailable("the applications", applications(testbed))?;
        all.extend(measured.into_iter().flatten());
    }
    Ok(all)
}

fn applications(testbed: &Testbed) -> Result<Vec<Calls>> {
    let port = free_port()?;
    let servers = Servers {
        database: Some((Postgres::start(port)?, port)),
        ..Servers::start(None)?
    };
    let each = |workload| compare(testbed, &workload, &VARIANTS, &servers);
    workloads::applications().map(each).collect()
}

fn compare(
    testbed: &Testbed,
    workload: &Workload,
    variants: &[Variant],
    servers: &Servers<'_>,
) -> Result<Calls> {
    eprintln!("  calling from {}", workload.name);
    let certificate = servers
        .identity
        .map(|it| (CERTIFICATE_FILE, &*it.certificate));
    let first_calls = workload.with_unused_clients();
    let variants = Vec::from_iter(variants.iter().filter_map(|&variant| match variant {
        Variant::FirstCall => Some((variant, first_calls.as_ref()?)),
        _ => Some((variant, workload)),
    }));
    let mut temps = Vec::new();
    for &(variant, workload) in &variants {
        let zip = workload.zip(certificate.as_slice())?;
        let temp = testbed.temp_function(&format!("{variant:?}"));
        let settings = settings(workload, variant, servers);
        let deployed = testbed.client.deploy(&temp.name, &zip, &settings);
        deployed.with_context(|| workload.name.clone())?;
        // Plain reuse is a fair baseline only once its JIT has warmed up.
        let unmeasured = match variant {
            Variant::Reuse | Variant::Afresh | Variant::FirstCall => testbed.count([300, 30, 10]),
            Variant::Default | Variant::WarmedUp => testbed.count([5, 5, 2]),
        };
        (0..unmeasured)
            .try_for_each(|_| call(&temp))
            .context(workload.name.clone())?;
        temps.push(temp);
    }
    let mut micros = BTreeMap::<_, Vec<_>>::new();
    let rounds = testbed.count([40, 9, 4]) as usize;
    for index in turns::orders(variants.len()).take(rounds).flatten() {
        // This waits until every instance is ready again.
        testbed.client.instances()?;
        let (_, time) = turns::take(&temps[index..=index], call)?;
        micros.entry(variants[index].0).or_default().push(time);
    }
    Ok(Calls {
        workload: workload.name.clone(),
        is_application: workload.connects.is_some(),
        has_tls: servers.identity.is_some(),
        micros,
    })
}

fn settings(workload: &Workload, variant: Variant, servers: &Servers<'_>) -> serde_json::Value {
    let (stub, isolation) = match variant {
        Variant::Reuse => (&servers.keeping_alive, "none"),
        Variant::Afresh | Variant::FirstCall => (&servers.closing, "none"),
        Variant::Default | Variant::WarmedUp => (&servers.keeping_alive, "rewind"),
    };
    let mut env = json!({
        "AWS_ENDPOINT_URL": stub.url,
        // These two would otherwise point at the daemon.
        "AWS_ENDPOINT_URL_LAMBDA": stub.url,
        "AWS_ENDPOINT_URL_SFN": stub.url,
        "AWS_ACCESS_KEY_ID": "bench",
        "AWS_SECRET_ACCESS_KEY": "bench",
    });
    let mut network = format!("host:{}", stub.port);
    if servers.identity.is_some() {
        for variable in ["AWS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"] {
            env[variable] = format!("/var/task/{CERTIFICATE_FILE}").into();
        }
    }
    if let (Some(connects), Some((database, port))) = (workload.connects, &servers.database) {
        env["DATABASE_URL"] = database.url.as_str().into();
        env["CONNECTS"] = json!(match (connects, variant) {
            (Connects::InInit, _) => "in init",
            (Connects::Lazily, Variant::Afresh) => "for each request",
            (Connects::Lazily, _) => "lazily",
        });
        network += &format!(",host:{port}");
    }
    json!({
        "runtime": if workload.is_python { "python3" } else { "nodejs" },
        "handler": if workload.is_python { "app.handler" } else { "index.handler" },
        "memory_mb": 512,
        "timeout_seconds": 300,
        "env": env,
        "network": network,
        "isolation": isolation,
        "warmup": (variant == Variant::WarmedUp).then_some(EVENT),
    })
}

fn call(TempFunction { name, client }: &TempFunction<'_>) -> Result<()> {
    let reply: Reply<String> = client.invoke(name, EVENT)?;
    let order = format!(r#"{{"state":"{ANSWER}","total":42}}"#);
    let is_right = reply.result == ANSWER || reply.result == order;
    ensure!(is_right, "{name} answered {}", reply.result);
    Ok(())
}
