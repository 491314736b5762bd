//! The encoder, whose input a guest chooses.

use fastrand::Rng;
use fcfaas_dedup::{Catalog, Cataloged, Image, Parent, Registry};

use crate::sample::{heap, over_zeros, pages_of};
use crate::stored::{put, take};

/// Long enough for short inputs to fill pages, and for blocks to be shared.
const MEMORY_BYTES: usize = 32 * 1024;

/// Encodes and decodes two images over one parent. `input` holds a repeating pattern for each of
/// the three.
pub fn check(mut input: &[u8]) -> bool {
    let [snapshot, memories @ ..] = [(); 3].map(|()| {
        let pattern = take(&mut input);
        pages_of(&pattern.repeat(MEMORY_BYTES.div_ceil(pattern.len().max(1))))
    });
    let parent = &Cataloged {
        parent: &over_zeros(&snapshot),
        catalog: &Catalog::new(snapshot.iter()),
    };
    let registry = Registry::default();
    let images = memories
        .each_ref()
        .map(|it| Image::encode(it, parent, Some(&registry)));
    for (image, mut pages) in images.into_iter().zip(memories) {
        pages.retain(|index, page| page != parent.page(index));
        assert_eq!(image.decode(parent), Ok(pages));
    }
    true
}

/// Memories that are shifted copies of each other.
pub fn seeds() -> Vec<Vec<u8>> {
    let rng = &mut Rng::with_seed(0);
    let (old, new) = (heap(rng), heap(rng));
    let mut seed = Vec::new();
    for pattern in [&old[64..], &new[8..], &[&new[3..], &old].concat()] {
        put(&mut seed, pattern);
    }
    vec![seed]
}
