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
        let counts = [first, steady, first_and_steady(&it.groundhog).1].map(|n| format!("{n:.1}"));
        [
            &[it.workload.to_owned()],
            &counts[..],
            &[label(&it.tracker)],
        ]
        .concat()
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
        let shown = |bytes| format!("{:.1}", mib(bytes));
        vec![
            shown(it.reuse_bytes),
            shown(it.rewind_bytes),
            label(&it.tracker),
        ]
    });
    findings.add_table(Table::new(
        "A process of 200 MiB, 5% written: MiB",
        &["reuse", "rewind", "tracker"],
        rows,
    ));

    let heads = ["process", "KiB", "descriptors"];
    let rows = results.endurance.iter().flat_map(resources);
    findings.add_table(Table::new(
        "Endurance: from the first tenth to the last",
        &heads,
        rows,
    ));
}

fn charts(results: &Results) -> [Chart; 4] {
    let mut busy = Chart::dots(
        "back-to-back",
        "Each request, when the next follows at once",
        "µs",
    );
    let mut idle = Chart::dots("low-load", "Latency at low load", "ms");
    for (chart, comparisons, scale) in [
        (&mut busy, &results.back_to_back, 1.0),
        (&mut idle, &results.latency, 1e-3),
    ] {
        for comparison in comparisons {
            for series in &comparison.series {
                chart.add(
                    comparison.workload,
                    &series.mode.name(),
                    series.micros.iter().map(|it| it * scale),
                );
            }
        }
    }
    let mut sweep = Chart::lines(
        "dirty-pages",
        "Each request, by the pages that it writes",
        "µs",
        "pages",
    );
    for comparison in &results.sweep {
        // The other points vary the address space instead.
        if let Some(pages) = comparison.workload.strip_suffix(" dirty pages") {
            for series in &comparison.series {
                sweep.add(
                    pages.replace(',', ""),
                    &series.mode.name(),
                    series.micros.iter().copied(),
                );
            }
        }
    }
    [busy, idle, steps(results), sweep]
}

fn steps(results: &Results) -> Chart {
    let mut chart = Chart::shares("rewind-steps", "Where a rewind's time goes", "µs");
    let busy = results.back_to_back.iter().filter(|it| it.workload != FILL);
    for comparison in busy.chain(&results.latency) {
        let rewinds = comparison
            .series(Mode::Rewind)
            .into_iter()
            .flat_map(|it| &it.instance);
        for rewind in rewinds {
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
        let mut cells = vec![
            Some(it.workload.to_owned()),
            Some(format!("{:.0}", it.reuse_micros())),
        ];
        cells.extend(rivals.iter().map(|&mode| cell(it, mode)));
        cells.push(it.series(Mode::Rewind).map(|series| {
            let time = median(series.instance.iter().map(|it| it.last_rewind_us as f64));
            let pages = median(series.instance.iter().map(|it| it.last_rewind_pages as f64));
            format!("{time:.0} µs, {pages:.0} pages")
        }));
        cells.push(Some(label(&it.tracker)));
        cells
            .into_iter()
            .map(|cell| cell.unwrap_or("-".to_owned()))
            .collect()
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
