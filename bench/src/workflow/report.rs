//! The workflow benchmark's charts and targets.

use super::durable::{AT_ONCE, Waiting};
use super::hops::{Chain, Hop, Hops};
use super::{MAP_ITEMS, Results};
use crate::findings::{Chart, Findings, Table};
use crate::stats::{median, mib};
use crate::target::Target;

type Part = fn(&Hop) -> f64;
const WHOLE: Part = |hop| hop.whole_ms;
const BETWEEN: Part = |hop| hop.between_ms;

impl Hops {
    fn label(&self) -> String {
        match self.chain {
            Chain::Two => "two no-ops in turn".to_owned(),
            Chain::Six => format!("six functions, {} KB", self.bytes / 1000),
        }
    }

    fn ratio(&self, part: Part) -> f64 {
        median(self.in_one_vm.iter().map(part)) / median(self.from_the_host.iter().map(part))
    }
}

fn judge(results: &Results) -> Vec<Target> {
    let is_native = !results.host.has_vms();
    let of_hops = |hops: &Hops| match (hops.chain, is_native) {
        (Chain::Two, true) => {
            let measure = "A hop between two no-ops, to a direct warm invoke";
            Some(Target::at_most(measure, hops.ratio(WHOLE), 1.0))
        }
        (Chain::Six, false) => {
            let measure = format!("Time between {}, to a VM for each", hops.label());
            Some(Target::at_most(measure, hops.ratio(BETWEEN), 1.0 / 3.0))
        }
        _ => None,
    };
    let slowest = results.map_seconds.iter().copied().reduce(f64::max);
    let of_map = slowest.filter(|_| is_native).map(|seconds| {
        let measure = format!("The slowest Map over {MAP_ITEMS} items, to one item's sleep");
        Target::at_most(measure, seconds, 3.0)
    });
    Vec::from_iter(results.hops.iter().filter_map(of_hops).chain(of_map))
}

pub(super) fn findings(results: &Results) -> Findings {
    let compare = |id, title, part: Part| {
        let mut chart = Chart::dots(id, title, "µs");
        for hops in &results.hops {
            for (label, all) in [
                ("in one VM", &hops.in_one_vm),
                ("a VM for each", &hops.from_the_host),
            ] {
                chart.add(hops.label(), label, all.iter().map(|it| part(it) * 1e3));
            }
        }
        chart
    };
    let title = format!("A Map over {MAP_ITEMS} items that each sleep 1 s");
    let mut map = Chart::dots("map", title, "s");
    let mut seconds = results.map_seconds.iter().copied();
    map.add("", "the first execution", seconds.next());
    map.add("", "later ones", seconds);
    let title = "From a response to the next event";
    let between = compare("between-functions", title, BETWEEN);
    let title = "A whole hop, with the function's own duration";
    let mut findings = Findings::on(&results.host);
    findings.add_charts([between, compare("hops", title, WHOLE), map]);
    findings.targets = judge(results);
    add_durable(results, &mut findings);
    findings
}

fn add_durable(results: &Results, findings: &mut Findings) {
    let hops = &results.durable_hops;
    let mut chart = Chart::dots("durable-hops", "A hop between two no-ops, by type", "µs");
    let series = [
        ("Express", &hops.express),
        ("Standard", &hops.standard),
        ("an append and its fsync", &hops.fsync),
    ];
    let [express, standard, fsync] = series.map(|(label, samples)| {
        chart.add("", label, samples.iter().map(|it| it * 1e3));
        median(samples.iter().copied())
    });
    let mut restarts = Chart::dots("restarts", "A restart, by the executions that wait", "ms");
    for waiting in &results.waiting {
        restarts.add(
            "",
            &waiting.count.to_string(),
            waiting.restart_ms.iter().copied(),
        );
    }
    findings.add_charts([chart, restarts]);
    let row = |it: &Waiting| {
        let sizes = it.bytes.map(|bytes| format!("{:.1}", mib(bytes)));
        [it.count.to_string()].into_iter().chain(sizes).collect()
    };
    let heads = ["Waiting executions", "Once started", "After a restart"];
    findings.add_table(Table::new(
        "The daemon's memory, in MiB",
        &heads,
        results.waiting.iter().map(row),
    ));

    let measure = "What a Standard hop adds to an Express hop, to an fsync";
    findings
        .targets
        .push(Target::at_most(measure, (standard - express) / fsync, 1.5));
    if let Some(sharing) = &results.sharing {
        let measure = format!("Syncs to writes of journals, with {AT_ONCE} executions at once");
        findings.targets.push(Target::at_most(
            measure,
            sharing.syncs / sharing.writes,
            0.5,
        ));
    }
    if let [few, tenth, all] = &results.waiting[..] {
        let grown = |when: usize| all.bytes[when].saturating_sub(few.bytes[when]);
        let each = grown(0).max(grown(1)) as f64 / (all.count - few.count) as f64;
        let restart = |it: &Waiting| median(it.restart_ms.iter().copied());
        let measure = format!(
            "A restart with {} waiting executions, to one with {}",
            all.count, tenth.count
        );
        findings.targets.extend([
            Target::at_most(
                "The memory of a waiting execution, to 1 KiB",
                each / 1024.0,
                1.0,
            ),
            Target::at_most(measure, restart(all) / restart(tenth), 10.0),
        ]);
    }
}
