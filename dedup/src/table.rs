//! A lossy map from fingerprint keys to the places where they were seen.
//!
//! Guests choose the keys. So a key is looked for in a few buckets only, and if those are full an
//! entry is evicted. Colliding keys can then lose matches, but cannot slow the table down.

use crate::fingerprint::Feature;

/// The entries per bucket. Their keys fill one cache line, which is all that most misses read.
const WAYS: usize = 16;
/// The most buckets searched for one key. A full bucket overflows into the next.
const REACH: usize = 4;
/// The table grows when it holds this many entries per bucket on average.
const FULL_LOAD: usize = 12;
/// An entry has 30 bits of key, 22 of page and 12 of offset. Higher page numbers are not stored.
const PAGE_LIMIT: u32 = 1 << 22;
const KEY_MASK: u32 = !0b11;

/// A byte position in a page. The table's owner decides how pages are numbered.
#[derive(Clone, Copy)]
pub(crate) struct Place {
    pub page: u32,
    pub offset: u16,
}

#[derive(Clone, Default)]
#[repr(C, align(64))]
struct Bucket {
    /// The upper halves of entries; zero for a free way.
    heads: [u32; WAYS],
    tails: [u32; WAYS],
}

impl Bucket {
    fn way_of(&self, key: u32) -> Option<usize> {
        // Comparing into one byte per way compiles to a few vector instructions.
        let found = self.heads.map(|head| u8::from(head & KEY_MASK == key));
        let found = u128::from_le_bytes(found);
        (found != 0).then(|| found.trailing_zeros() as usize / 8)
    }

    fn place(&self, way: usize) -> Place {
        Place {
            page: (self.heads[way] & !KEY_MASK) << 20 | self.tails[way] >> 12,
            offset: (self.tails[way] & 0xfff) as u16,
        }
    }

    fn set(&mut self, way: usize, key: u32, place: Place) {
        self.heads[way] = key | place.page >> 20;
        self.tails[way] = place.page << 12 | u32::from(place.offset);
    }
}

/// The part of a key that is kept, which is never zero.
fn shortened(key: u32) -> u32 {
    (key & KEY_MASK).max(!KEY_MASK + 1)
}

#[derive(Default)]
pub(crate) struct Table {
    buckets: Vec<Bucket>,
    len: usize,
}

impl Table {
    pub fn with_capacity(entries: usize) -> Self {
        Self {
            buckets: vec![Bucket::default(); entries.div_ceil(FULL_LOAD)],
            len: 0,
        }
    }

    pub fn get(&self, key: u32) -> Option<Place> {
        let key = shortened(key);
        let (position, way) = self.search(key, key)?;
        Some(self.buckets[position].place(way))
    }

    /// Records that `page` has `feature`, in place of any earlier page that had it.
    pub fn insert(&mut self, feature: Feature, page: u32) {
        if page >= PAGE_LIMIT {
            return;
        }
        if self.len >= self.buckets.len() * FULL_LOAD {
            self.rebuild(self.len + 1, Some);
        }
        let offset = feature.offset;
        self.put(shortened(feature.key), Place { page, offset });
    }

    /// Renumbers the pages, and forgets those that get no number.
    pub fn renumber(&mut self, number: impl Fn(u32) -> Option<u32>) {
        let kept = self.entries().filter_map(|(_, place)| number(place.page));
        self.rebuild(kept.count(), number);
    }

    pub fn heap_bytes(&self) -> usize {
        self.buckets.capacity() * size_of::<Bucket>()
    }

    fn bucket_of(&self, key: u32) -> usize {
        (key as usize * self.buckets.len()) >> u32::BITS
    }

    fn entries(&self) -> impl Iterator<Item = (u32, Place)> {
        self.buckets.iter().flat_map(|bucket| {
            let used = bucket.heads.iter().take_while(|&&head| head != 0);
            used.enumerate()
                .map(|(way, head)| (head & KEY_MASK, bucket.place(way)))
        })
    }

    /// Rebuilds the table with only a quarter more room than `entries`, as a registry's table is
    /// long-lived.
    fn rebuild(&mut self, entries: usize, number: impl Fn(u32) -> Option<u32>) {
        let old = std::mem::replace(self, Self::with_capacity(entries + entries / 4));
        for (key, place) in old.entries() {
            if let Some(page) = number(place.page) {
                self.put(key, Place { page, ..place });
            }
        }
    }

    fn put(&mut self, key: u32, place: Place) {
        let free = || self.search(key, 0);
        let present = self.search(key, key);
        let added = present.is_none().then(free).flatten();
        self.len += usize::from(added.is_some());
        let victim = (self.bucket_of(key), (key >> 2) as usize % WAYS);
        let (position, way) = present.or(added).unwrap_or(victim);
        self.buckets[position].set(way, key, place);
    }

    /// Finds the first way whose key is `head`, among the buckets in which `key` may be stored.
    fn search(&self, key: u32, head: u32) -> Option<(usize, usize)> {
        let mut position = self.bucket_of(key);
        for _ in 0..REACH {
            let bucket = self.buckets.get(position)?;
            if let Some(way) = bucket.way_of(head) {
                return Some((position, way));
            }
            if bucket.heads[WAYS - 1] == 0 {
                break;
            }
            position = (position + 1) % self.buckets.len();
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filled(keys: &[u32]) -> Table {
        let mut table = Table::default();
        for (page, &key) in (0..).zip(keys) {
            table.insert(Feature { key, offset: 0 }, page);
        }
        table
    }

    /// The oldest entries have been through every rebuild, and a registry needs them most.
    #[test]
    fn the_oldest_entries_survive_growth() {
        let mut rng = fastrand::Rng::with_seed(0);
        let keys: Vec<_> = (0..100_000).map(|_| rng.u32(..)).collect();
        let table = filled(&keys);
        let is_kept =
            |&(page, &key): &(u32, &u32)| table.get(key).is_some_and(|it| it.page == page);
        let kept = (0..1000).zip(&keys).filter(is_kept).count();
        assert!(kept > 980, "{kept}");
    }

    #[test]
    fn colliding_keys_do_not_grow_the_table() {
        let keys: Vec<_> = (1..100_000).map(|number| number << 2).collect();
        assert!(filled(&keys).heap_bytes() <= 4 * REACH * size_of::<Bucket>());
    }
}
