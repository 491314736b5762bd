//! Draws an execution's states as bars on a timeline.

use std::collections::HashMap;

use fcfaas_model::text::printable;
use fcfaas_workflow::history::Span;

use crate::cli::output::align;

const BAR_COLUMNS: u64 = 32;
/// A state with more visits than this is drawn as a single row.
const MAX_VISITS_SHOWN: usize = 4;
const MAX_TEXT_CHARS: usize = 40;
const MAX_INDENT: u32 = 8;
const HEIGHTS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

/// Unfinished states reach to `now_us`, or to the latest time that any state has.
pub fn draw(spans: &[Span], now_us: u64) -> String {
    let latest = |span: &Span| span.end_us.unwrap_or(0).max(span.start_us);
    let total_us = spans.iter().map(latest).fold(now_us, u64::max);
    let scale = format!("0 to {}", time(total_us));
    let rows = group(spans).into_iter();
    let rows = rows.filter_map(|visits| row(&visits, total_us));
    align(["STATE", "TYPE", "START", "TIME", &scale, ""], rows).join("\n")
}

/// Groups the visits into rows, in the order in which each row's state was entered.
fn group(spans: &[Span]) -> Vec<Vec<&Span>> {
    let mut by_state = HashMap::<_, Vec<_>>::new();
    for span in spans {
        by_state.entry(&span.state).or_default().push(span);
    }
    let rows = spans
        .iter()
        .filter_map(|span| match by_state.get(&span.state)?.len() {
            ..=MAX_VISITS_SHOWN => Some(vec![span]),
            _ => by_state.remove(&span.state),
        });
    rows.collect()
}

fn row(visits: &[&Span], total_us: u64) -> Option<[String; 6]> {
    let first = visits.first()?;
    let indent = "  ".repeat(first.depth.min(MAX_INDENT) as usize);
    let mark = match (visits.len(), first.item) {
        (1, None) => String::new(),
        (1, Some(item)) => format!(" [{item}]"),
        (count, _) => format!(" ×{count}"),
    };
    let end_us = |span: &Span| span.end_us.unwrap_or(total_us).max(span.start_us);
    let periods: Vec<_> = visits.iter().map(|it| (it.start_us, end_us(it))).collect();
    let lengths = periods.iter().map(|(start, end)| end - start);
    let (shortest, longest) = (time(lengths.clone().min()?), time(lengths.max()?));
    Some([
        format!("{indent}{}{mark}", shorten(&first.state)),
        shorten(&first.kind),
        time(first.start_us),
        match shortest == longest {
            true => longest,
            false => format!("{shortest} to {longest}"),
        },
        bar(&periods, total_us),
        notes(visits),
    ])
}

/// A column's height is the number of visits running then, relative to the row's peak.
fn bar(periods: &[(u64, u64)], total_us: u64) -> String {
    let column = |us: u64| u128::from(us) * u128::from(BAR_COLUMNS) / (u128::from(total_us) + 1);
    let running_in = |at: u64| {
        let covers = |&&(start, end): &&_| (column(start)..=column(end)).contains(&at.into());
        periods.iter().filter(covers).count()
    };
    let counts: Vec<_> = (0..BAR_COLUMNS).map(running_in).collect();
    let peak = counts.iter().copied().max().unwrap_or(1);
    let height = |&count: &usize| match count {
        0 => '·',
        _ => HEIGHTS[(count * HEIGHTS.len()).div_ceil(peak) - 1],
    };
    counts.iter().map(height).collect()
}

fn notes(visits: &[&Span]) -> String {
    let total = |count: fn(&Span) -> u32| visits.iter().map(|it| u64::from(count(it))).sum::<u64>();
    let retries = total(|it| {
        it.attempts
            .saturating_sub(1)
            .saturating_sub(it.interruptions)
    });
    let interruptions = total(|it| it.interruptions);
    let errors: Vec<_> = visits.iter().filter_map(|it| it.error.as_ref()).collect();
    let unfinished = visits.iter().filter(|it| it.end_us.is_none()).count();
    let counted = |what: &str, count: usize| match visits.len() {
        1 => what.to_owned(),
        _ => format!("{count} {what}"),
    };
    let failed =
        |error: &&String| format!("{}: {}", counted("failed", errors.len()), shorten(error));
    let notes = [
        (retries > 0).then(|| format!("retries: {retries}")),
        (interruptions > 0).then(|| format!("interrupted and run again: {interruptions}")),
        errors.first().map(failed),
        (unfinished > 0).then(|| counted("unfinished", unfinished)),
    ];
    Vec::from_iter(notes.into_iter().flatten()).join(", ")
}

/// Escapes and truncates untrusted text from a definition or a function.
fn shorten(text: &str) -> String {
    let text = printable(text).replace('\t', " ");
    match text.chars().count() {
        ..=MAX_TEXT_CHARS => text,
        _ => format!("{text:.0$}…", MAX_TEXT_CHARS - 1),
    }
}

fn time(microseconds: u64) -> String {
    match microseconds {
        ..1_000 => format!("{microseconds} µs"),
        1_000..1_000_000 => format!("{:.1} ms", microseconds as f64 / 1e3),
        1_000_000..600_000_000 => format!("{:.2} s", microseconds as f64 / 1e6),
        600_000_000..7_200_000_000 => format!("{:.1} min", microseconds as f64 / 60e6),
        _ => format!("{:.1} h", microseconds as f64 / 3600e6),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn span(state: &str, start_us: u64, end_us: u64) -> Span {
        Span {
            state: state.to_owned(),
            kind: "Task".to_owned(),
            depth: 0,
            item: None,
            start_us,
            end_us: Some(end_us),
            attempts: 1,
            interruptions: 0,
            error: None,
        }
    }

    #[test]
    fn a_wide_map_takes_one_row_for_each_state() {
        let item = |index| Span {
            depth: 1,
            item: Some(index),
            error: (index == 7).then(|| "Boom".to_owned()),
            ..span("Each", index, 1000 + 2 * index)
        };
        let mut spans = vec![span("Fan", 0, 3000)];
        spans.extend((0..1000).map(item));
        spans.push(span("Last", 3000, 6000));
        let drawn = draw(&spans, 0);
        let [_, _, each, last] = drawn.lines().collect::<Vec<_>>()[..] else {
            panic!("{drawn}");
        };
        for part in ["  Each ×1000", "1.0 ms to 2.0 ms", "1 failed: Boom"] {
            assert!(each.contains(part), "{drawn}");
        }
        assert!(
            last.ends_with(&("·".repeat(15) + &"█".repeat(17))),
            "{drawn}"
        );
    }

    #[test]
    fn nothing_that_a_guest_says_breaks_the_drawing() {
        let wild = Span {
            depth: u32::MAX,
            attempts: u32::MAX,
            error: Some("\x1b[2J\n".repeat(999)),
            ..span("a\nb\x1b", u64::MAX, 0)
        };
        let open = Span {
            end_us: None,
            ..span("", 0, 0)
        };
        let drawn = draw(&[wild, open], 0);
        assert_eq!(drawn.lines().count(), 3);
        assert!(!drawn.contains('\x1b') && drawn.len() < 1000, "{drawn}");
        assert_eq!(draw(&[], 0).lines().count(), 1);
    }
}
