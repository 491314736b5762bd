//! A run of the suite as one page, which needs no other file and no script.

use anyhow::Result;

use super::record::{Outcome, Record, Section};
use crate::findings::{Findings, Row, Table};
use crate::render::{EMULATED, MISSED, svg, table_of, verdicts};

const READING: &str = "In a row of dots, the large dot is the median, the line ends at the p99, and the faint dots are samples. With fewer than 100 samples, the p99 is the largest.";

pub(crate) fn page(record: &Record) -> Result<String> {
    let style = include_str!("report.css");
    let mut page = format!(
        "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
         <meta name=\"viewport\" content=\"width=device-width\">\n<link rel=\"icon\" href=\"data:,\">\n\
         <title>fcfaas benchmarks</title>\n<style>\n{style}</style>\n<h1>fcfaas benchmarks</h1>\n"
    );
    let warnings = [
        (record.host.emulated, EMULATED),
        (
            record.host.backend == "process",
            "The process backend has no VMs, so it has no clones, wakes or deduplication.",
        ),
        (
            record.is_debug_build,
            "This is a debug build, and slower than a release.",
        ),
        (record.is_quick, "This is a quick run, with few samples."),
    ];
    let warnings = Vec::from_iter(warnings.iter().filter(|it| it.0).map(|it| it.1));
    if !warnings.is_empty() {
        page += &tag("p class=\"warning\"", &warnings.join("\n"));
    }
    let fact = |(name, value): (&str, String)| tag("dt", name) + &tag("dd", &value);
    let facts: String = record.facts().into_iter().map(fact).collect();
    page += &format!("<dl>\n{facts}</dl>\n");
    let link = |it: &Section| tag(&format!("a href=\"#{}\"", escape(&it.name)), &it.title);
    let links: String = record.sections.iter().map(link).collect();
    page += &format!("<nav>\n{links}</nav>\n");
    page += &tag("p class=\"note\"", READING);
    for section in &record.sections {
        let heading = format!("h2 id=\"{}\"", escape(&section.name));
        page += &tag(&heading, &section.title);
        page += &tag("p", &section.method);
        let (command, seconds) = (tag("code", &section.command), section.seconds);
        page += &format!("<p class=\"note\">{command} took {seconds:.0} s.</p>\n");
        page += &match &section.outcome {
            Outcome::Measured(found) => findings(found)?,
            Outcome::Skipped(why) => tag("p class=\"warning\"", &format!("Skipped: {why}.")),
            Outcome::Failed(why) => tag("p class=\"warning\"", &format!("Failed: {why}")),
        };
    }
    Ok(page + "</html>\n")
}

fn findings(findings: &Findings) -> Result<String> {
    let notes = findings.notes.iter().map(|it| tag("p class=\"note\"", it));
    let mut html: String = notes.collect();
    for chart in &findings.charts {
        let (plot, figures) = (svg::draw(chart)?, table(&table_of(chart)));
        html += &format!(
            "<figure>{plot}</figure>\n<details><summary>Figures</summary>{figures}</details>\n"
        );
    }
    let verdicts = verdicts(&findings.targets, findings.is_emulated());
    html.extend(findings.tables.iter().chain(&verdicts).map(table));
    Ok(html)
}

fn table(table: &Table) -> String {
    let heads: String = table.heads.iter().map(|it| tag("th", it)).collect();
    let cell = |it: &String| match it.as_str() {
        MISSED => tag("td class=\"missed\"", it),
        _ => tag("td", it),
    };
    let row = |row: &Row| format!("<tr>{}</tr>", row.iter().map(cell).collect::<String>());
    let rows: String = table.rows.iter().map(row).collect();
    let caption = tag("caption", &table.title);
    format!("<div class=\"table\"><table>{caption}<tr>{heads}</tr>{rows}</table></div>\n")
}

/// `opening` is the element's name, and then any attributes.
fn tag(opening: &str, text: &str) -> String {
    let name = opening.split(' ').next().unwrap_or_default();
    format!("<{opening}>{}</{name}>\n", escape(text))
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
}
