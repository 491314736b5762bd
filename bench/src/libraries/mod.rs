//! Whether popular libraries give the right results by default, and how much of their init is
//! shared.

mod low_load;
mod probe;

use std::collections::HashSet;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::{Value, json};

use self::probe::GROUPS;
use crate::client::{Init, Reply};
use crate::findings::{Findings, Table};
use crate::interruption;
use crate::rig::{Rig, Setup, wait_until};
use crate::script::Script;
use crate::target::{Bound, Target};

const NAME: &str = "probe";
/// The number of requests to each instance.
const REQUESTS: usize = 3;
const INSTANCES: usize = 2;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Try only the packages whose names contain one of these
    #[arg(long, value_delimiter = ',', value_name = "NAMES")]
    package: Vec<String>,
}

/// The result of every probe function.
#[derive(Deserialize)]
struct Answer {
    /// A value that must equal the one returned under plain reuse.
    same: Value,
    /// Random values, none of which may ever repeat.
    #[serde(default)]
    fresh: Vec<Value>,
}

pub(crate) fn run(args: &Args, setup: &Setup) -> Result<Findings> {
    let rig = Rig::start(setup, "")?;
    let mut findings = Findings::on(&rig.host);
    let is_wanted = |probe: &Script| {
        args.package.is_empty() || args.package.iter().any(|it| probe.package().contains(it))
    };
    let (mut totals, mut exceptions, mut wrong) = (Vec::new(), Vec::new(), Vec::new());
    for group in GROUPS {
        let (mut tried, mut whole) = (0_u32, 0_u32);
        for probe in probe::all(group)?.into_iter().filter(is_wanted) {
            let name = format!("{} ({})", probe.package(), probe.registry());
            eprintln!("  {name}");
            let init = match findings.unless_unavailable(&name, try_out(&rig, &probe)) {
                Ok(Some(init)) => init,
                Ok(None) => continue,
                Err(error) => {
                    interruption::check()?;
                    wrong.push(format!("{name}: {error:#}"));
                    continue;
                }
            };
            tried += 1;
            match init.cause {
                None => whole += 1,
                Some(cause) => exceptions.push(vec![
                    name,
                    group.to_owned(),
                    init.shared,
                    cause,
                    format!("{:.0}", init.repeated_ms),
                ]),
            }
        }
        if tried > 0 {
            let measure = format!("The {group} packages that share all of init");
            let share = f64::from(whole) / f64::from(tried);
            (findings.targets).push(Target::new(measure, share, Bound::AtLeast(0.9)));
            totals.push(vec![group.to_owned(), tried.to_string(), whole.to_string()]);
        }
    }
    ensure!(wrong.is_empty(), "these went wrong:\n{}", wrong.join("\n"));
    let heads = ["Group", "Right", "Share all of init"];
    findings.add_table(Table::new("Packages", &heads, totals));
    let heads = ["Package", "Group", "Shared", "Because", "Repeated, ms"];
    findings.add_table(Table::new("Those that share less", &heads, exceptions));
    low_load::measure(&rig, &mut findings)?;
    Ok(findings)
}

/// Fails on a wrong result, a repeated value, or an instance that is replaced and not rewound.
fn try_out(rig: &Rig, probe: &Script) -> Result<Init> {
    let zip = probe.pack()?;
    let deploy = |isolation| {
        let settings = json!({
            "runtime": probe.runtime(),
            "memory_mb": 512,
            "timeout_seconds": 300,
            "isolation": isolation,
            // Some libraries send telemetry.
            "network": "off",
        });
        rig.client.deploy(NAME, &zip, &settings)
    };
    deploy("none")?;
    let reused: Answer = rig.client.invoke(NAME, "{}")?.result;
    let init = deploy("rewind")?.init.context("it is not rewound")?;
    let mut seen = HashSet::new();
    for _ in 0..INSTANCES {
        rig.client.end_instances(NAME)?;
        wait_until("its instances end", || {
            Ok(rig.instances_of(NAME)?.is_empty())
        })?;
        let mut instance = None;
        for _ in 0..REQUESTS {
            let reply: Reply<Answer> = rig.client.invoke(NAME, "{}")?;
            let Answer { same, fresh } = reply.result;
            ensure!(same == reused.same, "it gave {same}, not {}", reused.same);
            for value in fresh {
                ensure!(seen.insert(value.to_string()), "it repeated {value}");
            }
            let is_kept = *instance.get_or_insert(reply.instance.clone()) == reply.instance;
            ensure!(is_kept, "its instance was replaced");
            // This waits for the rewind, so that the next request finds the instance free.
            rig.client.instances()?;
        }
    }
    rig.client.delete(NAME)?;
    Ok(init)
}
