//! Damage and wrong parents are errors, never wrong pages.

use fcfaas_dedup::{Error, Image, PAGE_SIZE, Registry, Zeros};
use twox_hash::XxHash3_64;

use crate::memory::{assorted, for_seeds, noise, over_zeros, owned, pages_at};

#[test]
fn any_flipped_bit_or_cut_is_refused() {
    for_seeds(3, |rng| {
        let bytes = Image::encode(&assorted(rng, 8, &[]), &Zeros, None).to_bytes();
        for at in 0..bytes.len() {
            let mut flipped = bytes.clone();
            flipped[at] ^= 1 << rng.u8(..8);
            assert!(Image::from_bytes(&flipped, None).is_err(), "flip at {at}");
            assert!(
                Image::from_bytes(&bytes[..at], None).is_err(),
                "cut at {at}"
            );
        }
    });
}

#[test]
fn damage_under_a_matching_trailer_gives_no_wrong_page() {
    for_seeds(20, |rng| {
        let pages = assorted(rng, 12, &[]);
        let image = Image::encode(&pages, &Zeros, None);
        let (parts, expected) = (image.to_parts(), image.decode(&Zeros).unwrap());
        let blocks = owned(&parts.blocks);
        let registry = Registry::default();
        for _ in 0..200 {
            let mut body = parts.manifest[..parts.manifest.len() - 8].to_vec();
            // Half of the damage goes to the start, where the lengths are.
            let reach = if rng.bool() { body.len() } else { 40 };
            body[rng.usize(..reach)] = rng.u8(..);
            body.extend(XxHash3_64::oneshot(&body).to_le_bytes());
            let loaded = Image::from_parts(&body, &blocks, Some(&registry));
            if let Ok(decoded) = loaded.and_then(|image| image.decode(&Zeros)) {
                assert_eq!(decoded, expected);
            }
        }
    });
}

#[test]
fn blocks_that_are_altered_missing_or_out_of_order_are_refused() {
    for_seeds(1, |rng| {
        let image = Image::encode(&pages_at(0, &noise(rng, 100)), &Zeros, None);
        let parts = image.to_parts();
        let mishaps: [fn(&mut Vec<Vec<u8>>); 4] = [
            |blocks| blocks[1][100] ^= 1,
            |blocks| blocks.swap(0, 1),
            |blocks| drop(blocks.pop()),
            |blocks| blocks.push(Vec::new()),
        ];
        for mishap in mishaps {
            let mut blocks = owned(&parts.blocks);
            mishap(&mut blocks);
            assert!(Image::from_parts(&parts.manifest, &blocks, None).is_err());
        }
    });
}

#[test]
fn another_version_is_named() {
    let mut bytes = Image::encode(&pages_at(0, &[1; PAGE_SIZE]), &Zeros, None).to_bytes();
    bytes[4] = 99;
    assert_eq!(
        Image::from_bytes(&bytes, None).unwrap_err(),
        Error::Version(99)
    );
}

#[test]
fn a_parent_that_is_one_bit_off_is_refused() {
    for_seeds(50, |rng| {
        let mut bytes = noise(rng, 4);
        let snapshot = pages_at(0, &bytes);
        let mut pages = snapshot.clone();
        pages.iter_mut().for_each(|(_, page)| page[0] ^= 1);
        let image = Image::encode(&pages, &over_zeros(&snapshot), None);

        bytes[rng.usize(..4) * PAGE_SIZE + rng.usize(8..PAGE_SIZE)] ^= 1 << rng.u8(..8);
        assert_eq!(
            image.decode(&over_zeros(&pages_at(0, &bytes))),
            Err(Error::Checksum)
        );
        assert_eq!(image.decode(&Zeros), Err(Error::Checksum));
    });
}
