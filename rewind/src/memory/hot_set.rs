//! When to write-protect the pages again.
//!
//! A written page stays writable and is restored by every rewind, since copying it
//! costs far less than a fault. The price is that nothing tells when a page falls
//! out of use, so now and then the set starts afresh.

/// Starting afresh costs about as much as a few rewinds.
const MAX_AGE: u32 = 128;
/// A set up to this size is cheap enough to keep on trust.
const SMALL_PAGES: usize = 512;
const SLACK_PAGES: usize = 64;

#[derive(Debug, Default)]
pub(super) struct HotSet {
    /// What one request wrote on its own, right after the set was last emptied.
    first_size: usize,
    /// Rewinds since then, and how many it may last.
    age: u32,
    lease: u32,
}

impl HotSet {
    /// Counts a rewind of `pages`, and says whether the set should be emptied.
    pub fn is_stale(&mut self, pages: usize) -> bool {
        if self.age == 0 {
            // A large set earns its lease by turning up again and again.
            self.lease = if pages <= SMALL_PAGES {
                MAX_AGE
            } else if self.is_outgrown(pages) {
                1
            } else {
                MAX_AGE.min(self.lease * 4)
            };
            self.first_size = pages;
        }
        self.age += 1;
        self.age >= self.lease || self.is_outgrown(pages)
    }

    /// Notes that the pages were write-protected.
    pub fn empty(&mut self) {
        self.age = 0;
    }

    fn is_outgrown(&self, pages: usize) -> bool {
        pages > 2 * self.first_size + SLACK_PAGES
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The number of rewinds of `pages` until the set is emptied.
    fn lifetime(set: &mut HotSet, pages: usize) -> u32 {
        let rewinds = (1..).find(|_| set.is_stale(pages)).unwrap();
        set.empty();
        rewinds
    }

    #[test]
    fn a_small_steady_set_lasts_until_it_is_old() {
        assert_eq!(lifetime(&mut HotSet::default(), 100), MAX_AGE);
    }

    #[test]
    fn a_large_set_is_kept_longer_each_time_it_recurs() {
        let mut set = HotSet::default();
        let lifetimes = [5000; 6].map(|pages| lifetime(&mut set, pages));
        assert_eq!(lifetimes, [1, 4, 16, 64, MAX_AGE, MAX_AGE]);
    }

    #[test]
    fn one_unusual_request_does_not_burden_those_after_it() {
        let mut set = HotSet::default();
        assert!(!set.is_stale(100));
        assert!(set.is_stale(1000));
    }
}
