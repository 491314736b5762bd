//! What the reports share: Markdown tables, and verdicts on targets.

use serde::Serialize;
use serde_json::json;

use crate::client::Host;
use crate::stats::median;

pub(crate) type Row = Vec<String>;

/// The limit that a figure must keep to.
#[derive(Debug, Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Bound {
    AtMost(f64),
    AtLeast(f64),
}

#[derive(Debug, Serialize)]
pub(crate) struct Target {
    pub measure: String,
    /// What found the written pages, if that bears on the figure.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tracker: Option<String>,
    pub ratio: f64,
    #[serde(flatten)]
    pub bound: Bound,
    pub met: bool,
}

impl Target {
    /// A ratio that is not a number misses.
    pub fn new(measure: impl Into<String>, ratio: f64, bound: Bound) -> Self {
        Self {
            measure: measure.into(),
            tracker: None,
            ratio,
            bound,
            met: match bound {
                Bound::AtMost(limit) => ratio <= limit,
                Bound::AtLeast(limit) => ratio >= limit,
            },
        }
    }

    pub fn tracked(measure: impl Into<String>, tracker: &str, ratio: f64, at_most: f64) -> Self {
        Self {
            tracker: Some(tracker.to_owned()),
            ..Self::new(measure, ratio, Bound::AtMost(at_most))
        }
    }
}

/// Prints the samples and the targets as JSON, or else what `render` makes of them.
pub(crate) fn print<T: Serialize>(
    is_json: bool,
    samples: &T,
    judge: fn(&T) -> Vec<Target>,
    render: fn(&T, &[Target]) -> String,
) {
    let targets = judge(samples);
    match is_json {
        true => println!("{}", json!({"samples": samples, "targets": targets})),
        false => print!("{}", render(samples, &targets)),
    }
}

/// The median, the least and the most.
pub(crate) fn spread(samples: &[f64]) -> String {
    let all = || samples.iter().copied();
    let [least, most] = [f64::min, f64::max].map(|pick| all().fold(f64::NAN, pick));
    format!("{:.1} ({least:.1} to {most:.1})", median(all()))
}

/// Says what was measured.
pub(crate) fn heading(host: &Host) -> String {
    let mut text = format!("fcfaas {} on the {} backend.\n", host.version, host.backend);
    if host.emulated {
        text += "The guests are emulated, so of the times only the ratios mean anything.\n";
    }
    text
}

pub(crate) fn verdicts(targets: &[Target], is_emulated: bool) -> String {
    let rows = targets.iter().map(|it| {
        let bound = match it.bound {
            Bound::AtMost(limit) => format!("at most {limit:.2}"),
            Bound::AtLeast(limit) => format!("at least {limit:.2}"),
        };
        let notes = [it.tracker.as_deref(), is_emulated.then_some("emulated")];
        vec![
            it.measure.clone(),
            format!("{:.3}", it.ratio),
            bound,
            if it.met { "met" } else { "MISSED" }.to_owned(),
            notes.into_iter().flatten().collect::<Vec<_>>().join(", "),
        ]
    });
    let heads = ["measure", "ratio", "target", "verdict", "with"];
    table("Targets", &heads, rows)
}

/// Nothing, if there are no rows.
pub(crate) fn table(
    title: &str,
    heads: &[impl ToString],
    rows: impl Iterator<Item = Row>,
) -> String {
    let mut rows: Vec<Row> = rows.collect();
    if rows.is_empty() {
        return String::new();
    }
    rows.insert(0, heads.iter().map(ToString::to_string).collect());
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths: Vec<_> = (0..heads.len()).filter_map(width).collect();
    rows.insert(1, widths.iter().map(|&width| "-".repeat(width)).collect());
    let lines = rows.iter().map(|row| {
        let cells = row
            .iter()
            .zip(&widths)
            .map(|(cell, width)| format!("| {cell:width$} "));
        cells.collect::<String>() + "|\n"
    });
    format!("\n{title}\n\n{}", lines.collect::<String>())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_is_met_only_on_its_side_of_the_bound() {
        let met = |ratio, bound| Target::new("", ratio, bound).met;
        assert!(met(0.5, Bound::AtMost(0.5)) && !met(0.6, Bound::AtMost(0.5)));
        assert!(met(31.0, Bound::AtLeast(30.0)) && !met(29.0, Bound::AtLeast(30.0)));
        assert!(!met(f64::NAN, Bound::AtMost(1.0)) && !met(f64::NAN, Bound::AtLeast(1.0)));
    }
}
