//! Compares two runs of the suite.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde::Serialize;

use super::record::{Outcome, Record};
use crate::findings::{Chart, Row, Series, Table};
use crate::render::{number, text};
use crate::stats::shift;

#[derive(Debug, clap::Args)]
#[group(id = "runs")]
pub(crate) struct Args {
    /// The JSON file of the earlier run
    #[arg(value_name = "A")]
    before: PathBuf,
    /// The JSON file of the later run
    #[arg(value_name = "B")]
    after: PathBuf,
    /// Show the figures with no clear change too
    #[arg(long)]
    all: bool,
}

#[derive(Serialize)]
struct Change<'a> {
    chart: &'a str,
    series: String,
    /// The medians of the earlier run and of the later run.
    before: f64,
    after: f64,
    /// The typical difference between a later sample and an earlier one.
    shift: f64,
    /// The 95% confidence interval of `shift`, or `None` if there are too few samples.
    interval: Option<[f64; 2]>,
    is_clear: bool,
}

pub(crate) fn run(args: &Args, is_json: bool) -> Result<String> {
    let (before, after) = (Record::read(&args.before)?, Record::read(&args.after)?);
    let pair = |old| {
        let changes = changes(old, charts(&after).find(|new| new.id == old.id)?);
        Some((old, changes))
    };
    let compared = Vec::from_iter(charts(&before).filter_map(pair));
    let all = Vec::from_iter(compared.iter().flat_map(|it| &it.1));
    ensure!(!all.is_empty(), "the two runs have no figure in common");
    if is_json {
        return Ok(serde_json::to_string(&all)? + "\n");
    }

    let count = |is_so: fn(&Change) -> bool| all.iter().filter(|it| is_so(it)).count();
    let total = |record| charts(record).map(|it| it.series.len()).sum::<usize>();
    let mut report = format!(
        "Of {} figures, {} changed clearly, and {} have too few samples to tell. {} more are in one run only.\n\
         An interval covers the noise within the runs, and not drift between them. One figure in \
         twenty can seem to change by chance.\n",
        all.len(),
        count(|it| it.is_clear),
        count(|it| it.interval.is_none()),
        (total(&before) + total(&after)).saturating_sub(2 * all.len()),
    );
    let facts = before.facts().into_iter().zip(after.facts());
    let differing = facts
        .filter(|(a, b)| a != b)
        .map(|(a, b)| vec![a.0.to_owned(), a.1, b.1]);
    let mut tables = vec![Table::new("The runs differ in", &["", "A", "B"], differing)];
    for (chart, changes) in &compared {
        // A figure that is measured once, such as a size, has no interval and still matters.
        let is_shown = |it: &&Change| {
            args.all
                || it.is_clear
                || (it.interval.is_none() && it.shift.abs() > 0.05 * it.before.abs())
        };
        let title = format!("{}: {}", chart.title, chart.unit);
        let heads = ["", "A", "B", "change", "95% interval", ""];
        let rows = changes.iter().filter(is_shown).map(Change::row);
        tables.push(Table::new(&title, &heads, rows));
    }
    tables.retain(|it| !it.rows.is_empty());
    report.extend(tables.iter().map(text::table));
    Ok(report)
}

fn charts(record: &Record) -> impl Iterator<Item = &Chart> {
    let outcomes = record.sections.iter().map(|it| &it.outcome);
    outcomes.flat_map(|outcome| match outcome {
        Outcome::Measured(findings) => &findings.charts[..],
        Outcome::Skipped(_) | Outcome::Failed(_) => &[],
    })
}

fn changes<'a>(before: &'a Chart, after: &Chart) -> Vec<Change<'a>> {
    let change = |old: &Series| {
        let new = after.find(&old.group, &old.label)?;
        let (shift, interval) = shift(old.independent(), new.independent())?;
        Some(Change {
            chart: &before.id,
            series: old.name(),
            before: old.median(),
            after: new.median(),
            is_clear: interval.is_some_and(|[low, high]| low > 0.0 || high < 0.0),
            shift,
            interval,
        })
    };
    before.series.iter().filter_map(change).collect()
}

impl Change<'_> {
    fn row(&self) -> Row {
        let relative = |shift: f64| match self.before.abs() {
            0.0 => number(shift),
            base => format!("{:+.1}%", 100.0 * shift / base),
        };
        let interval = self.interval.map(|it| it.map(relative).join(" to "));
        let verdict = match self.is_clear {
            true if self.shift > 0.0 => "higher",
            true => "lower",
            false => "",
        };
        vec![
            self.series.clone(),
            number(self.before),
            number(self.after),
            relative(self.shift),
            interval.unwrap_or("too few samples".to_owned()),
            verdict.to_owned(),
        ]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requests_of_one_burst_count_as_one_sample() {
        let is_clear = |bursts: u32| {
            let [before, after] = [10.0, 20.0].map(|millis| {
                let mut chart = Chart::dots("bursts", "", "ms");
                (0..bursts).for_each(|it| chart.add_batch("", "", &[millis + f64::from(it); 50]));
                chart
            });
            changes(&before, &after)[0].is_clear
        };
        assert_eq!([1, 4].map(is_clear), [false, true]);
    }
}
