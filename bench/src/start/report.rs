//! The times of starts as a table, and against their targets.

use super::{Mode, Results};
use crate::report::{Bound, Target, heading, spread, table, verdicts};
use crate::rig::unsettled_notice;
use crate::stats::{median, paired};

impl Mode {
    pub(super) fn label(self) -> &'static str {
        match self {
            Self::Clone => "an unpooled clone",
            Self::Warm => "a warm instance",
            Self::InstanceWake => "the wake of an instance",
            Self::FunctionWake => "the wake of an idle function",
            Self::Pooled => "a pooled clone",
        }
    }
}

impl Results {
    fn boot_and_init(&self) -> Vec<f64> {
        let boots = self.boots.iter();
        boots.map(|it| it.boot_ms + it.init_ms).collect()
    }
}

/// Every target that the run has samples for.
pub(super) fn judge(results: &Results) -> Vec<Target> {
    let speed_up = |mode: Mode, at_least| {
        let time = median(results.millis.get(&mode)?.iter().copied());
        let measure = format!("Boot and init, to {}", mode.label());
        let ratio = median(results.boot_and_init()) / time;
        Some(Target::new(measure, ratio, Bound::AtLeast(at_least)))
    };
    let to_clone = |mode: Mode, at_most| {
        let clones = results.millis.get(&Mode::Clone)?;
        let ratio = paired(results.millis.get(&mode)?, clones, |a, b| a / b);
        let measure = format!("The time of {}, to {}", mode.label(), Mode::Clone.label());
        Some(Target::new(measure, ratio, Bound::AtMost(at_most)))
    };
    let in_a_crowd = results
        .crowd
        .zip(results.millis.get(&Mode::Clone))
        .map(|(count, alone)| {
            let ratio =
                median(results.crowded_millis.iter().copied()) / median(alone.iter().copied());
            Target::new(
                format!("A clone beside {count} VMs, to one alone"),
                ratio,
                Bound::AtMost(1.25),
            )
        });
    let targets = [
        in_a_crowd,
        speed_up(Mode::Clone, 10.0),
        speed_up(Mode::Pooled, 30.0),
        to_clone(Mode::Pooled, 0.5),
        to_clone(Mode::InstanceWake, 1.5),
    ];
    targets.into_iter().flatten().collect()
}

pub(super) fn render(results: &Results, targets: &[Target]) -> String {
    let row = |label: &str, samples: &[f64]| {
        vec![label.to_owned(), spread(samples), samples.len().to_string()]
    };
    let boot = row("boot and init, with no request", &results.boot_and_init());
    let modes = results.millis.iter();
    let rows = modes.map(|(mode, samples)| row(mode.label(), samples));
    let crowded = results.crowd.map(|count| {
        row(
            &format!("a clone beside {count} VMs"),
            &results.crowded_millis,
        )
    });
    let title = format!(
        "To the first response of a small Python function, with {} isolation",
        results.isolation
    );
    let heads = ["start", "ms: median (least to most)", "samples"];
    [
        heading(&results.host),
        unsettled_notice(results.unsettled),
        table(
            &title,
            &heads,
            std::iter::once(boot).chain(rows).chain(crowded),
        ),
        verdicts(targets, results.host.emulated),
    ]
    .concat()
}
