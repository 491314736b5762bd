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
    let most = if setup.quick {
        4
    } else if rig.host.emulated {
        16
    } else {
        64
    };
    let most = most.min(rig.room_for_instances()?);
    let counts = Vec::from_iter((0..).map(|it| 1 << it).take_while(|&it| it <= most.max(1)));
    let mut costs = Costs {
        times: Chart::dots(
            "snapshot-times",
            "The time of a snapshot and of a dedup",
            "ms",
        ),
        sizes: Chart::dots(
            "snapshot-sizes",
            "Bytes before and after deduplication",
            "MiB",
        ),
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
    let mut chart = Chart::lines(
        "memory-by-instances",
        "Host memory, by instances of one function",
        "MiB",
        "instances",
    );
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
        chart.add(
            rig.instances_of(&subject.name)?.len(),
            DEDUPLICATED,
            [reading::host_mib(rig)?],
        );
    }
    rig.client.delete(&subject.name)?;
    Ok(chart)
}

fn by_functions(rig: &Rig, counts: &[usize], costs: &mut Costs) -> Result<Chart> {
    eprintln!("  different functions");
    let mut chart = Chart::lines(
        "memory-by-functions",
        "Host memory, by functions with an instance each",
        "MiB",
        "functions",
    );
    let mut names = Vec::new();
    for function in (0..)
        .map(Generated::new)
        .take(counts.last().copied().unwrap_or(0))
    {
        let (zip, began) = (function.zip()?, Instant::now());
        let deployed = rig.deploy(&function.name, &zip, "rewind")?;
        costs.times.add(
            "",
            "a deploy, without its init",
            [millis(began.elapsed()) - deployed.init_ms],
        );
        rig.call(&function.call(0), Start::Clone)?;
        names.push(function.name);
        if counts.contains(&names.len()) {
            Reading::of(rig)?.add_to(&mut chart, names.len());
        }
    }
    names
        .iter()
        .try_for_each(|name| costs.deduplicate(rig, name))?;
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
        let instance = rig
            .instances_of(name)?
            .pop()
            .context("an instance was lost")?;
        let function = rig.client.function(name)?;
        for (group, raw, stored) in [
            ("an instance", instance.private_bytes, instance.stored_bytes),
            (
                "a function's snapshot",
                function.snapshot_bytes,
                function.stored_bytes,
            ),
        ] {
            self.sizes.add(group, "pages", [mib(raw)]);
            self.sizes.add(group, "patches", [mib(stored)]);
        }
        Ok(())
    }
}

/// The guest times its own writes to pages that it shares with its snapshot.
fn faults(rig: &Rc<Rig>) -> Result<Chart> {
    eprintln!("  copy-on-write faults");
    let source = include_str!("../../workloads/python/touch.py");
    let program = Program::python(source, &json!(false), json!(0))?;
    let subject = Subject::deploy(rig.clone(), &program, "touch", &["--isolation=none"])?;
    let mut chart = Chart::dots(
        "write-faults",
        "A clone's write to a page of its snapshot",
        "µs",
    );
    for _ in 0..rig.rounds(30, 5) {
        subject.end_instances()?;
        // Later clones prefetch the first request's pages, so start with one that writes none.
        subject.run_instances(1)?;
        for label in ["the first, which copies it", "the second"] {
            rig.settle();
            chart.add(
                "",
                label,
                [rig.client.invoke(&subject.name, "true")?.result],
            );
        }
    }
    Ok(chart)
}
