//! The calls' table and targets.

use super::{Calls, Variant};
use crate::findings::Table;
use crate::stats::{median, paired_ratio};
use crate::target::Target;

impl Calls {
    fn ratio(&self, variant: Variant, base: Variant) -> Option<f64> {
        let (times, base) = (self.micros.get(&variant)?, self.micros.get(&base)?);
        Some(paired_ratio(times, base))
    }

    fn label(&self) -> String {
        let protocol = if self.has_tls { "TLS" } else { "HTTP" };
        format!("{}, {protocol}", self.workload)
    }
}

pub(in crate::rewind) fn table(all: &[Calls]) -> Table {
    let heads = [
        "workload",
        "reuse, µs",
        "connecting afresh",
        "no warm-up",
        "with one",
        "no warm-up, to connecting afresh",
        "a client's first call under reuse, to connecting afresh",
    ];
    let rows = all.iter().map(|it| {
        let reuse = it.micros.get(&Variant::Reuse);
        let reuse = reuse.map(|times| format!("{:.0}", median(times.iter().copied())));
        let ratios = [
            (Variant::Afresh, Variant::Reuse),
            (Variant::Default, Variant::Reuse),
            (Variant::WarmedUp, Variant::Reuse),
            (Variant::Default, Variant::Afresh),
            (Variant::FirstCall, Variant::Afresh),
        ];
        let ratios = ratios.map(|(variant, base)| Some(format!("{:.2}", it.ratio(variant, base)?)));
        let cells = [Some(it.label()), reuse].into_iter().chain(ratios);
        cells.map(|it| it.unwrap_or("-".to_owned())).collect()
    });
    let title = "Calls to AWS: latency as a multiple of reuse's";
    Table::new(title, &heads, rows)
}

/// Judges the calls by their worst workload in each language, and each application separately.
pub(in crate::rewind) fn targets(all: &[Calls]) -> Vec<Target> {
    use Variant::{Afresh, Default, Reuse, WarmedUp};
    let goals = [
        (
            "no warm-up, to reuse that connects afresh",
            Default,
            Afresh,
            1.3,
        ),
        ("no warm-up, over HTTP, to reuse", Default, Reuse, 2.0),
        ("a warm-up, over HTTP, to reuse", WarmedUp, Reuse, 1.3),
    ];
    let mut targets = Vec::new();
    for (what, variant, base, at_most) in goals {
        targets.extend([".py", ".js"].into_iter().filter_map(|language| {
            let calls = all.iter().filter(|it| it.workload.ends_with(language));
            let judged = calls.filter(|it| base == Afresh || !it.has_tls);
            let ratios = judged.filter_map(|it| Some((it.ratio(variant, base)?, it.label())));
            let (worst, label) = ratios.max_by(|a, b| a.0.total_cmp(&b.0))?;
            let measure = format!("One AWS call with {what} ({label})");
            Some(Target::at_most(measure, worst, at_most))
        }));
    }
    targets.extend(all.iter().filter(|it| it.is_application).filter_map(|it| {
        let measure = format!("{}, with no warm-up, to reuse", it.workload);
        Some(Target::at_most(measure, it.ratio(Default, Reuse)?, 2.5))
    }));
    targets
}
