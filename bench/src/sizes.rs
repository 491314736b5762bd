//! The sizes of functions' snapshots, by the daemon's own counters.

use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};

use crate::findings::{Findings, Table};
use crate::package;
use crate::rig::{Rig, Setup};
use crate::stats::mib;
use crate::target::Target;

const SMALL: &str = include_str!("../workloads/python/quote.py");
const SOLVER: &str = include_str!("codec/functions/solver.py");

/// What one function takes once it is idle, in MiB.
struct Sizes {
    diff: f64,
    /// With its share of the pages that other functions use too.
    stored: f64,
    /// What it added to the total for all functions.
    added: f64,
    /// The patches of its started runtime, which are in none of the above.
    runtime: f64,
}

pub(crate) fn run(setup: &Setup) -> Result<Findings> {
    let rig = Rig::with_vms(setup, "")?;
    let (numpy, second) = (package::numpy()?, format!("import csv, decimal\n{SOLVER}"));
    let cases = [
        ("small", measure(&rig, "small", SMALL, None, 128)?),
        ("numpy", measure(&rig, "first", SOLVER, Some(&numpy), 256)?),
        (
            "numpy again, with csv and decimal",
            measure(&rig, "second", &second, Some(&numpy), 256)?,
        ),
    ];
    let rows = cases.iter().map(|(label, it)| {
        let sizes = [it.diff, it.stored, it.added, it.runtime].map(|it| format!("{it:.2}"));
        [&[(*label).to_owned()][..], &sizes].concat()
    });
    let mut findings = Findings::on(&rig.host);
    let heads = ["function", "diff", "stored", "added", "its runtime"];
    findings.add_table(Table::new("Python functions, idle: MiB", &heads, rows));
    findings.targets = vec![
        Target::at_most("MiB in a small function's diff", cases[0].1.diff, 6.0),
        Target::at_most(
            "MiB stored for a second numpy function",
            cases[2].1.stored,
            3.0,
        ),
    ];
    Ok(findings)
}

fn measure(
    rig: &Rig,
    name: &str,
    source: &str,
    packages: Option<&Path>,
    memory_mb: u32,
) -> Result<Sizes> {
    let total = || {
        anyhow::Ok(
            rig.client
                .functions()?
                .iter()
                .map(|it| it.stored_bytes)
                .sum(),
        )
    };
    let before = mib(total()?);
    let settings =
        json!({"handler": "app.handler", "memory_mb": memory_mb, "timeout_seconds": 300});
    let zip = package::zip(&[("app.py", source)], packages)?;
    rig.client.deploy(name, &zip, &settings)?;
    rig.client.dedup(name)?;
    let (function, after) = (rig.client.function(name)?, mib(total()?));
    // A size counts only if the function wakes from it.
    rig.client.invoke::<Value>(name, r#"{"seed": 1}"#)?;
    rig.settle();
    rig.client.dedup(name)?;
    Ok(Sizes {
        diff: mib(function.snapshot_bytes),
        stored: mib(function.stored_bytes),
        added: after - before,
        runtime: mib(function.runtime_bytes),
    })
}
