//! Images give back what they were given.

use fcfaas_dedup::{Catalog, Cataloged, Image, Pages, Parent, Registry, Zeros};

use crate::memory::{assorted, for_seeds, noise, over_zeros, pages_at};

pub fn changed(pages: &Pages, parent: &dyn Parent) -> Pages {
    let mut changed = pages.clone();
    changed.retain(|index, page| page != parent.page(index));
    changed
}

#[test]
fn every_changed_page_comes_back() {
    for_seeds(150, |rng| {
        let snapshot = assorted(rng, 80, &[]);
        let parent = over_zeros(&snapshot);
        let catalog = Catalog::new(snapshot.iter());
        let cataloged = Cataloged {
            parent: &parent,
            catalog: &catalog,
        };
        let registry = Registry::default();
        let sibling = assorted(rng, 80, &[&snapshot]);
        let _held = Image::encode(&sibling, &cataloged, Some(&registry));

        let pages = assorted(rng, 80, &[&snapshot, &sibling]);
        let expected = changed(&pages, &parent);
        let encoded_against: &dyn Parent = if rng.bool() { &cataloged } else { &parent };
        let image = Image::encode(&pages, encoded_against, rng.bool().then_some(&registry));
        assert_eq!(image.page_count(), expected.len());
        assert_eq!(image.decode(&parent).unwrap(), expected);

        let bytes = image.to_bytes();
        let loaded = Image::from_bytes(&bytes, rng.bool().then_some(&registry)).unwrap();
        assert_eq!(loaded.decode(&parent).unwrap(), expected);
        assert_eq!(loaded.to_bytes(), bytes);
    });
}

#[test]
fn no_pages_make_an_image_too() {
    let bytes = Image::encode(&Pages::default(), &Zeros, None).to_bytes();
    let image = Image::from_bytes(&bytes, None).unwrap();
    assert!(image.decode(&Zeros).unwrap().is_empty());
}

#[test]
fn a_catalog_of_other_memory_does_no_harm() {
    for_seeds(20, |rng| {
        let (stale, snapshot) = (assorted(rng, 80, &[]), assorted(rng, 80, &[]));
        let parent = over_zeros(&snapshot);
        let catalog = Catalog::new(stale.iter());
        let pages = assorted(rng, 80, &[&stale]);
        let image = Image::encode(
            &pages,
            &Cataloged {
                parent: &parent,
                catalog: &catalog,
            },
            None,
        );
        assert_eq!(image.decode(&parent).unwrap(), changed(&pages, &parent));
    });
}

/// Fingerprints ignore the middle bits of what could be a pointer.
#[test]
fn pages_with_one_fingerprint_stay_distinct() {
    for_seeds(1, |rng| {
        let mut bytes = noise(rng, 500);
        for word in bytes.as_chunks_mut::<8>().0 {
            *word = (u64::from_le_bytes(*word) & 0x7fff_ffff_f000 | 8).to_le_bytes();
        }
        let pages = pages_at(0, &bytes);
        let image = Image::encode(&pages, &Zeros, Some(&Registry::default()));
        assert_eq!(image.decode(&Zeros).unwrap(), pages);
    });
}
