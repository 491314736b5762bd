//! The targets, and how the samples measure up to them.

use super::comparison::Comparison;
use super::endurance::{Endurance, Stage};
use super::faults::first_and_steady;
use super::footprint::PROCESS_BYTES;
use super::function::Mode;
use super::workloads::{FILL, MATRICES, NODE_NOOP, PYTHON_NOOP};
use super::{Results, services};
use crate::processes::Resources;
use crate::render::quantity;
use crate::stats::{median, paired_ratio};
use crate::target::Target;

/// The latency target is for handlers that take at least this long.
const LONG_HANDLER_MICROS: f64 = 10_000.0;
/// The growth that still counts as none, to allow for noise and for allocators that settle.
const MEMORY_TOLERANCE: f64 = 1.05;
const LATENCY_TOLERANCE: f64 = 1.05;

/// Every target that the run has samples for.
pub(super) fn judge(results: &Results) -> Vec<Target> {
    let mut targets = Vec::new();
    for (workload, label, rival, at_most) in [
        (PYTHON_NOOP, "Python", Mode::Fork, 0.15),
        (PYTHON_NOOP, "Python", Mode::Groundhog, 1.0 / 2.0),
        (NODE_NOOP, "Node.js", Mode::Groundhog, 1.0 / 3.0),
    ] {
        targets.extend(find(&results.back_to_back, workload).and_then(|it| {
            let measure = format!("{label} no-op: time added, to {}'s", rival.name());
            // If noise makes the other mode seem to add no time, the ratio is infinite and the
            // target is missed.
            let ratio = it.added(Mode::Rewind)? / it.added(rival)?.max(0.0);
            Some(Target::tracked(measure, &it.tracker, ratio, at_most))
        }));
    }
    if let Some(pages) = &results.pages {
        let ratio = paired_ratio(&pages.rewind, &pages.bare_write);
        let measure = "1,000 dirty pages: rewind, to a bare write";
        targets.push(Target::tracked(measure, &pages.tracker, ratio, 1.5));
        let ratio = paired_ratio(&pages.sparse_rewind, &pages.rewind);
        let measure = "The same with 10 times the untouched memory, to that";
        targets.push(Target::tracked(measure, &pages.tracker, ratio, 1.5));
    }
    targets.extend(results.emulator.iter().flat_map(|it| it.targets()));
    targets.extend(services::targets(&results.services));
    for mode in [Mode::Default, Mode::Rewind] {
        targets.extend(MATRICES.iter().filter_map(|name| {
            let it = find(&results.latency, name)?;
            let measure = format!("numpy's {name} on 500×500 {}, to reuse", mode.warmth());
            let ratio = it.relative(mode)?;
            Some(Target::tracked(measure, &it.tracker, ratio, 0.92))
        }));
    }
    targets.extend(latency(&results.latency));
    for (comparisons, pace) in [
        (&results.latency, "at low load"),
        (&results.back_to_back, "back to back"),
    ] {
        targets.extend(find(comparisons, FILL).and_then(|it| {
            let measure = format!("Filling 64 MiB {pace}, to reuse");
            let ratio = it.relative(Mode::Rewind)?;
            Some(Target::tracked(measure, &it.tracker, ratio, 1.0))
        }));
    }
    for faults in &results.faults {
        let (first, steady) = first_and_steady(&faults.rewind);
        let (name, ratio) = (faults.workload, steady / first);
        let measure = format!("Faults in a steady request, to the first's ({name})");
        targets.push(Target::tracked(measure, &faults.tracker, ratio, 0.1));
    }
    if let Some(memory) = &results.memory {
        let extra = (memory.rewind_bytes as f64 - memory.reuse_bytes as f64) / PROCESS_BYTES;
        let measure = "Extra memory with 5% of 200 MiB written, to the process";
        targets.push(Target::tracked(measure, &memory.tracker, extra, 0.15));
    }
    targets.extend(results.endurance.iter().flat_map(growth));
    targets
}

fn find<'a>(comparisons: &'a [Comparison], workload: &str) -> Option<&'a Comparison> {
    comparisons.iter().find(|it| it.workload == workload)
}

fn latency(comparisons: &[Comparison]) -> Vec<Target> {
    let long = comparisons
        .iter()
        .filter(|it| it.reuse_micros() >= LONG_HANDLER_MICROS);
    let ratios: Vec<_> = long
        .filter_map(|it| Some((it.relative(Mode::Rewind)?, it)))
        .collect();
    let Some(&(worst, slowest)) = ratios.iter().max_by(|a, b| a.0.total_cmp(&b.0)) else {
        return Vec::new();
    };
    let typical = median(ratios.iter().map(|(ratio, _)| *ratio));
    let handlers = quantity(&ratios.len().to_string(), "handlers");
    let of_median = format!("Latency at low load with a warm-up, to reuse: median of {handlers}");
    let of_worst = format!("The same: the worst ({})", slowest.workload);
    vec![
        Target::tracked(of_median, &slowest.tracker, typical, 1.03),
        Target::tracked(of_worst, &slowest.tracker, worst, 1.15),
    ]
}

/// Compares the later half of the stages with the earlier.
fn growth(endurance: &Endurance) -> Vec<Target> {
    let (early, late) = endurance.stages.split_at(endurance.stages.len() / 2);
    let requests = endurance.requests;
    let target = |what: &str, at_most, ratio| {
        let measure = format!("{requests} requests, later half to earlier: {what}");
        Target::tracked(measure, &endurance.tracker, ratio, at_most)
    };
    let rise = |read: &dyn Fn(&Stage) -> f64| {
        median(late.iter().map(read)) / median(early.iter().map(read))
    };
    let watched = early.first().map_or(0, |stage| stage.processes.len());
    let worst_rise = |read: fn(&Resources) -> f64| {
        let rises = (0..watched).map(|index| rise(&|it| read(&it.processes[index])));
        rises.reduce(f64::max)
    };
    let latency = rise(&Stage::relative_time);
    let memory = worst_rise(|it| it.bytes as f64);
    // Add one to avoid dividing by zero: the checkpoint's copy of the process has no descriptors.
    let descriptors = worst_rise(|it| (it.descriptors + 1) as f64);
    let mut targets = vec![target("latency", LATENCY_TOLERANCE, latency)];
    targets.extend(memory.map(|it| target("memory, worst process", MEMORY_TOLERANCE, it)));
    targets.extend(descriptors.map(|it| target("descriptors, worst process", 1.0, it)));
    targets
}
