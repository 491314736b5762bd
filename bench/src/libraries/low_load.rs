//! Whether a request at low load waits for the part of init that runs again.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::findings::{Chart, Findings};
use crate::package;
use crate::rig::Rig;
use crate::stats::millis;
use crate::target::Target;

/// Each level of shared init, with a first line of init that causes it.
const LEVELS: [(&str, &str); 3] = [
    ("whole", ""),
    ("part", "key = os.urandom(16)"),
    ("nothing", "os.system('sleep 999 &')"),
];
const SLOW_INIT: &str = "time.sleep(0.2)\ndef handler(event, context):\n    return 1\n";

pub(super) fn measure(rig: &Rig, findings: &mut Findings) -> Result<()> {
    let mut repeated_ms = Vec::new();
    for (level, line) in LEVELS {
        let source = format!("import os, time\n{line}\n{SLOW_INIT}");
        let zip = package::python(&source)?;
        let init = rig.deploy(level, &zip, "rewind")?.init;
        let init = init.context("it is not rewound")?;
        ensure!(init.shared == level, "{level} shares {}", init.shared);
        repeated_ms.push(init.repeated_ms);
        rig.client.invoke::<u32>(level, "{}")?;
    }
    let title = "A request at low load, by how much of a slow init is shared";
    let mut chart = Chart::dots("sharing-low-load", title, "ms");
    for _ in 0..rig.rounds(30, 8) {
        sleep(Duration::from_secs_f64(repeated_ms[2] / 500.0));
        for (level, _) in LEVELS {
            rig.settle();
            let started = Instant::now();
            rig.client.invoke::<u32>(level, "{}")?;
            chart.add("", level, [millis(started.elapsed())]);
        }
    }
    let latency = |index: usize| chart.series[index].median();
    for index in 1..LEVELS.len() {
        let level = LEVELS[index].0;
        let measure = format!("Latency added when {level} is shared, to the time of what repeats");
        let waited = (latency(index) - latency(0)) / repeated_ms[index];
        (findings.targets).push(Target::at_most(measure, waited, 0.02));
    }
    findings.add_charts([chart]);
    Ok(())
}
