//! Findings as Markdown, for a terminal.

use super::{EMULATED, table_of, verdicts};
use crate::findings::{Findings, Row, Table};

pub(crate) fn findings(findings: &Findings) -> String {
    let host = findings.host.iter();
    let mut lines = Vec::from_iter(
        host.map(|it| format!("fcfaas {} on the {} backend.", it.version, it.backend)),
    );
    lines.extend(findings.is_emulated().then(|| EMULATED.to_owned()));
    lines.extend_from_slice(&findings.notes);
    let mut tables = Vec::from_iter(findings.charts.iter().map(table_of));
    tables.extend_from_slice(&findings.tables);
    tables.extend(verdicts(&findings.targets, findings.is_emulated()));
    lines.join("\n") + "\n" + &tables.iter().map(table).collect::<String>()
}

pub(crate) fn table(table: &Table) -> String {
    let all = || std::iter::once(&table.heads).chain(&table.rows);
    let length = |cell: &String| cell.chars().count();
    let width = |column: usize| all().filter_map(|row| row.get(column)).map(length).max();
    let widths: Vec<usize> = (0..table.heads.len()).filter_map(width).collect();
    let line = |row: &Row| {
        let cells = row.iter().zip(&widths);
        String::from_iter(cells.map(|(cell, width)| format!("| {cell:width$} "))) + "|\n"
    };
    let rule = widths.iter().map(|&width| "-".repeat(width)).collect();
    let rows: String = table.rows.iter().map(line).collect();
    let (heads, rule) = (line(&table.heads), line(&rule));
    format!("\n{}\n\n{heads}{rule}{rows}", table.title)
}
