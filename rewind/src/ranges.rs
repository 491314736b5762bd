//! Sets of addresses in the traced process.

use std::ops::Range;

use crate::PAGE;

/// Addresses in the traced process. They are never dereferenced here.
pub(crate) type Span = Range<usize>;

/// A set of addresses, as sorted spans that neither overlap nor touch.
#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub(crate) struct Ranges(Vec<Span>);

impl Ranges {
    pub fn insert(&mut self, span: Span) {
        if span.is_empty() {
            return;
        }
        if self.0.last().is_none_or(|last| last.end < span.start) {
            return self.0.push(span);
        }
        let first = self.0.partition_point(|old| old.end < span.start);
        let after = self.0.partition_point(|old| old.start <= span.end);
        let absorbed = self.0[first..after].iter();
        let merged = absorbed.fold(span, |a, b| a.start.min(b.start)..a.end.max(b.end));
        self.0.splice(first..after, [merged]);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = Span> + '_ {
        self.0.iter().cloned()
    }

    /// The address of each page, in a set of whole pages.
    pub fn pages(&self) -> impl Iterator<Item = usize> + '_ {
        self.iter().flat_map(|span| span.step_by(PAGE))
    }

    pub fn page_count(&self) -> usize {
        self.iter().map(|span| span.len() / PAGE).sum()
    }

    pub fn contains(&self, address: usize) -> bool {
        self.overlaps(address..address.saturating_add(1))
    }

    pub fn overlaps(&self, span: Span) -> bool {
        self.within(span).next().is_some()
    }

    /// The parts of the set that lie in `window`.
    pub fn within(&self, window: Span) -> impl Iterator<Item = Span> + '_ {
        let first = self.0.partition_point(|span| span.end <= window.start);
        let clipped = self.0[first..].iter();
        let clipped = clipped.map(move |s| s.start.max(window.start)..s.end.min(window.end));
        clipped.take_while(|span| !span.is_empty())
    }

    pub fn intersection(&self, other: &Self) -> Self {
        self.iter().flat_map(|span| other.within(span)).collect()
    }

    pub fn difference(&self, other: &Self) -> Self {
        let mut rest = Self::default();
        for span in self.iter() {
            let mut start = span.start;
            for hole in other.within(span.clone()) {
                rest.insert(start..hole.start);
                start = hole.end;
            }
            rest.insert(start..span.end);
        }
        rest
    }
}

impl Extend<Span> for Ranges {
    fn extend<I: IntoIterator<Item = Span>>(&mut self, spans: I) {
        spans.into_iter().for_each(|span| self.insert(span));
    }
}

impl FromIterator<Span> for Ranges {
    fn from_iter<I: IntoIterator<Item = Span>>(spans: I) -> Self {
        let mut ranges = Self::default();
        ranges.extend(spans);
        ranges
    }
}

/// `span` in pieces of at most `limit` bytes.
pub(crate) fn pieces(span: Span, limit: usize) -> impl Iterator<Item = Span> {
    let end = span.end;
    span.step_by(limit)
        .map(move |start| start..end.min(start + limit))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn spans() -> impl Strategy<Value = Vec<Span>> {
        let span = (0usize..60, 0usize..9).prop_map(|(start, length)| start..start + length);
        prop::collection::vec(span, 0..10)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn ranges_behave_as_sets_of_addresses(a in spans(), b in spans()) {
            let (left, right): (Ranges, Ranges) = (a.iter().cloned().collect(), b.iter().cloned().collect());
            let (both, only_left) = (left.intersection(&right), left.difference(&right));
            for address in 0..70 {
                let [in_a, in_b] = [&a, &b].map(|spans| spans.iter().any(|s| s.contains(&address)));
                prop_assert_eq!(left.contains(address), in_a);
                prop_assert_eq!(both.contains(address), in_a && in_b);
                prop_assert_eq!(only_left.contains(address), in_a && !in_b);
            }
            for set in [left, both, only_left] {
                prop_assert!(set.0.windows(2).all(|pair| pair[0].end < pair[1].start));
            }
        }
    }
}
