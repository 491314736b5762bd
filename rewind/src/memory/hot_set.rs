//! When to write-protect the pages again.
//!
//! A written page stays writable and is restored by every rewind, since copying it costs far less
//! than a fault. Those pages are the hot set. Nothing shows when one falls out of use, so the set
//! is emptied now and then.

/// The most rewinds that a set lasts. Emptying it costs about as much as a few rewinds.
const MAX_AGE: u32 = 128;
/// A set of up to this many pages is cheap enough to keep for [`MAX_AGE`] rewinds at once.
const SMALL_PAGES: usize = 512;
const SLACK_PAGES: usize = 64;

#[derive(Debug, Default)]
pub(super) struct HotSet {
    /// The pages that the first request wrote after the set was last emptied.
    first_size: usize,
    /// The rewinds since the set was last emptied. At `max_age` it is emptied again.
    age: u32,
    max_age: u32,
}

impl HotSet {
    /// Counts a rewind of `pages`, and says whether the set should be emptied.
    pub fn is_stale(&mut self, pages: usize) -> bool {
        if self.age == 0 {
            // A large set is kept longer each time that it recurs at a similar size.
            self.max_age = if pages <= SMALL_PAGES {
                MAX_AGE
            } else if self.is_outgrown(pages) {
                1
            } else {
                MAX_AGE.min(self.max_age * 4)
            };
            self.first_size = pages;
        }
        self.age += 1;
        self.age >= self.max_age || self.is_outgrown(pages)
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
