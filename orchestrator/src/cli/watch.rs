//! `ps --watch`: load, latency, memory and instances, drawn again each second.

use std::cmp::Reverse;
use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use anyhow::Result;
use console::Term;
use fcfaas_engine::instance_table::{Activity, InstanceInfo, InstanceState};
use fcfaas_engine::meters::Latency;
use fcfaas_model::text::{name_of, printable};
use indicatif::BinaryBytes;

use super::Client;
use super::inspect::{INSTANCE_HEADINGS, INSTANCES, instance_row, qualified};
use super::output::{self, align, size};
use fcfaas_api::wire::{HostInfo, Load};

const PERIOD: Duration = Duration::from_secs(1);
/// Rates and latencies are over this many periods.
const WINDOW: usize = 10;

/// Cumulative latency histograms, by the name shown for each function or workflow.
type Totals = HashMap<String, Latency>;

pub fn run(client: &Client) -> Result<()> {
    let mut history = VecDeque::new();
    let mut screen = look(client, &mut history)?;
    loop {
        draw(screen)?;
        std::thread::sleep(PERIOD);
        // Show an error and keep polling, since the daemon may only be restarting.
        screen =
            look(client, &mut history).unwrap_or_else(|error| vec![vec![format!("{error:#}")]]);
    }
}

/// Polls the daemon, and returns the sections of the screen, each as a list of lines.
fn look(client: &Client, history: &mut VecDeque<(Instant, Totals)>) -> Result<Vec<Vec<String>>> {
    let host: HostInfo = client.get("/fcfaas/v1/host")?;
    let mut instances: Vec<InstanceInfo> = client.get(INSTANCES)?;
    let loads: Vec<Load> = client.get("/fcfaas/v1/load")?;
    let summary = summary(&host, &loads, &instances);
    let functions = functions(&loads, history.front());
    let totals = loads.iter().map(|it| (label(it), it.meters.latency()));
    history.push_back((Instant::now(), totals.collect()));
    history.drain(..history.len().saturating_sub(WINDOW));
    instances.sort_by_key(|it| {
        (
            it.activity == Activity::Ready,
            it.state != InstanceState::Warm,
        )
    });
    let instances = align(INSTANCE_HEADINGS, instances.into_iter().map(instance_row));
    Ok(vec![summary, functions, instances])
}

fn label(load: &Load) -> String {
    qualified(&load.name, &load.tenant, load.version)
        + if load.is_workflow { " (workflow)" } else { "" }
}

fn summary(host: &HostInfo, loads: &[Load], instances: &[InstanceInfo]) -> Vec<String> {
    let states = InstanceState::ALL.map(|state| {
        let in_state = instances.iter().filter(|it| it.state == state);
        let held = BinaryBytes(in_state.clone().map(InstanceInfo::held_bytes).sum());
        format!("{} {} ({held})", in_state.count(), name_of(&state))
    });
    let saved = instances.iter().map(InstanceInfo::saved_bytes);
    let saved = BinaryBytes(saved.chain(loads.iter().map(Load::saved_bytes)).sum());
    let budget = host.memory.map_or_else(String::new, |it| {
        let used = BinaryBytes(it.shared_bytes + it.charged_bytes);
        let whole = BinaryBytes(it.budget_bytes);
        format!("{used} of {whole} held or reserved, ")
    });
    vec![
        format!("Instances on {}: {}", host.backend, states.join(", ")),
        format!("Memory: {budget}{saved} saved by dedup"),
    ]
}

/// The table of functions, busiest first.
fn functions(loads: &[Load], earlier: Option<&(Instant, Totals)>) -> Vec<String> {
    let recent = |load: &Load| match earlier {
        Some((_, totals)) => load
            .meters
            .latency()
            .since(totals.get(&label(load)).unwrap_or(&Latency::default())),
        None => Latency::default(),
    };
    let seconds = earlier.map_or(1.0, |(then, _)| then.elapsed().as_secs_f64());
    let mut rows: Vec<_> = loads.iter().map(|load| (load, recent(load))).collect();
    rows.sort_by_key(|(load, recent)| Reverse((load.running, recent.count())));
    let row = |(load, recent): (&Load, Latency)| {
        let shown = |share| {
            recent
                .quantile(share)
                .map_or("-".to_owned(), |it| format!("{:.1} ms", it / 1000.0))
        };
        [
            label(load),
            format!("{:.1}", recent.count() as f64 / seconds),
            shown(0.5),
            shown(0.99),
            load.running.to_string(),
            load.queued.to_string(),
            load.meters.latency().count().to_string(),
            load.meters.failures.values().sum::<u64>().to_string(),
            size(load.stored_bytes),
        ]
    };
    let headings = [
        "FUNCTION",
        "PER SECOND",
        "P50",
        "P99",
        "RUNNING",
        "QUEUED",
        "ANSWERED",
        "FAILED",
        "SNAPSHOT",
    ];
    align(headings, rows.into_iter().map(row))
}

/// Overwrites the previous screen on a terminal, and otherwise appends to the output.
fn draw(parts: Vec<Vec<String>>) -> Result<()> {
    let terminal = Term::stdout();
    let Some((rows, columns)) = terminal.size_checked() else {
        return output::result(
            Vec::from_iter(parts.iter().map(|it| it.join("\n") + "\n")).join("\n") + "\n",
        );
    };
    let lines = fit(parts, usize::from(rows).saturating_sub(1));
    let width = usize::from(columns).saturating_sub(1);
    let cut = |line: &String| String::from_iter(printable(line).chars().take(width));
    // Move to the top, and erase after each line and below the last. A full clear would flicker.
    let lines: String = lines.iter().map(|line| cut(line) + "\x1b[K\n").collect();
    Ok(terminal.write_str(&format!("\x1b[H{lines}\x1b[J"))?)
}

/// Shortens the longest sections until all fit in `rows`, with a blank line between sections.
fn fit(parts: Vec<Vec<String>>, rows: usize) -> Vec<String> {
    let height = |most: usize| parts.iter().map(|it| it.len().min(most) + 1).sum::<usize>() - 1;
    let most = (1..=rows).rfind(|&most| height(most) <= rows).unwrap_or(1);
    let shorten = |mut lines: Vec<String>| {
        if lines.len() > most {
            let hidden = lines.drain(most - 1..).count();
            lines.push(format!("… and {hidden} more"));
        }
        lines
    };
    Vec::from_iter(parts.into_iter().map(shorten)).join(&String::new())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_tables_share_the_screen_and_say_what_is_hidden() {
        let lines = fit([2, 3, 100].map(|it| vec!["line".to_owned(); it]).into(), 20);
        assert_eq!((lines.len(), lines[19].as_str()), (20, "… and 88 more"));
        assert_eq!(lines.iter().filter(|it| *it == "line").count(), 17);
    }
}
