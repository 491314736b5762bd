//! Ranking known pages by their overlap with the one being encoded.

use std::cmp::Reverse;

use crate::PageIndex;
use crate::bases::BaseRef;
use crate::fingerprint::Feature;

/// A page that the one being encoded might be copied from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Known {
    Parent(PageIndex),
    Base(BaseRef),
}

impl Known {
    pub fn neighbour(self, step: i32) -> Option<Self> {
        Some(match self {
            Self::Parent(index) => Self::Parent(PageIndex(index.0.checked_add_signed(step)?)),
            Self::Base(page) => Self::Base(page.neighbour(step)?),
        })
    }
}

/// A known page, with the shift in bytes that aligns it with the page being encoded.
#[derive(Clone, Copy)]
pub(crate) struct Candidate {
    pub page: Known,
    pub shift: i16,
    shared_features: u8,
}

#[derive(Default)]
pub(crate) struct Candidates(Vec<Candidate>);

impl Candidates {
    /// Notes that `page` has `feature` too, at `offset`.
    pub fn add(&mut self, feature: Feature, page: Known, offset: u16) {
        let shift = offset.cast_signed() - feature.offset.cast_signed();
        let same = |other: &&mut Candidate| (other.page, other.shift) == (page, shift);
        match self.0.iter_mut().find(same) {
            Some(candidate) => candidate.shared_features += 1,
            None => self.0.push(Candidate {
                page,
                shift,
                shared_features: 1,
            }),
        }
    }

    pub fn retain(&mut self, keep: impl FnMut(&Candidate) -> bool) {
        self.0.retain(keep);
    }

    /// Sorts the candidates, with the most shared features first.
    pub fn ranked(&mut self) -> &[Candidate] {
        (self.0).sort_by_key(|it| (Reverse(it.shared_features), it.shift != 0));
        &self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn features_count_together_only_if_they_agree_on_the_shift() {
        let mut candidates = Candidates::default();
        let sightings = [(1, 8), (1, 16), (1, 24), (2, 0), (3, 40), (3, 40)];
        for (offset, (page, shift)) in (0..).step_by(100).zip(sightings) {
            let page = Known::Parent(PageIndex(page));
            candidates.add(Feature { key: 0, offset }, page, offset + shift);
        }
        let shifts: Vec<_> = candidates.ranked().iter().map(|it| it.shift).collect();
        assert_eq!(shifts, [40, 0, 8, 16, 24]);
    }
}
