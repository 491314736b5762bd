//! Results, remarks, tables and progress.

use std::fmt::Display;
use std::io::{self, ErrorKind, IsTerminal, Write};
use std::time::Duration;

use anyhow::{Context, Result};
use fcfaas_model::text::printable;
use fcfaas_rootfs::Progress;
use indicatif::{BinaryBytes, ProgressBar, ProgressStyle};
use serde::Serialize;

use super::Outcome;

#[derive(Debug, thiserror::Error)]
#[error("standard output is closed")]
pub struct Closed;

/// Prints a result that ends in a newline. Control characters are escaped only for a terminal.
pub fn result(bytes: impl AsRef<[u8]>) -> Result<()> {
    let (bytes, mut stdout) = (bytes.as_ref(), io::stdout().lock());
    let bytes = bytes.strip_suffix(b"\n").unwrap_or(bytes);
    let written = if stdout.is_terminal() {
        writeln!(stdout, "{}", printable(&String::from_utf8_lossy(bytes)))
    } else {
        stdout.write_all(bytes).and_then(|()| writeln!(stdout))
    };
    match written {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Err(Closed.into()),
        written => written.context("cannot write the result"),
    }
}

/// Prints a function's error. The outcome is a failure even if standard output is closed.
pub(super) fn failure(error_json: &[u8]) -> Result<Outcome> {
    match result(error_json) {
        Err(error) if !error.is::<Closed>() => Err(error),
        _ => Ok(Outcome::FunctionFailed),
    }
}

pub fn json(value: &impl Serialize) -> Result<()> {
    result(serde_json::to_vec_pretty(value)?)
}

/// Prints a message on standard error.
pub fn remark(text: impl Display) {
    let _ = writeln!(io::stderr(), "{}", printable(&text.to_string()));
}

pub fn table<const COLUMNS: usize>(
    headings: [&str; COLUMNS],
    rows: impl IntoIterator<Item = [String; COLUMNS]>,
) -> Result<()> {
    align(headings, rows).into_iter().try_for_each(result)
}

/// Formats a table as lines with aligned columns.
pub fn align<const COLUMNS: usize>(
    headings: [&str; COLUMNS],
    rows: impl IntoIterator<Item = [String; COLUMNS]>,
) -> Vec<String> {
    let on_one_line = |cell: String| printable(&cell).replace('\n', " ");
    let mut all = vec![headings.map(str::to_owned)];
    all.extend(rows.into_iter().map(|row| row.map(on_one_line)));
    let widths: [usize; COLUMNS] = std::array::from_fn(|column| {
        let lengths = all.iter().map(|row| row[column].chars().count());
        lengths.max().unwrap_or(0)
    });
    let line = |row: &[String; COLUMNS]| {
        let cells = row
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell:width$}  "));
        cells.collect::<String>().trim_end().to_owned()
    };
    all.iter().map(line).collect()
}

pub fn size(bytes: u64) -> String {
    if bytes == 0 {
        "-".to_owned()
    } else {
        BinaryBytes(bytes).to_string()
    }
}

/// Shows the progress of slow steps: a spinner on a terminal, and otherwise a line for each step.
pub struct Steps(ProgressBar);

impl Steps {
    pub fn new() -> Self {
        let style = ProgressStyle::with_template("{spinner} {msg} ({elapsed})");
        let style = style.unwrap_or_else(|_| ProgressStyle::default_spinner());
        Self(ProgressBar::new_spinner().with_style(style))
    }
}

impl Progress for Steps {
    fn step(&self, what: &str) {
        if self.0.is_hidden() {
            remark(what);
        } else {
            self.0.reset_elapsed();
            self.0.set_message(printable(what).into_owned());
            self.0.enable_steady_tick(Duration::from_millis(100));
        }
    }
}

impl Drop for Steps {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}
