//! Base pages that fit their many dependants badly are replaced by new ones.

use std::sync::Arc;

use fastrand::Rng;
use fcfaas_dedup::{Image, PAGE_SIZE, Registry, Zeros};

use crate::memory::{for_seeds, noise, pages_at};

const PAGES: usize = 32;
const DEPENDANTS: usize = 150;

/// Random memory, and a copy with three eighths of each page replaced.
fn original_and_drifted(rng: &mut Rng) -> (Vec<u8>, Vec<u8>) {
    let original = noise(rng, PAGES);
    let mut drifted = original.clone();
    for page in drifted.chunks_mut(PAGE_SIZE) {
        rng.fill(&mut page[..PAGE_SIZE / 8 * 3]);
    }
    (original, drifted)
}

/// Images of `bytes`, each with a few changes of its own.
fn dependants(rng: &mut Rng, bytes: &[u8], registry: &Registry) -> Vec<Image> {
    let dependant = |_| {
        let mut pages = pages_at(0, bytes);
        for (_, page) in pages.iter_mut() {
            page[rng.usize(..PAGE_SIZE)] ^= 1;
        }
        let image = Image::encode(&pages, &Zeros, Some(registry));
        assert_eq!(image.decode(&Zeros), Ok(pages));
        image
    };
    (0..DEPENDANTS).map(dependant).collect()
}

fn has_same_blocks(image: &Image, other: &Image) -> bool {
    image.to_parts().blocks == other.to_parts().blocks
}

#[test]
fn a_base_that_fits_badly_is_replaced_and_its_dependants_keep_it() {
    for_seeds(3, |rng| {
        let (original, drifted) = original_and_drifted(rng);
        let registry = Registry::default();
        let founder = Image::encode(&pages_at(0, &original), &Zeros, Some(&registry));
        let images = dependants(rng, &drifted, &registry);
        let (early, late) = (&images[1], &images[DEPENDANTS - 1]);
        assert!(has_same_blocks(early, &founder) && !has_same_blocks(late, &founder));
        let patch_bytes = |image: &Image| image.to_parts().manifest.len();
        assert!(patch_bytes(late) < patch_bytes(early) / 10);

        let expected = early.decode(&Zeros).unwrap();
        drop(founder);
        assert_eq!(early.decode(&Zeros).unwrap(), expected);
    });
}

#[test]
fn a_base_that_fits_well_stays() {
    for_seeds(3, |rng| {
        let original = noise(rng, PAGES);
        let registry = Registry::default();
        let founder = Image::encode(&pages_at(0, &original), &Zeros, Some(&registry));
        let images = dependants(rng, &original, &registry);
        assert!(images.iter().all(|it| has_same_blocks(it, &founder)));
    });
}

#[test]
fn a_base_stays_under_small_patches_however_many() {
    for_seeds(1, |rng| {
        let original = noise(rng, PAGES);
        let mut changed = original.clone();
        changed
            .chunks_mut(PAGE_SIZE)
            .for_each(|page| rng.fill(&mut page[..800]));
        let registry = Registry::default();
        let founder = Image::encode(&pages_at(0, &original), &Zeros, Some(&registry));
        let images = dependants(rng, &changed, &registry);
        assert!(images.iter().all(|it| has_same_blocks(it, &founder)));
    });
}

#[test]
fn pages_that_are_scattered_over_many_blocks_are_stored_together_only_once() {
    for_seeds(3, |rng| {
        let (wanted, registry) = (noise(rng, PAGES), Registry::default());
        let one_of_each = wanted.chunks(PAGE_SIZE).map(|page| {
            let bytes = [page, &noise(rng, 15)].concat();
            Image::encode(&pages_at(0, &bytes), &Zeros, Some(&registry))
        });
        let _founders = Vec::from_iter(one_of_each);
        let images = dependants(rng, &wanted, &registry);
        assert!(images.iter().all(|it| has_same_blocks(it, &images[0])));
    });
}

/// Otherwise the images that reach a disk would depend on data left by requests.
#[test]
fn dependants_above_a_registry_retire_nothing_in_it() {
    for_seeds(1, |rng| {
        let (original, drifted) = original_and_drifted(rng);
        let below = Arc::new(Registry::default());
        let founder = Image::encode(&pages_at(0, &original), &Zeros, Some(&below));
        let _instances = dependants(rng, &drifted, &Registry::over(below.clone()));
        let function = Image::encode(&pages_at(0, &drifted), &Zeros, Some(&below));
        assert!(has_same_blocks(&function, &founder));
    });
}
