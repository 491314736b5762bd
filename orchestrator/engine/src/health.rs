//! The health of one deployment's rewinds: counts of taints, and advice for the author.

use std::collections::BTreeMap;

use fcfaas_dedup::PAGE_SIZE;
use fcfaas_model::text::brief;
use serde::{Deserialize, Serialize};

/// Guests choose the text of each cause, so the number of causes needs a bound.
const MAX_CAUSES: usize = 8;
const OTHER_CAUSES: &str = "other causes";
/// How many consecutive rewinds must discard the same work before advice is given.
const HABIT: u32 = 3;
const LARGE_BYTES: u64 = 16 << 20;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Health {
    /// Instances that were replaced because a request could not be undone, by cause.
    pub taints: BTreeMap<String, u64>,
    pub advice: Option<String>,
    #[serde(skip)]
    waste: Option<(Waste, u32)>,
}

/// Work that a rewind threw away, and that a warm-up might have kept.
#[derive(Debug, Clone, PartialEq, Eq)]
enum Waste {
    Imports(String),
    Memory,
}

impl Health {
    pub fn count_taint(&mut self, cause: &str) {
        let has_room = self.taints.len() < MAX_CAUSES || self.taints.contains_key(cause);
        let cause = if has_room { cause } else { OTHER_CAUSES };
        *self.taints.entry(cause.to_owned()).or_default() += 1;
    }

    /// Notes what a rewind discarded. Returns advice only the first time that any is due.
    pub fn note_waste(&mut self, imported: Option<&str>, discarded_pages: u64) -> Option<&str> {
        let discarded = discarded_pages.saturating_mul(PAGE_SIZE as u64);
        let waste = match imported {
            Some(modules) => Some(Waste::Imports(brief(modules))),
            None => (discarded >= LARGE_BYTES).then_some(Waste::Memory),
        };
        let earlier = self
            .waste
            .take()
            .filter(|(earlier, _)| Some(earlier) == waste.as_ref());
        let times = earlier.map_or(1, |(_, times)| times.saturating_add(1));
        self.waste = waste.map(|waste| (waste, times));
        if times < HABIT || self.advice.is_some() {
            return None;
        }
        let advice = match &self.waste.as_ref()?.0 {
            Waste::Imports(modules) => format!(
                "every request imports {modules}, and every rewind discards that; import at \
                 the top of the module, or deploy with a --warmup event that takes the same path"
            ),
            Waste::Memory => format!(
                "every rewind discards about {} MiB that the request allocated; if that is a \
                 model or a cache, build it in init, or deploy with a --warmup event that does",
                discarded >> 20
            ),
        };
        Some(self.advice.insert(advice))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_habit_gets_advice_and_only_once() {
        let mut health = Health::default();
        let imports = [
            Some("a"),
            Some("a"),
            None,
            Some("a"),
            Some("b"),
            Some("b"),
            Some("b"),
            Some("b"),
        ];
        let advised = imports.map(|imported| health.note_waste(imported, 0).is_some());
        assert_eq!(
            advised,
            [false, false, false, false, false, false, true, false]
        );
        assert!(health.advice.unwrap().contains("imports b,"));
    }

    #[test]
    fn large_allocations_get_advice_and_small_ones_do_not() {
        for (pages, expected) in [(100, None), (8192, Some(true))] {
            let mut health = Health::default();
            for _ in 0..HABIT {
                health.note_waste(None, pages);
            }
            assert_eq!(
                health.advice.map(|advice| advice.contains("32 MiB")),
                expected
            );
        }
    }

    #[test]
    fn causes_are_bounded_and_no_taint_goes_uncounted() {
        let mut health = Health::default();
        (0..100).for_each(|number| health.count_taint(&number.to_string()));
        assert_eq!(health.taints.len(), MAX_CAUSES + 1);
        assert_eq!(health.taints.values().sum::<u64>(), 100);
    }
}
