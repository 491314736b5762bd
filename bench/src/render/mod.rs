//! Renders findings as text and as plots, and builds the tables that all reports share.

pub(crate) mod svg;
pub(crate) mod text;

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use crate::findings::{Chart, Findings, Series, Shape, Table};
use crate::stats::percentile;
use crate::target::{Bound, Target};

pub(crate) const EMULATED: &str = "The guests are emulated, so these times say nothing of real hardware. Only their ratios are a guide.";

/// Formats to three significant figures, but keeps every digit of a large number.
pub(crate) fn number(value: f64) -> String {
    let decimals = match value.abs() {
        0.0 | 99.95.. => 0,
        9.995.. => 1,
        0.9995.. => 2,
        _ => 3,
    };
    format!("{value:.decimals$}")
}

/// "1 core" or "2 cores", from the unit's plural.
pub(crate) fn quantity(amount: &str, units: &str) -> String {
    let singular = units.strip_suffix('s').filter(|_| amount == "1");
    format!("{amount} {}", singular.unwrap_or(units))
}

/// A table of a chart's figures.
pub(crate) fn table_of(chart: &Chart) -> Table {
    let title = format!("{}: {}", chart.title, chart.unit);
    let is_sampled = chart.series.iter().any(|it| it.samples.len() > 1);
    let across = match &chart.shape {
        Shape::Shares => return medians(chart, &title, ""),
        Shape::Lines { across } if !is_sampled => return medians(chart, &title, across),
        Shape::Lines { across } => Some(across),
        Shape::Dots => None,
    };
    let name = |it: &Series| match across {
        Some(unit) => format!("{}: {}", quantity(&it.group, unit), it.label),
        None => it.name(),
    };
    let row = |it: &Series| {
        vec![
            name(it),
            number(it.median()),
            number(percentile(&it.samples, 99)),
            it.samples.len().to_string(),
        ]
    };
    let heads = ["", "p50", "p99", "samples"];
    Table::new(&title, &heads, chart.series.iter().map(row))
}

/// A row for each group, and a column for each label.
fn medians(chart: &Chart, title: &str, corner: &str) -> Table {
    let labels = chart.labels();
    let row = |group: &str| {
        let cell = |label: &&str| chart.find(group, label).map(|it| number(it.median()));
        let cells = labels.iter().map(|it| cell(it).unwrap_or_default());
        std::iter::once(group.to_owned()).chain(cells).collect()
    };
    let heads = [&[corner], &labels[..]].concat();
    Table::new(title, &heads, chart.groups().into_iter().map(row))
}

pub(crate) const MISSED: &str = "MISSED";

pub(crate) fn verdicts(targets: &[Target], is_emulated: bool) -> Option<Table> {
    let row = |it: &Target| {
        let bound = match it.bound {
            Bound::AtMost(limit) => format!("at most {limit:.2}"),
            Bound::AtLeast(limit) => format!("at least {limit:.2}"),
        };
        let notes = [it.tracker.as_deref(), is_emulated.then_some("emulated")];
        vec![
            it.measure.clone(),
            match it.interval {
                Some([low, high]) => format!("{:.3} ({low:.2} to {high:.2})", it.ratio),
                None => format!("{:.3}", it.ratio),
            },
            bound,
            if it.met { "met" } else { MISSED }.to_owned(),
            Vec::from_iter(notes.into_iter().flatten()).join(", "),
        ]
    };
    let heads = ["measure", "ratio", "target", "verdict", "with"];
    (!targets.is_empty()).then(|| Table::new("Targets", &heads, targets.iter().map(row)))
}

pub(crate) fn make_folder(folder: &Path) -> Result<()> {
    fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))
}

pub(crate) fn write_plots(findings: &Findings, folder: Option<&Path>) -> Result<()> {
    let Some(folder) = folder else { return Ok(()) };
    for chart in &findings.charts {
        let path = folder.join(format!("{}.svg", chart.id));
        fs::write(&path, svg::draw(chart)?)
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_one_is_singular() {
        let shown = [("1", "cores"), ("10", "cores"), ("1", "MiB")];
        let shown = shown.map(|(amount, units)| super::quantity(amount, units));
        assert_eq!(shown, ["1 core", "10 cores", "1 MiB"]);
    }

    #[test]
    fn numbers_keep_three_figures() {
        let shown = [0.0, 0.01234, 0.9999, -1.234, 12.34, 99.99, 12345.6].map(super::number);
        assert_eq!(
            shown,
            ["0", "0.012", "1.00", "-1.23", "12.3", "100", "12346"]
        );
    }
}
