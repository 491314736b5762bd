//! Measures the time that snapshots and deduplication take, and the memory that they save.

mod reading;

use std::rc::Rc;
use std::time::Instant;

use anyhow::{Context, Result};
use serde_json::json;

use self::reading::Reading;
use crate::client::Start;
use crate::findings::{Chart, Findings};
use crate::generated::Generated;
use crate::program::Program;
use crate::rig::{Rig, Setup, require_root};
use crate::start::Subject;
use crate::stats::{mib, millis};

const DEDUPLICATED: &str = "fcfaas, idle";

/// The times and sizes of each function's snapshot and deduplication.
struct Costs {
    times: Chart,
    sizes: Chart,
}

pub(crate) fn run(setup: &Setup) -> Result<Findings> {
    require_root()?;
    let rig = Rc::new(Rig::with_vms(setup, "max_instances = 64")?);
    let most = match (setup.quick, rig.host.emulated) {
        (true, _) => 4,
        (false, true) => 16,
        (false, false) => 64,
    };
    let most = most.min(rig.room_for_instances()?);
    let counts = Vec::from_iter((0..).map(|it| 1 << it).take_while(|&it| it <= most.max(1)));
    let times = "The time of a snapshot and of a dedup";
    let sizes = "Bytes before and after deduplication";
    let mut costs = Costs {
        times: Chart::dots("snapshot-times", times, "ms"),
        sizes: Chart::dots("snapshot-sizes", sizes, "MiB"),
    };
    let by_instances = by_instances(&rig, &counts)?;
    let by_functions = by_functions(&rig, &counts, &mut costs)?;
    let faults = faults(&rig)?;
    let mut findings = Findings::on(&rig.host);
    findings.add_charts([by_instances, by_functions, costs.sizes, costs.times, faults]);
    findings.note_unsettled(rig.unsettled());
    Ok(findings)
}

fn by_instances(rig: &Rc<Rig>, counts: &[usize]) -> Result<Chart> {
    eprintln!("  instances of one function");
    let title = "Host memory, by instances of one function";
    let mut chart = Chart::lines("memory-by-instances", title, "MiB", "instances");
    let program = Program::quote()?;
    let subject = Subject::deploy(rig.clone(), &program, "many", &[])?;
    // Plain clones first, while they all map the function's merged file.
    for &count in counts {
        subject.run_instances(count)?;
        Reading::of(rig)?.add_to(&mut chart, rig.instances_of(&subject.name)?.len());
    }
    for &count in counts.iter().rev() {
        subject.run_instances(count)?;
        rig.client.dedup(&subject.name)?;
        let instances = rig.instances_of(&subject.name)?.len();
        chart.add(instances, DEDUPLICATED, [reading::host_mib(rig)?]);
    }
    rig.client.delete(&subject.name)?;
    Ok(chart)
}

fn by_functions(rig: &Rig, counts: &[usize], costs: &mut Costs) -> Result<Chart> {
    eprintln!("  different functions");
    let title = "Host memory, by functions with an instance each";
    let mut chart = Chart::lines("memory-by-functions", title, "MiB", "functions");
    let mut names = Vec::new();
    let most = counts.last().copied().unwrap_or(0);
    for function in (0..).map(Generated::new).take(most) {
        let (zip, began) = (function.zip()?, Instant::now());
        let deployed = rig.deploy(&function.name, &zip, "rewind")?;
        let took = millis(began.elapsed()) - deployed.init_ms;
        costs.times.add("", "a deploy, without its init", [took]);
        rig.call(&function.call(0), Start::Clone)?;
        names.push(function.name);
        if counts.contains(&names.len()) {
            Reading::of(rig)?.add_to(&mut chart, names.len());
        }
    }
    for name in &names {
        costs.deduplicate(rig, name)?;
    }
    // Measure from the most functions down. The daemon's heap may not shrink, which overstates its
    // use.
    while let Some(last) = names.last() {
        if counts.contains(&names.len()) {
            chart.add(names.len(), DEDUPLICATED, [reading::host_mib(rig)?]);
        }
        rig.client.delete(last)?;
        names.pop();
    }
    Ok(chart)
}

impl Costs {
    fn deduplicate(&mut self, rig: &Rig, name: &str) -> Result<()> {
        let (took, ()) = rig.time(|| rig.client.dedup(name))?;
        self.times
            .add("", "a dedup, until its VMM has gone", [took]);
        let instance = rig.instances_of(name)?.pop();
        let instance = instance.context("an instance was lost")?;
        let function = rig.client.function(name)?;
        let mut add = |group: &str, raw, stored| {
            self.sizes.add(group, "pages", [mib(raw)]);
            self.sizes.add(group, "patches", [mib(stored)]);
        };
        add("an instance", instance.private_bytes, instance.stored_bytes);
        let (raw, stored) = (function.snapshot_bytes, function.stored_bytes);
        add("a function's snapshot", raw, stored);
        Ok(())
    }
}

/// The guest times its own writes to pages that it shares with its snapshot.
fn faults(rig: &Rc<Rig>) -> Result<Chart> {
    eprintln!("  copy-on-write faults");
    let source = include_str!("../../workloads/python/touch.py");
    let program = Program::python(source, &json!(false), json!(0))?;
    let subject = Subject::deploy(rig.clone(), &program, "touch", &["--isolation=none"])?;
    let title = "A clone's write to a page of its snapshot";
    let mut chart = Chart::dots("write-faults", title, "µs");
    for _ in 0..rig.rounds(30, 5) {
        subject.end_instances()?;
        // Later clones prefetch the first request's pages, so start with one that writes none.
        subject.run_instances(1)?;
        for label in ["the first, which copies it", "the second"] {
            rig.settle();
            let micros = rig.client.invoke(&subject.name, "true")?.result;
            chart.add("", label, [micros]);
        }
    }
    Ok(chart)
}
