//! The results as tables and charts.

use super::costs::Costs;
use super::live::Live;
use super::outcome::{Kind, Outcome};
use super::simulator::Run;
use super::sweep::{COLD_PERCENT, Sweep};
use crate::findings::{Chart, Findings, Row, Table};

pub(super) fn costs(costs: &Costs) -> Table {
    let figures = costs.small.named().into_iter().zip(costs.large.named());
    let rows = figures.map(|((name, small), (_, large))| {
        let [small, large] = [small, large].map(|it| format!("{it:.2}"));
        vec![name.to_owned(), small, large]
    });
    let disk_ms = costs.disk_ms_per_mib;
    let title = format!("Costs; the disk takes {disk_ms:.2} ms a MiB");
    let heads = ["figure", "small function", "large function"];
    Table::new(&title, &heads, rows)
}

pub(super) fn sweep(sweep: &Sweep, findings: &mut Findings) {
    let rows = |cells: fn(&Run) -> Row| {
        sweep.runs.iter().map(move |run| {
            let name = vec![run.budget_mib.to_string(), run.strategy.name().to_owned()];
            [name, cells(run)].concat()
        })
    };
    let heads = |heads: Row| [vec!["budget, MiB".into(), "strategy".into()], heads].concat();
    let more = vec![
        "boots".to_owned(),
        "mean MiB".to_owned(),
        "of it running".to_owned(),
    ];
    let starts = Table::new(
        "Starts: % of requests",
        &heads([Kind::ALL.map(Kind::name).to_vec(), more].concat()),
        rows(|run| {
            let shares = Kind::ALL.map(|kind| match run.outcome.starts[&kind] {
                0 => String::new(),
                _ => format!("{:.2}", run.outcome.percent(kind)),
            });
            let totals = [
                run.boots.to_string(),
                format!("{:.0}", run.mean_mib),
                format!("{:.0}", run.mean_running_mib),
            ];
            [&shares[..], &totals].concat()
        }),
    );
    let delays = Table::new(
        "Times: ms. Delay is latency without the handler's own time",
        &heads(TIMES.map(str::to_owned).to_vec()),
        rows(|run| times(&run.outcome).map(|it| format!("{it:.1}")).to_vec()),
    );
    findings.tables.extend([starts, delays]);
    let verdict = match sweep.verdict {
        Some(it) => format!(
            "Snapshots without dedup start {COLD_PERCENT}% of requests from disk at {} MiB. Fixed \
             keep-alive boots for as many at {} MiB, and fcfaas matches its p99 delay with {} MiB.",
            it.snapshots_mib, it.fixed_mib, it.matching_mib
        ),
        None => format!(
            "No verdict: it needs the default budgets, and a trace of which fixed keep-alive \
             can start at most {COLD_PERCENT}% cold."
        ),
    };
    findings.note(verdict);
    findings.targets.clone_from(&sweep.targets);

    let chart = |id, title, unit, value: fn(&Run) -> f64| {
        let mut chart = Chart::lines(id, title, unit, "MiB of memory");
        for run in &sweep.runs {
            chart.add(run.budget_mib, run.strategy.name(), [value(run)]);
        }
        chart
    };
    findings.add_charts([
        chart(
            "slow-starts",
            "Requests that found no warm instance",
            "% of requests",
            |it| it.outcome.slow_percent(),
        ),
        chart(
            "tail-latency",
            "p99 latency, without the handler's own time",
            "ms",
            |it| it.outcome.delay_ms.p99,
        ),
    ]);
}

pub(super) fn live(live: &Live) -> Table {
    let (daemon, simulator) = (&live.daemon, &live.simulator);
    let starts = Kind::ALL.iter().map(|kind| {
        let (real, simulated) = (daemon.starts[kind], simulator.starts[kind]);
        let points = simulator.percent(*kind) - daemon.percent(*kind);
        let off = format!("{points:+.1}% of requests");
        vec![kind.name(), real.to_string(), simulated.to_string(), off]
    });
    let times =
        (TIMES.iter().zip(times(daemon)).zip(times(simulator))).map(|((name, real), simulated)| {
            let off = format!("{:+.0}%", 100.0 * (simulated / real - 1.0));
            let [real, simulated] = [real, simulated].map(|it| format!("{it:.1}"));
            vec![format!("{name}, ms"), real, simulated, off]
        });
    let title = format!("Live, within {} MiB", live.budget_mib);
    let heads = ["measure", "daemon", "simulator", "the simulator is off by"];
    Table::new(&title, &heads, starts.chain(times))
}

const TIMES: [&str; 6] = [
    "mean delay",
    "p50 delay",
    "p99 delay",
    "p99.9 delay",
    "p50 latency",
    "p99 latency",
];

fn times(outcome: &Outcome) -> [f64; 6] {
    let (delay, latency) = (outcome.delay_ms, outcome.latency_ms);
    [
        delay.mean,
        delay.p50,
        delay.p99,
        delay.p99_9,
        latency.p50,
        latency.p99,
    ]
}
