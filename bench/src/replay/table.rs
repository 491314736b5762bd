//! A CSV file whose errors name the file, the line and the column.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, Result, bail};
use csv::{ErrorKind, ReaderBuilder, StringRecord, Trim};

pub(super) struct Table {
    pub path: PathBuf,
    pub heads: StringRecord,
    reader: csv::Reader<File>,
}

pub(super) struct Row<'a> {
    heads: &'a StringRecord,
    record: &'a StringRecord,
}

impl Table {
    /// Opens the first of `names` that `folder` has.
    pub fn open(folder: &Path, names: [&str; 2]) -> Result<Self> {
        let mut paths = names.iter().map(|name| folder.join(name));
        let path = paths.find(|path| path.exists()).with_context(|| {
            let [short, original] = names;
            format!("{} has neither {short} nor {original}", folder.display())
        })?;
        let unreadable = || format!("cannot read {}", path.display());
        let reader = ReaderBuilder::new().trim(Trim::All).from_path(&path);
        let mut reader = reader.with_context(unreadable)?;
        let heads = reader.headers().map_err(explain).with_context(unreadable)?;
        Ok(Self {
            heads: heads.clone(),
            path,
            reader,
        })
    }

    pub fn find(&self, name: &str) -> Option<usize> {
        (self.heads.iter()).position(|head| head.eq_ignore_ascii_case(name))
    }

    pub fn column(&self, name: &str) -> Result<usize> {
        self.find(name).with_context(|| {
            let path = self.path.display();
            format!("{path} has no column {name}; its first line must name the columns, with commas between")
        })
    }

    pub fn for_each(mut self, mut visit: impl FnMut(Row) -> Result<()>) -> Result<()> {
        let path = self.path.display();
        let mut record = StringRecord::new();
        while (self.reader.read_record(&mut record).map_err(explain))
            .with_context(|| format!("cannot read {path}"))?
        {
            if record.iter().any(|field| !field.is_empty()) {
                let (heads, record) = (&self.heads, &record);
                let line = record.position().map_or(0, csv::Position::line);
                visit(Row { heads, record }).with_context(|| format!("{path}, line {line}"))?;
            }
        }
        Ok(())
    }
}

impl Row<'_> {
    pub fn text(&self, column: usize) -> &str {
        self.record.get(column).unwrap_or_default()
    }

    /// Parses a cell and checks it with `is_valid`. The error quotes `expected`.
    pub fn parse<T: FromStr>(
        &self,
        column: usize,
        expected: &str,
        is_valid: impl Fn(&T) -> bool,
    ) -> Result<T> {
        let text = self.text(column);
        match text.parse().ok().filter(is_valid) {
            Some(value) => Ok(value),
            None => bail!(
                "column {} has {text:?}, not {expected}",
                &self.heads[column]
            ),
        }
    }
}

fn explain(error: csv::Error) -> anyhow::Error {
    match error.kind() {
        ErrorKind::Utf8 { .. } => anyhow::Error::new(error).context("save it as UTF-8"),
        _ => error.into(),
    }
}
