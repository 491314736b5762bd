//! The workflow benchmark's tables and targets.

use super::hops::{Chain, Hop, Hops};
use super::{MAP_ITEMS, Results};
use crate::report::{Bound, Target, heading, spread, table, verdicts};
use crate::stats::median;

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

pub(super) fn judge(results: &Results) -> Vec<Target> {
    let is_native = results.host.backend == "process";
    let of_hops = |hops: &Hops| match (hops.chain, is_native) {
        (Chain::Two, true) => Some(Target::new(
            "A hop between two no-ops, to a direct warm invoke",
            hops.ratio(WHOLE),
            Bound::AtMost(1.0),
        )),
        (Chain::Six, false) => Some(Target::new(
            format!("Time between {}, to a VM for each", hops.label()),
            hops.ratio(BETWEEN),
            Bound::AtMost(1.0 / 3.0),
        )),
        _ => None,
    };
    let slowest = results.map_seconds.iter().copied().reduce(f64::max);
    let of_map = slowest.filter(|_| is_native).map(|seconds| {
        let measure = format!("The slowest Map over {MAP_ITEMS} items, to one item's sleep");
        Target::new(measure, seconds, Bound::AtMost(3.0))
    });
    results
        .hops
        .iter()
        .filter_map(of_hops)
        .chain(of_map)
        .collect()
}

pub(super) fn render(results: &Results, targets: &[Target]) -> String {
    let compare = |title, part: Part| {
        let micros = |all: &[Hop]| spread(&Vec::from_iter(all.iter().map(|it| part(it) * 1000.0)));
        let row = |it: &Hops| {
            let ratio = format!("{:.2}", it.ratio(part));
            vec![
                it.label(),
                micros(&it.in_one_vm),
                micros(&it.from_the_host),
                ratio,
            ]
        };
        let heads = ["chain", "in one VM", "a VM for each", "ratio"];
        table(title, &heads, results.hops.iter().map(row))
    };
    let mut text = [
        heading(&results.host),
        compare(
            "From a response to the next event, in µs: median (least to most)",
            BETWEEN,
        ),
        compare(
            "A whole hop, with the function's own duration, in µs",
            WHOLE,
        ),
    ]
    .concat();
    if let [first, later @ ..] = &results.map_seconds[..] {
        let rows = [
            ("the first", *first),
            ("later ones", median(later.iter().copied())),
        ];
        let rows = rows.map(|(label, seconds)| vec![label.to_owned(), format!("{seconds:.2}")]);
        let title = format!("A Map over {MAP_ITEMS} items that each sleep 1 s");
        text += &table(&title, &["execution", "seconds"], rows.into_iter());
    }
    text + &verdicts(targets, results.host.emulated)
}
