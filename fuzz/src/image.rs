//! The manifest of an image, and an image in one piece.

use fcfaas_dedup::{Image, Registry};

use crate::sample::SAMPLE;
use crate::stored::{put, sealed};

/// Larger images are not decoded. A tiny, valid image can hold gigabytes of zeros.
const MAX_PAGES: usize = 1000;

/// Reads `input` as a whole image, and as a manifest without its final checksum.
pub fn check(input: &[u8]) -> bool {
    let registry = Registry::default();
    let whole = Image::from_bytes(input, Some(&registry));
    let in_parts = Image::from_parts(&sealed(input), &SAMPLE.stored.blocks, None);
    let mut is_accepted = false;
    for image in whole.iter().chain(&in_parts) {
        let copy = Image::from_bytes(&image.to_bytes(), None).expect("what was written is read");
        if image.page_count() <= MAX_PAGES {
            let decoded = SAMPLE.decode(image);
            assert_eq!(decoded, SAMPLE.decode(&copy));
            is_accepted |= decoded.is_ok();
        }
    }
    is_accepted
}

/// The sample in both forms.
pub fn seeds() -> Vec<Vec<u8>> {
    let mut whole = SAMPLE.stored.manifest();
    let unsealed = whole[..whole.len() - size_of::<u64>()].to_vec();
    SAMPLE
        .stored
        .blocks
        .iter()
        .for_each(|it| put(&mut whole, it));
    vec![whole, unsealed]
}
