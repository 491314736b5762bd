//! Memory and times as tables, and against their targets.

use super::Results;
use super::fleet::Census;
use super::scaling::Scaling;
use crate::report::{Bound, Target, heading, spread, table, verdicts};
use crate::rig::unsettled_notice;
use crate::stats::paired;

type Part = (&'static str, fn(&Census) -> u64);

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
    fn fullest(&self) -> &Census {
        std::cmp::max_by_key(&self.all, &self.all_again, |it| it.usage.memory())
    }

    fn scalings(&self) -> impl Iterator<Item = (&str, &Scaling)> {
        let instances = self.by_instances.iter().map(|it| ("instances", it));
        std::iter::once(("functions", &self.by_functions)).chain(instances)
    }
}

pub(super) fn judge(results: &Results) -> Vec<Target> {
    let Census {
        functions, usage, ..
    } = results.fullest();
    let mut targets = vec![Target::new(
        format!("MiB of host memory for each of {functions} idle functions, all counted"),
        mib(usage.memory()) / f64::from(*functions),
        Bound::AtMost(3.0),
    )];
    for (what, [few, many]) in results.scalings() {
        for (work, among_many, among_few) in [
            ("dedup", &many.dedup_ms, &few.dedup_ms),
            ("wake", &many.wake_ms, &few.wake_ms),
        ] {
            let measure = format!("A {work} among {} {what}, to {}", many.among, few.among);
            let ratio = paired(among_many, among_few, |a, b| a / b);
            targets.push(Target::new(measure, ratio, Bound::AtMost(1.5)));
        }
    }
    targets
}

pub(super) fn render(results: &Results, targets: &[Target]) -> String {
    let times = results
        .scalings()
        .flat_map(|(what, scaling)| scaling.iter().map(move |times| (what, times)));
    let times: Vec<_> = times.collect();
    let rows = times.iter().map(|(what, it)| {
        let among = format!("{} {what}", it.among);
        vec![among, spread(&it.dedup_ms), spread(&it.wake_ms)]
    });
    let heads = ["among", "dedup", "wake to first response"];
    [
        heading(&results.host),
        unsettled_notice(times.iter().map(|(_, it)| it.unsettled).sum()),
        memory(results),
        table("Times in ms: median (least to most)", &heads, rows),
        verdicts(targets, results.host.emulated),
    ]
    .concat()
}

fn memory(results: &Results) -> String {
    let (tenth, all, fullest) = (&results.tenth, &results.all, results.fullest());
    let rows = PARTS.iter().map(|(label, read)| {
        let totals = [tenth, all, &results.all_again].map(|it| format!("{:.1}", mib(read(it))));
        let each = mib(read(fullest)) / f64::from(all.functions);
        let added = mib(read(all)) - mib(read(tenth));
        let marginal = added / f64::from(all.functions - tenth.functions);
        let shares = [each, marginal].map(|it| format!("{it:.3}"));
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
    table(&title, &heads, rows)
}

fn mib(bytes: u64) -> f64 {
    bytes as f64 / f64::from(1 << 20)
}
