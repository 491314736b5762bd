//! A lossy map from fingerprint keys to the places where they were seen.
//!
//! Guests choose the keys. So a key is looked for in one bucket only, and a
//! full bucket forgets an entry: colliding keys cost matches, never time.

use crate::fingerprint::Feature;

/// As many entries as fit in a cache line.
const WAYS: usize = 6;
/// The mean entries for each bucket at which the table grows; few buckets overflow below it.
const FULL_LOAD: usize = 4;

const _: () = assert!(size_of::<Bucket>() == 64);

/// A byte position in a page. The table's owner decides how pages are numbered.
#[derive(Clone, Copy)]
pub(crate) struct Place {
    pub page: u32,
    pub offset: u16,
}

#[derive(Clone, Default)]
#[repr(align(64))]
struct Bucket {
    keys: [u32; WAYS],
    pages: [u32; WAYS],
    offsets: [u16; WAYS],
    len: u8,
}

impl Bucket {
    fn way_of(&self, key: u32) -> Option<usize> {
        let keys = &self.keys[..usize::from(self.len)];
        keys.iter().position(|&held| held == key)
    }

    fn place(&self, way: usize) -> Place {
        Place {
            page: self.pages[way],
            offset: self.offsets[way],
        }
    }
}

#[derive(Default)]
pub(crate) struct Table {
    buckets: Vec<Bucket>,
    len: usize,
}

impl Table {
    pub fn get(&self, key: u32) -> Option<Place> {
        let bucket = self.buckets.get(self.bucket_of(key))?;
        bucket.way_of(key).map(|way| bucket.place(way))
    }

    /// Records that `page` has `feature`, in place of any earlier page that had it.
    pub fn insert(&mut self, feature: Feature, page: u32) {
        if self.len >= self.buckets.len() * FULL_LOAD {
            self.rebuild(2 * self.buckets.len() + 1, Some);
        }
        let offset = feature.offset;
        self.put(feature.key, Place { page, offset });
    }

    /// Renumbers the pages, and forgets those that get no number.
    pub fn renumber(&mut self, number: impl Fn(u32) -> Option<u32>) {
        let kept = self.entries().filter_map(|(_, place)| number(place.page));
        self.rebuild(kept.count().div_ceil(FULL_LOAD - 1), number);
    }

    pub fn heap_bytes(&self) -> usize {
        self.buckets.capacity() * size_of::<Bucket>()
    }

    fn bucket_of(&self, key: u32) -> usize {
        (key as usize * self.buckets.len()) >> u32::BITS
    }

    fn entries(&self) -> impl Iterator<Item = (u32, Place)> {
        self.buckets.iter().flat_map(|bucket| {
            (0..usize::from(bucket.len)).map(|way| (bucket.keys[way], bucket.place(way)))
        })
    }

    fn rebuild(&mut self, buckets: usize, number: impl Fn(u32) -> Option<u32>) {
        let buckets = vec![Bucket::default(); buckets];
        let old = std::mem::replace(self, Self { buckets, len: 0 });
        for (key, place) in old.entries() {
            if let Some(page) = number(place.page) {
                self.put(key, Place { page, ..place });
            }
        }
    }

    fn put(&mut self, key: u32, place: Place) {
        let position = self.bucket_of(key);
        let bucket = &mut self.buckets[position];
        let way = match bucket.way_of(key) {
            Some(way) => way,
            None if usize::from(bucket.len) == WAYS => key as usize % WAYS,
            None => {
                self.len += 1;
                bucket.len += 1;
                usize::from(bucket.len) - 1
            }
        };
        bucket.keys[way] = key;
        bucket.pages[way] = place.page;
        bucket.offsets[way] = place.offset;
    }
}
