//! Starts by the size of the guest, and by where its snapshot was taken.

use std::rc::Rc;

use anyhow::Result;
use serde_json::json;

use super::{Mode, Subject};
use crate::findings::{Chart, Findings};
use crate::program::Program;
use crate::rig::{Rig, Setup};

const MEMORY_MB: [usize; 4] = [128, 1024, 3008, 10_240];

pub(crate) fn run(setup: &Setup) -> Result<Findings> {
    let rig = Rc::new(Rig::with_vms(setup, "")?);
    let mut findings = Findings::on(&rig.host);
    let charts = [by_size(&rig, &mut findings)?, by_point(&rig, setup)?];
    findings.add_charts(charts);
    findings.note_unsettled(rig.unsettled());
    Ok(findings)
}

fn by_size(rig: &Rc<Rig>, findings: &mut Findings) -> Result<Chart> {
    let title = "To the first response, by the function's memory";
    let mut chart = Chart::lines("starts-by-size", title, "ms", "MB");
    let program = Program::quote()?;
    let mut subjects = Vec::new();
    let sizes = if rig.is_quick { 2 } else { MEMORY_MB.len() };
    for size in MEMORY_MB.into_iter().take(sizes) {
        if size > rig.budget_mib()? / 2 {
            findings.note(format!("Left out: {size} MB, for lack of memory."));
            continue;
        }
        eprintln!("  {size} MB");
        let (name, flag) = (format!("of-{size}"), format!("--memory={size}"));
        let subject = Subject::deploy(rig.clone(), &program, &name, &[&flag])?;
        subjects.push((size, subject));
    }
    // The sizes take turns, which cancels drift.
    for _ in 0..rig.rounds(30, 5) {
        for (size, subject) in &subjects {
            for mode in [Mode::Clone, Mode::InstanceWake] {
                chart.add(size, mode.label(), [subject.sample(mode)?.millis]);
            }
            subject.end_instances()?;
        }
    }
    for (_, subject) in &subjects {
        rig.client.delete(&subject.name)?;
    }
    Ok(chart)
}

fn by_point(rig: &Rc<Rig>, setup: &Setup) -> Result<Chart> {
    eprintln!("  by snapshot point");
    let source = include_str!("../../workloads/python/lazy.py");
    let program = Program::python(source, &json!({"seed": 7}), json!("1.07"))?;
    let on_base = Rig::start_from(setup, "base", "")?;
    let warm_up = ["--warmup", &program.event, "--warmup-count=3"];
    let booted = Subject::deploy(on_base.into(), &program, "lazy", &[])?;
    let initialised = Subject::deploy(rig.clone(), &program, "lazy", &[])?;
    let warmed = Subject::deploy(rig.clone(), &program, "warmed", &warm_up)?;
    let points = [
        ("after boot", Mode::Boot, booted),
        ("after init", Mode::Clone, initialised),
        ("after warm-up", Mode::Clone, warmed),
    ];
    let title = "To the first response, by where the snapshot was taken";
    let mut chart = Chart::dots("starts-by-point", title, "ms");
    for _ in 0..rig.rounds(30, 5) {
        for (label, mode, subject) in &points {
            chart.add("", label, [subject.sample(*mode)?.millis]);
        }
    }
    Ok(chart)
}
