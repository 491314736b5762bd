//! A small image with every kind of recipe and of block, for targets to alter.

use std::sync::LazyLock;

use fastrand::Rng;
use fcfaas_dedup::{Error, Image, Overlay, PAGE_SIZE, PageIndex, Pages, Registry, Zeros};

use crate::stored::Stored;

pub(crate) struct Sample {
    parent: Pages,
    pages: Pages,
    pub stored: Stored,
}

pub(crate) static SAMPLE: LazyLock<Sample> = LazyLock::new(|| {
    let rng = &mut Rng::with_seed(0);
    let (old, new) = (heap(rng), heap(rng));
    let mut text = [0; PAGE_SIZE];
    text.fill_with(|| rng.u8(b'a'..=b'z'));
    let mut touched = old.clone();
    for _ in 0..20 {
        touched[rng.usize(..PAGE_SIZE)] = rng.u8(..);
    }
    let zeros = [0; PAGE_SIZE];
    let shifted = [&text[99..], &old[..99]].concat();
    let parent = pages_of(&old.repeat(2));
    let pages = pages_of(&[&touched[..], &zeros, &text, &new, &new, &shifted].concat());
    let stored = Stored::of(&Image::encode(&pages, &over_zeros(&parent), None));
    Sample {
        parent,
        pages,
        stored,
    }
});

impl Sample {
    pub fn decode(&self, image: &Image) -> Result<Pages, Error> {
        image.decode(&over_zeros(&self.parent))
    }

    /// Whether `altered` decodes. It has the sample's checksum, so must give the sample's pages.
    pub fn accepts(&self, altered: &Stored) -> bool {
        let registry = Registry::default();
        let image = Image::from_parts(&altered.manifest(), &altered.blocks, Some(&registry));
        let decoded = image.and_then(|image| self.decode(&image));
        decoded
            .inspect(|pages| assert_eq!(*pages, self.pages))
            .is_ok()
    }
}

/// `bytes` as the first pages of a memory, the last being filled up with zeros.
pub(crate) fn pages_of(bytes: &[u8]) -> Pages {
    let indexes = (0..).map(PageIndex).take(bytes.len().div_ceil(PAGE_SIZE));
    let mut pages = Pages::with_indexes(indexes.collect());
    for (_, run) in pages.runs_mut() {
        run[..bytes.len()].copy_from_slice(bytes);
    }
    pages
}

pub(crate) fn over_zeros(pages: &Pages) -> Overlay<'_> {
    Overlay {
        pages,
        below: &Zeros,
    }
}

/// A page of counts and pointers.
pub(crate) fn heap(rng: &mut Rng) -> Vec<u8> {
    let word = |_| [0, 0x7f12_3456_0000][rng.usize(..2)] + (rng.u64(..1 << 20) >> rng.u8(..20));
    (0..PAGE_SIZE / 8)
        .map(word)
        .flat_map(u64::to_le_bytes)
        .collect()
}
