//! A benchmark's results, in the one form from which every report is made.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::client::Host;
use crate::stats::median;
use crate::target::Target;

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Findings {
    /// The daemon that was measured, or `None` if the benchmark needed none.
    pub host: Option<Host>,
    /// Caveats for the reader, such as parts that were left out and why.
    pub notes: Vec<String>,
    pub charts: Vec<Chart>,
    /// Figures that the charts do not show.
    pub tables: Vec<Table>,
    pub targets: Vec<Target>,
    /// Raw data besides the charts' samples.
    pub samples: Value,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Chart {
    /// An id that stays the same between versions, so that runs can be compared.
    pub id: String,
    pub title: String,
    pub unit: String,
    #[serde(flatten)]
    pub shape: Shape,
    pub series: Vec<Series>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "shape", rename_all = "lowercase")]
pub(crate) enum Shape {
    /// A row for each series, with its samples and their median.
    Dots,
    /// A bar for each group, divided between its labels.
    Shares,
    /// A line for each label. The groups are numbers, in the unit `across`.
    Lines { across: String },
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Series {
    /// Empty in a chart that has no groups.
    pub group: String,
    pub label: String,
    pub samples: Vec<f64>,
    /// The median of each batch, if samples were taken in batches and so are not independent.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub batch_medians: Vec<f64>,
}

pub(crate) type Row = Vec<String>;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Table {
    pub title: String,
    pub heads: Row,
    pub rows: Vec<Row>,
}

/// The reason why this host cannot run a benchmark or a part of one. The suite skips it.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Unavailable(pub String);

impl Findings {
    pub fn on(host: &Host) -> Self {
        Self {
            host: Some(host.clone()),
            ..Self::default()
        }
    }

    pub fn is_emulated(&self) -> bool {
        self.host.as_ref().is_some_and(|it| it.emulated)
    }

    /// Adds the charts that have samples.
    pub fn add_charts(&mut self, charts: impl IntoIterator<Item = Chart>) {
        let sampled = charts.into_iter().filter(|it| !it.series.is_empty());
        self.charts.extend(sampled);
    }

    /// Adds the table if it has rows.
    pub fn add_table(&mut self, table: Table) {
        self.tables
            .extend(Some(table).filter(|it| !it.rows.is_empty()));
    }

    pub fn note(&mut self, text: impl Into<String>) {
        self.notes.push(text.into());
    }

    /// Warns if some samples may have competed with the daemon's background work.
    pub fn note_unsettled(&mut self, count: u32) {
        let note = format!("Times that the daemon did not come to rest around a sample: {count}.");
        self.notes.extend((count > 0).then_some(note));
    }

    /// Turns a part that is [`Unavailable`] into a note.
    pub fn unless_unavailable<T>(&mut self, part: &str, outcome: Result<T>) -> Result<Option<T>> {
        match outcome.map_err(anyhow::Error::downcast::<Unavailable>) {
            Ok(value) => Ok(Some(value)),
            Err(Ok(why)) => {
                self.note(format!("Left out: {part}, as {why}."));
                Ok(None)
            }
            Err(Err(error)) => Err(error),
        }
    }
}

impl Chart {
    pub fn dots(id: &str, title: impl Into<String>, unit: &str) -> Self {
        Self {
            id: id.to_owned(),
            title: title.into(),
            unit: unit.to_owned(),
            shape: Shape::Dots,
            series: Vec::new(),
        }
    }

    pub fn shares(id: &str, title: impl Into<String>, unit: &str) -> Self {
        Self {
            shape: Shape::Shares,
            ..Self::dots(id, title, unit)
        }
    }

    pub fn lines(id: &str, title: impl Into<String>, unit: &str, across: &str) -> Self {
        let across = across.to_owned();
        Self {
            shape: Shape::Lines { across },
            ..Self::dots(id, title, unit)
        }
    }

    /// Adds samples to a series, creating it if needed. Only finite samples fit in JSON.
    pub fn add(
        &mut self,
        group: impl ToString,
        label: &str,
        samples: impl IntoIterator<Item = f64>,
    ) {
        let group = group.to_string();
        let samples = Vec::from_iter(samples.into_iter().filter(|it| it.is_finite()));
        match (self.series.iter_mut()).find(|it| it.group == group && it.label == label) {
            Some(series) => series.samples.extend(samples),
            None if samples.is_empty() => {}
            None => self.series.push(Series {
                group,
                label: label.to_owned(),
                batch_medians: Vec::new(),
                samples,
            }),
        }
    }

    /// Like [`Self::add`], for a batch of samples that affect each other.
    pub fn add_batch(&mut self, group: impl ToString, label: &str, samples: &[f64]) {
        let group = group.to_string();
        self.add(&group, label, samples.iter().copied());
        let series = (self.series.iter_mut()).find(|it| it.group == group && it.label == label);
        if let Some(series) = series.filter(|_| !samples.is_empty()) {
            series.batch_medians.push(median(samples.iter().copied()));
        }
    }

    pub fn find(&self, group: &str, label: &str) -> Option<&Series> {
        (self.series.iter()).find(|it| it.group == group && it.label == label)
    }

    pub fn groups(&self) -> Vec<&str> {
        distinct(self.series.iter().map(|it| it.group.as_str()))
    }

    pub fn labels(&self) -> Vec<&str> {
        distinct(self.series.iter().map(|it| it.label.as_str()))
    }
}

impl Series {
    pub fn median(&self) -> f64 {
        median(self.samples.iter().copied())
    }

    /// The independent values on which a confidence interval may be based.
    pub fn independent(&self) -> &[f64] {
        match self.batch_medians.is_empty() {
            true => &self.samples,
            false => &self.batch_medians,
        }
    }

    pub fn name(&self) -> String {
        match self.group.as_str() {
            "" => self.label.clone(),
            group => format!("{group}: {}", self.label),
        }
    }
}

impl Table {
    pub fn new(title: &str, heads: &[impl ToString], rows: impl IntoIterator<Item = Row>) -> Self {
        Self {
            title: title.to_owned(),
            heads: heads.iter().map(ToString::to_string).collect(),
            rows: rows.into_iter().collect(),
        }
    }
}

/// The distinct names, in order of first appearance.
fn distinct<'a>(names: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    let mut seen = std::collections::HashSet::new();
    names.filter(|&name| seen.insert(name)).collect()
}
