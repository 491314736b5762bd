//! Memory and times as tables, and against their targets.

use anyhow::Result;

use super::Results;
use super::fleet::Reading;
use super::scaling::Scaling;
use crate::findings::{Chart, Findings, Table};
use crate::stats::{mib, paired_ratio};
use crate::target::Target;

type Part = (&'static str, fn(&Reading) -> u64);

const PARTS: &[Part] = &[
    ("processes: PSS", |it| it.usage.processes),
    ("page tables", |it| it.usage.page_tables),
    ("scratch tmpfs", |it| it.usage.scratch),
    ("drives outside it, in full", |it| it.usage.drives),
    ("kernel: the whole host's growth", |it| it.usage.kernel),
    ("ALL MEMORY", |it| it.usage.memory()),
    ("disk", |it| it.usage.disk),
    ("by the daemon: raw diffs", |it| it.snapshot_bytes),
    ("by the daemon: patches", |it| it.stored_bytes),
];

impl Results {
    /// The larger of the two readings with every function.
    fn fullest(&self) -> &Reading {
        std::cmp::max_by_key(&self.all, &self.all_again, |it| it.usage.memory())
    }

    /// The MiB that each function after the first tenth adds to a part.
    fn one_more(&self, read: fn(&Reading) -> u64) -> f64 {
        let added = mib(read(&self.all)) - mib(read(&self.tenth));
        added / f64::from(self.all.functions - self.tenth.functions)
    }

    fn scalings(&self) -> impl Iterator<Item = (&str, &Scaling)> {
        let instances = self.by_instances.iter().map(|it| ("instances", it));
        std::iter::once(("functions", &self.by_functions)).chain(instances)
    }
}

fn judge(results: &Results) -> Vec<Target> {
    let (fullest, mut targets) = (results.fullest(), Vec::new());
    let count = fullest.functions;
    // With fewer functions, the base and the root image dominate, so the target does not apply.
    if count >= 200 {
        let measure = format!("MiB of host memory for each of {count} idle functions, all counted");
        let each = mib(fullest.usage.memory()) / f64::from(count);
        targets.push(Target::at_most(
            measure,
            each,
            if count >= 2000 { 1.5 } else { 3.0 },
        ));
        let each = results.one_more(|it| it.usage.memory());
        targets.push(Target::at_most("MiB for one more, all counted", each, 0.7));
    }
    for (what, [few, many]) in results.scalings() {
        for (work, among_many, among_few) in [
            ("dedup", &many.dedup_ms, &few.dedup_ms),
            ("wake", &many.wake_ms, &few.wake_ms),
        ] {
            let measure = format!("A {work} among {} {what}, to {}", many.among, few.among);
            let ratio = paired_ratio(among_many, among_few);
            targets.push(Target::at_most(
                measure,
                ratio,
                if work == "wake" { 1.2 } else { 1.5 },
            ));
        }
    }
    targets
}

pub(super) fn findings(results: &Results) -> Result<Findings> {
    let mut findings = Findings::on(&results.host);
    let title = "A dedup and a wake, among few and many";
    let mut times = Chart::dots("density-times", title, "ms");
    let mut unsettled = 0;
    for (what, scaling) in results.scalings() {
        for it in scaling {
            let among = format!("{} {what}", it.among);
            times.add(&among, "dedup", it.dedup_ms.iter().copied());
            times.add(&among, "wake", it.wake_ms.iter().copied());
            unsettled += it.unsettled;
        }
    }
    let mut sizes = Chart::lines("density", "Idle functions", "MiB", "functions");
    for reading in [&results.tenth, results.fullest()] {
        let (count, diffs) = (reading.functions, reading.snapshot_bytes);
        sizes.add(count, "all host memory", [mib(reading.usage.memory())]);
        sizes.add(count, "their raw diffs alone", [mib(diffs)]);
    }
    findings.add_charts([sizes, times]);
    findings.add_table(memory(results));
    findings.note_unsettled(unsettled);
    findings.targets = judge(results);
    findings.samples = serde_json::to_value(results)?;
    Ok(findings)
}

fn memory(results: &Results) -> Table {
    let (tenth, all, fullest) = (&results.tenth, &results.all, results.fullest());
    let rows = PARTS.iter().map(|(label, read)| {
        let totals = [tenth, all, &results.all_again].map(|it| format!("{:.1}", mib(read(it))));
        let each = mib(read(fullest)) / f64::from(all.functions);
        let shares = [each, results.one_more(*read)].map(|it| format!("{it:.3}"));
        [&[(*label).to_owned()], &totals[..], &shares[..]].concat()
    });
    let heads = [
        "part",
        &format!("with {}", tenth.functions),
        &format!("with {}", all.functions),
        "after a wake of each",
        "for each",
        "for one more",
    ];
    let title = format!(
        "{} idle functions, each of which answered rightly, with {} idle instances: MiB",
        all.functions, fullest.idle_instances
    );
    Table::new(&title, &heads, rows)
}
