//! The results as Markdown tables.

use clap::ValueEnum;

use super::Results;
use super::comparison::Comparison;
use super::endurance::Endurance;
use super::faults::first_and_steady;
use super::function::Mode;
use crate::report::{Row, Target, heading, table, verdicts};
use crate::stats::median;

pub(super) fn render(results: &Results, targets: &[Target]) -> String {
    let host = &results.host;
    let label = |tracker: &str| match host.emulated {
        true => format!("{tracker}, emulated"),
        false => tracker.to_owned(),
    };
    let mut text = heading(host);

    let added = |it: &Comparison, mode| Some(format!("{:+.0}", it.added(mode)?));
    let relative = |it: &Comparison, mode| Some(format!("{:.3}", it.relative(mode)?));
    text += &comparisons(
        "Back to back: µs added to each request",
        &results.back_to_back,
        added,
        label,
    );
    text += &comparisons(
        "At low load: latency as a multiple of reuse's",
        &results.latency,
        relative,
        label,
    );
    text += &comparisons(
        "Sweep, back to back: µs added to each request",
        &results.sweep,
        added,
        label,
    );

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
    text += &table("1,000 dirty pages: µs", &heads, rows);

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
    text += &table("Page faults in a request", &heads, rows);

    let rows = results.memory.iter().map(|it| {
        let mib = |bytes| format!("{:.1}", bytes as f64 / f64::from(1 << 20));
        vec![
            mib(it.reuse_bytes),
            mib(it.rewind_bytes),
            label(&it.tracker),
        ]
    });
    text += &table(
        "A process of 200 MiB, 5% written: MiB",
        &["reuse", "rewind", "tracker"],
        rows,
    );

    let heads = ["process", "KiB", "descriptors"];
    let rows = results.endurance.iter().flat_map(holdings);
    text += &table("Endurance: from the first tenth to the last", &heads, rows);

    text + &verdicts(targets, host.emulated)
}

fn comparisons(
    title: &str,
    comparisons: &[Comparison],
    cell: fn(&Comparison, Mode) -> Option<String>,
    label: impl Fn(&str) -> String,
) -> String {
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
    table(title, &heads, rows)
}

fn holdings(endurance: &Endurance) -> impl Iterator<Item = Row> {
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
