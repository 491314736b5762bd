//! The results as tables and charts.

use clap::ValueEnum;

use super::comparison::Comparison;
use super::endurance::Endurance;
use super::faults::first_and_steady;
use super::function::Mode;
use super::workloads::FILL;
use super::{Results, services};
use crate::findings::{Chart, Findings, Row, Table};
use crate::stats::{median, mib};

pub(super) fn add(results: &Results, findings: &mut Findings) {
    let host = &results.host;
    let label = |tracker: &str| match host.emulated {
        true => format!("{tracker}, emulated"),
        false => tracker.to_owned(),
    };
    findings.add_charts(charts(results));

    let added = |it: &Comparison, mode| Some(format!("{:+.0}", it.added(mode)?));
    let relative = |it: &Comparison, mode| Some(format!("{:.3}", it.relative(mode)?));
    let title = "Back to back: µs added to each request";
    findings.add_table(comparisons(title, &results.back_to_back, added, label));
    let title = "At low load: latency as a multiple of reuse's";
    findings.add_table(comparisons(title, &results.latency, relative, label));
    if let Some(race) = &results.emulator {
        findings.add_table(race.table());
    }
    findings.add_table(services::table(&results.services));
    let title = "Sweep, back to back: µs added to each request";
    findings.add_table(comparisons(title, &results.sweep, added, label));

    let rows = results.pages.iter().map(|pages| {
        let times = [&pages.bare_write, &pages.rewind, &pages.sparse_rewind];
        let times = times.map(|samples| format!("{:.0}", median(samples.iter().copied())));
        [&times[..], &[label(&pages.tracker)]].concat()
    });
    let heads = [
        "bare write",
        "rewind",
        "with 10 times the untouched memory",
        "tracker",
    ];
    findings.add_table(Table::new("1,000 dirty pages: µs", &heads, rows));

    let rows = results.faults.iter().map(|it| {
        let (first, steady) = first_and_steady(&it.rewind);
        let mut row = vec![it.workload.to_owned()];
        row.extend([first, steady, first_and_steady(&it.groundhog).1].map(|n| format!("{n:.1}")));
        row.push(label(&it.tracker));
        row
    });
    let heads = [
        "workload",
        "first",
        "steady",
        "steady, groundhog",
        "tracker",
    ];
    findings.add_table(Table::new("Page faults in a request", &heads, rows));

    let rows = results.memory.iter().map(|it| {
        let [reuse, rewind] = [it.reuse_bytes, it.rewind_bytes].map(|it| format!("{:.1}", mib(it)));
        vec![reuse, rewind, label(&it.tracker)]
    });
    let title = "A process of 200 MiB, 5% written: MiB";
    findings.add_table(Table::new(title, &["reuse", "rewind", "tracker"], rows));

    let heads = ["process", "KiB", "descriptors"];
    let rows = results.endurance.iter().flat_map(resources);
    let title = "Endurance: from the first tenth to the last";
    findings.add_table(Table::new(title, &heads, rows));
}

fn charts(results: &Results) -> [Chart; 4] {
    let title = "Each request, when the next follows at once";
    let mut busy = Chart::dots("back-to-back", title, "µs");
    let mut idle = Chart::dots("low-load", "Latency at low load", "ms");
    for comparison in &results.back_to_back {
        add_modes(&mut busy, comparison.workload, comparison, 1.0);
    }
    for comparison in &results.latency {
        add_modes(&mut idle, comparison.workload, comparison, 1e-3);
    }
    let title = "Each request, by the pages that it writes";
    let mut sweep = Chart::lines("dirty-pages", title, "µs", "pages");
    for comparison in &results.sweep {
        // The other points vary the address space instead.
        if let Some(pages) = comparison.workload.strip_suffix(" dirty pages") {
            add_modes(&mut sweep, &pages.replace(',', ""), comparison, 1.0);
        }
    }
    [busy, idle, steps(results), sweep]
}

/// Adds each mode's microseconds to `group`, multiplied by `scale`.
fn add_modes(chart: &mut Chart, group: &str, comparison: &Comparison, scale: f64) {
    for series in &comparison.series {
        let times = series.micros.iter().map(|it| it * scale);
        chart.add(group, &series.mode.name(), times);
    }
}

fn steps(results: &Results) -> Chart {
    let mut chart = Chart::shares("rewind-steps", "Where a rewind's time goes", "µs");
    let busy = results.back_to_back.iter().filter(|it| it.workload != FILL);
    for comparison in busy.chain(&results.latency) {
        let rewound = comparison.series(Mode::Rewind);
        for rewind in rewound.iter().flat_map(|it| &it.instance) {
            let mut rest = rewind.last_rewind_us as f64;
            for (step, label) in [
                ("stop", "stopping threads"),
                ("find", "finding pages"),
                ("write", "writing them back"),
            ] {
                let micros = rewind.last_rewind_steps_us.get(step).map(|&it| it as f64);
                rest -= micros.unwrap_or(0.0);
                chart.add(comparison.workload, label, micros);
            }
            chart.add(comparison.workload, "all else", [rest]);
        }
    }
    chart
}

fn comparisons(
    title: &str,
    comparisons: &[Comparison],
    cell: fn(&Comparison, Mode) -> Option<String>,
    label: impl Fn(&str) -> String,
) -> Table {
    let rivals = &Mode::value_variants()[1..];
    let mut heads = vec!["workload".to_owned(), "reuse, µs".to_owned()];
    heads.extend(rivals.iter().map(|mode| mode.name()));
    heads.extend(["one rewind", "tracker"].map(String::from));
    let rows = comparisons.iter().map(|it| {
        let mut row = vec![it.workload.to_owned(), format!("{:.0}", it.reuse_micros())];
        let one_rewind = it.series(Mode::Rewind).map(|series| {
            let time = median(series.instance.iter().map(|it| it.last_rewind_us as f64));
            let pages = median(series.instance.iter().map(|it| it.last_rewind_pages as f64));
            format!("{time:.0} µs, {pages:.0} pages")
        });
        let cells = rivals.iter().map(|&mode| cell(it, mode));
        row.extend(cells.chain([one_rewind]).map(|it| it.unwrap_or("-".into())));
        row.push(label(&it.tracker));
        row
    });
    Table::new(title, &heads, rows)
}

fn resources(endurance: &Endurance) -> impl Iterator<Item = Row> {
    let ends = endurance.stages.first().zip(endurance.stages.last());
    let pairs = ends
        .into_iter()
        .flat_map(|(first, last)| first.processes.iter().zip(&last.processes));
    pairs.map(|(first, last)| {
        vec![
            first.name.clone(),
            format!("{} to {}", first.bytes >> 10, last.bytes >> 10),
            format!("{} to {}", first.descriptors, last.descriptors),
        ]
    })
}
