//! Base pages live exactly as long as an image needs them.

use std::cell::Cell;
use std::sync::Arc;

use fastrand::Rng;
use fcfaas_dedup::{Catalog, Cataloged, Image, PAGE_SIZE, Pages, Registry, Zeros};

use crate::memory::{assorted, for_seeds, noise, over_zeros, owned, pages_at};
use crate::round_trip::changed;

/// Encodes related images and drops them at random, checking the survivors at each step.
fn churn(rng: &mut Rng, registry: &Registry, common: &Pages) {
    let mut live: Vec<(Image, Pages)> = Vec::new();
    for _ in 0..25 {
        if live.is_empty() || rng.u8(..5) < 3 {
            let known: Vec<_> = live
                .iter()
                .map(|(_, pages)| pages)
                .chain([common])
                .collect();
            let pages = changed(&assorted(rng, 40, &known), &Zeros);
            live.push((Image::encode(&pages, &Zeros, Some(registry)), pages));
        } else {
            live.swap_remove(rng.usize(..live.len()));
        }
        for (image, pages) in &live {
            assert_eq!(image.decode(&Zeros).as_ref(), Ok(pages));
        }
    }
}

#[test]
fn images_can_be_dropped_in_any_order_and_the_registry_shrinks_back() {
    for_seeds(10, |rng| {
        let registry = Registry::default();
        churn(rng, &registry, &Pages::default());
        assert_eq!(registry.bytes(), 0);
    });
}

#[test]
fn threads_share_a_registry() {
    let registry = &Registry::default();
    let common = &pages_at(0, &noise(&mut Rng::with_seed(0), 40));
    std::thread::scope(|scope| {
        for seed in 1..=4 {
            scope.spawn(move || churn(&mut Rng::with_seed(seed), registry, common));
        }
    });
    assert_eq!(registry.bytes(), 0);
}

#[test]
fn the_last_holder_pays_for_base_pages_and_outlives_the_registry() {
    let bytes = noise(&mut Rng::with_seed(0), 64);
    let registry = Registry::default();
    let first = Image::encode(&pages_at(0, &bytes), &Zeros, Some(&registry));
    let second = Image::encode(&pages_at(500, &bytes), &Zeros, Some(&registry));
    for image in [&first, &second] {
        assert!(image.stored_bytes().abs_diff(bytes.len() / 2) < PAGE_SIZE);
    }
    drop((first, registry));
    assert!(second.stored_bytes() > bytes.len());
    assert_eq!(second.decode(&Zeros).unwrap(), pages_at(500, &bytes));
}

#[test]
fn dropping_an_image_frees_just_the_blocks_that_no_other_needs() {
    for_seeds(5, |rng| {
        let (common, own) = (noise(rng, 64), noise(rng, 192));
        let registry = Registry::default();
        let both = pages_at(0, &[&common[..], &own].concat());
        let first = Image::encode(&both, &Zeros, Some(&registry));
        let pages = pages_at(500, &common);
        let second = Image::encode(&pages, &Zeros, Some(&registry));
        let indexed = registry.bytes();
        drop(first);
        assert!(second.stored_bytes().abs_diff(common.len()) < PAGE_SIZE);
        assert!(registry.bytes() < indexed / 2);
        assert_eq!(second.decode(&Zeros).unwrap(), pages);
    });
}

#[test]
fn loaded_images_share_with_each_other_and_with_new_ones() {
    let bytes = noise(&mut Rng::with_seed(0), 64);
    let stored = Image::encode(&pages_at(0, &bytes), &Zeros, None).to_bytes();
    let registry = Registry::default();
    let images = [
        Image::from_bytes(&stored, Some(&registry)).unwrap(),
        Image::from_bytes(&stored, Some(&registry)).unwrap(),
        Image::encode(&pages_at(9, &bytes[PAGE_SIZE..]), &Zeros, Some(&registry)),
    ];
    let total: usize = images.iter().map(Image::stored_bytes).sum();
    assert!(total < bytes.len() + PAGE_SIZE, "{total}");
}

#[test]
fn pruning_keeps_the_surviving_pages_findable() {
    let rng = &mut Rng::with_seed(0);
    let registry = Registry::default();
    let doomed = Image::encode(&pages_at(0, &noise(rng, 256)), &Zeros, Some(&registry));
    let bytes = noise(rng, 64);
    let kept = Image::encode(&pages_at(0, &bytes), &Zeros, Some(&registry));
    let before = registry.bytes();
    drop(doomed);
    assert!(registry.bytes() < before / 3);

    let copy = Image::encode(&pages_at(9, &bytes[PAGE_SIZE..]), &Zeros, Some(&registry));
    assert!(kept.stored_bytes() + copy.stored_bytes() < bytes.len() * 11 / 10);
}

#[test]
fn scattered_matches_do_not_pin_a_whole_registry() {
    let bytes = noise(&mut Rng::with_seed(0), 1024);
    let registry = Registry::default();
    let large = Image::encode(&pages_at(0, &bytes), &Zeros, Some(&registry));
    let mut scattered = pages_at(0, &bytes);
    scattered.retain(|index, _| index.0 % 16 == 0);
    let small = Image::encode(&scattered, &Zeros, Some(&registry));
    drop(large);
    assert!(small.stored_bytes() < bytes.len() / 3);
    assert_eq!(small.decode(&Zeros).unwrap(), scattered);
}

#[test]
fn shared_blocks_are_the_same_bytes_in_each_images_parts() {
    let bytes = noise(&mut Rng::with_seed(0), 64);
    let registry = Registry::default();
    let first = Image::encode(&pages_at(0, &bytes), &Zeros, Some(&registry));
    let pages = pages_at(9, &bytes[PAGE_SIZE..]);
    let second = Image::encode(&pages, &Zeros, Some(&registry));
    let parts = second.to_parts();
    assert!(parts.blocks == first.to_parts().blocks);
    assert!(parts.manifest.len() < 500);
    let loaded = Image::from_parts(&parts.manifest, &owned(&parts.blocks), None).unwrap();
    assert_eq!(loaded.decode(&Zeros).unwrap(), pages);
}

#[test]
fn a_registry_uses_the_pages_below_it_and_never_the_reverse() {
    let rng = &mut Rng::with_seed(0);
    let (public, secret) = (noise(rng, 32), noise(rng, 32));
    let below = Arc::new(Registry::default());
    let above = Registry::over(below.clone());
    let function = Image::encode(&pages_at(0, &public), &Zeros, Some(&below));
    let both = pages_at(0, &[&public[..], &secret].concat());
    let instance = Image::encode(&both, &Zeros, Some(&above));
    let held = instance.to_parts().blocks;
    assert!(held.starts_with(&function.to_parts().blocks));

    let later = Image::encode(&pages_at(0, &secret[PAGE_SIZE..]), &Zeros, Some(&below));
    assert!(later.to_parts().blocks.iter().all(|it| !held.contains(it)));
}

#[test]
fn pages_that_the_parent_has_are_not_taken_from_the_registry() {
    let mut bytes = noise(&mut Rng::with_seed(0), 64);
    let snapshot = pages_at(0, &bytes);
    let registry = Registry::default();
    let _function = Image::encode(&snapshot, &Zeros, Some(&registry));
    let parent = Cataloged {
        parent: &over_zeros(&snapshot),
        catalog: &Catalog::new(snapshot.iter()),
    };
    bytes.iter_mut().step_by(6000).for_each(|byte| *byte ^= 1);
    let instance = Image::encode(&pages_at(500, &bytes), &parent, Some(&registry));
    assert!(instance.to_parts().blocks.is_empty());
}

#[test]
fn an_encoding_that_is_cancelled_at_any_point_leaves_nothing_behind() {
    let pages = pages_at(0, &noise(&mut Rng::with_seed(0), 128));
    let registry = Registry::default();
    for patience in 0.. {
        let polls = Cell::new(0);
        let cancelled = || polls.replace(polls.get() + 1) >= patience;
        if let Some(image) = Image::try_encode(&pages, &Zeros, Some(&registry), &cancelled) {
            assert!(patience >= 8);
            assert_eq!(image.decode(&Zeros).unwrap(), pages);
            break;
        }
        assert_eq!((polls.get(), registry.bytes()), (patience + 1, 0));
    }
}
