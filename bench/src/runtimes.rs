//! Compares the starts, rewinds and deduplication of one small function in Python and in Java.

use std::rc::Rc;

use anyhow::{Context, Result};

use crate::client::Instance;
use crate::findings::{Chart, Findings};
use crate::program::Program;
use crate::rig::{Rig, Setup};
use crate::start::{Mode, Subject};
use crate::stats::mib;

/// The requests before a rewind is read. The first rewinds take the faults that later ones avoid.
const SETTLING_REQUESTS: usize = 3;

struct Charts {
    times: Chart,
    pages: Chart,
    sizes: Chart,
}

pub(crate) fn run(setup: &Setup) -> Result<Findings> {
    let rig = Rc::new(Rig::start(setup, "max_instances = 1")?);
    let mut findings = Findings::on(&rig.host);
    let mut charts = Charts {
        times: Chart::dots("runtime-times", "Starts and rewinds", "ms"),
        pages: Chart::dots("runtime-pages", "What a rewind writes back", "pages"),
        sizes: Chart::dots("runtime-sizes", "Before and after deduplication", "MiB"),
    };
    let python = Program::quote()?;
    let java = findings.unless_unavailable("Java", Program::java_quote())?;
    let javas = java.iter().flat_map(|it| [("java17", it), ("java21", it)]);
    let mut subjects = Vec::new();
    for (runtime, program) in [("python3.11", &python)].into_iter().chain(javas) {
        eprintln!("  deploying it for {runtime}");
        let name = runtime.replace('.', "-");
        let deployed = program.deploy(&rig, &name, &["--runtime", runtime])?;
        charts
            .times
            .add("init, at the deploy", &name, [deployed.init_ms]);
        let rig = rig.clone();
        subjects.push(Subject { rig, program, name });
    }
    let rounds = rig.rounds(30, 5);
    for round in 1..=rounds {
        eprintln!("  round {round} of {rounds}");
        subjects.iter().try_for_each(|it| charts.sample(it))?;
    }
    for Subject { name, .. } in subjects.iter().filter(|_| rig.host.has_vms()) {
        rig.client.dedup(name)?;
        let function = rig.client.function(name)?;
        let sizes = &mut charts.sizes;
        sizes.add("a snapshot's pages", name, [mib(function.snapshot_bytes)]);
        sizes.add("a snapshot's patches", name, [mib(function.stored_bytes)]);
    }
    findings.add_charts([charts.times, charts.pages, charts.sizes]);
    findings.note_unsettled(rig.unsettled());
    Ok(findings)
}

impl Charts {
    /// Takes one instance through its life.
    fn sample(&mut self, subject: &Subject) -> Result<()> {
        let Subject { rig, program, name } = subject;
        let instance = || -> Result<Instance> {
            (rig.instances_of(name)?.pop()).context("an instance was lost")
        };
        let mut time = |what: &str, mode| {
            let sample = subject.sample(mode)?;
            self.times.add(what, name, [sample.millis]);
            anyhow::Ok(())
        };
        if rig.host.has_vms() {
            time("a clone", Mode::Clone)?;
        }
        for _ in 0..SETTLING_REQUESTS {
            program.call(&rig.client, name)?;
        }
        time("a warm request", Mode::Warm)?;
        let rewound = instance()?;
        if rig.host.has_vms() {
            rig.client.dedup_instances(name)?;
            let (idle, sizes) = (instance()?, &mut self.sizes);
            sizes.add("an instance's pages", name, [mib(idle.private_bytes)]);
            sizes.add("an instance's patches", name, [mib(idle.stored_bytes)]);
            let (millis, _) = rig.time(|| program.call(&rig.client, name))?;
            self.times.add("a wake", name, [millis]);
        }
        let rewind_millis = rewound.last_rewind_us as f64 / 1000.0;
        self.times.add("a rewind", name, [rewind_millis]);
        self.pages.add("", name, [rewound.last_rewind_pages as f64]);
        Ok(())
    }
}
