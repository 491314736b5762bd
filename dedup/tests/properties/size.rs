//! Each kind of likeness is found, in memory that compression alone cannot shrink.

use fastrand::Rng;
use fcfaas_dedup::{Catalog, Cataloged, Image, PAGE_SIZE, Pages, Registry, Zeros};

use crate::memory::{for_seeds, heap, noise, over_zeros, pages_at};

const PAGES: usize = 200;

fn percent(bytes: usize) -> usize {
    100 * bytes / (PAGES * PAGE_SIZE)
}

/// The bytes that `second` adds to a registry that holds `first`, in percent of its size.
fn added_by(second: &Pages, first: &Pages) -> usize {
    let registry = Registry::default();
    let first = Image::encode(first, &Zeros, Some(&registry));
    let alone = first.stored_bytes();
    let image = Image::encode(second, &Zeros, Some(&registry));
    assert_eq!(image.decode(&Zeros).as_ref(), Ok(second));
    percent(first.stored_bytes() + image.stored_bytes() - alone)
}

#[test]
fn small_changes_at_the_same_address() {
    let rng = &mut Rng::with_seed(0);
    let snapshot = pages_at(0, &noise(rng, PAGES));
    let mut pages = snapshot.clone();
    for (_, page) in pages.iter_mut() {
        (0..10).for_each(|_| page[rng.usize(..PAGE_SIZE)] = rng.u8(..));
    }
    let image = Image::encode(&pages, &over_zeros(&snapshot), None);
    assert!(percent(image.stored_bytes()) < 3);
}

#[test]
fn copies_of_the_parents_pages_at_other_addresses() {
    let bytes = noise(&mut Rng::with_seed(0), PAGES);
    let snapshot = pages_at(0, &bytes);
    let mut copies = pages_at(1000, &bytes);
    copies
        .iter_mut()
        .step_by(2)
        .for_each(|(_, page)| page[77] ^= 1);
    let parent = Cataloged {
        parent: &over_zeros(&snapshot),
        catalog: &Catalog::new(snapshot.iter()),
    };
    assert!(percent(Image::encode(&copies, &parent, None).stored_bytes()) < 3);
}

#[test]
fn repeats_within_an_image() {
    let bytes = noise(&mut Rng::with_seed(0), PAGES / 4).repeat(4);
    let image = Image::encode(&pages_at(0, &bytes), &Zeros, None);
    assert!(percent(image.stored_bytes()) < 27);
}

#[test]
fn data_shifted_across_page_boundaries() {
    for_seeds(20, |rng| {
        let bytes = noise(rng, PAGES + 1);
        let shift = rng.usize(1..PAGE_SIZE);
        let shifted = pages_at(1000, &bytes[shift..][..PAGES * PAGE_SIZE]);
        let added = added_by(&shifted, &pages_at(0, &bytes));
        assert!(added < 10, "{added}% at a shift of {shift}");
    });
}

#[test]
fn the_base_with_most_overlap_serves_whether_it_came_first_or_last() {
    for_seeds(6, |rng| {
        let mut bytes = noise(rng, PAGES);
        let best = pages_at(0, &bytes);
        let mut rival = best.clone();
        for (_, page) in rival.iter_mut() {
            rng.fill(&mut page[PAGE_SIZE / 3..]);
        }
        let registry = Registry::default();
        let encode = |pages| Image::encode(pages, &Zeros, Some(&registry));
        let (best, _rival) = if rng.bool() {
            (encode(&best), encode(&rival))
        } else {
            let rival = encode(&rival);
            (encode(&best), rival)
        };

        bytes.iter_mut().step_by(1000).for_each(|byte| *byte ^= 1);
        let image = Image::encode(&pages_at(0, &bytes), &Zeros, Some(&registry));
        let parts = image.to_parts();
        assert!(parts.blocks == best.to_parts().blocks);
        assert!(percent(parts.manifest.len()) < 2);
    });
}

#[test]
fn pointers_moved_by_address_randomisation() {
    let at = |address| heap(&mut Rng::with_seed(0), PAGES, address);
    let first = pages_at(0, &at(0x7f12_3456_7000));
    assert!(added_by(&pages_at(1000, &at(0x7fed_cba9_8000)), &first) < 5);
}
