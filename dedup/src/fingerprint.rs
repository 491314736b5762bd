//! Content-sampled features, by which similar pages find each other.
//!
//! Each slice of a page keeps the window with the greatest hash. Content picks
//! the samples, so they survive a shift, and their offsets tell the shift.
//!
//! - Windows of eight words suit heaps. Pointers count by their offset in a page
//!   alone, so these samples survive address randomisation.
//! - Windows that start at any byte survive a shift by any number of bytes.

use crate::checksum::checksum;
use crate::pages::{PAGE_SIZE, Page, WORD_SIZE, words};
use crate::vector::vectorised;
use crate::wordwise::is_address_sized;

/// A page is divided into this many slices, and is looked up by one sample from each.
const WORD_SLICES: usize = 16;
const BYTE_SLICES: usize = 8;
/// To save memory, only the best sample of each group of this many slices is indexed.
const SLICES_PER_PUBLISHED: usize = 4;
pub(crate) const MAX_PUBLISHED: usize = (WORD_SLICES + BYTE_SLICES) / SLICES_PER_PUBLISHED + 1;
const BYTE_WINDOW: usize = 32;

const OFFSET_MASK: u64 = PAGE_SIZE as u64 - 1;
/// An odd multiplier that mixes every bit into the higher bits.
const SPREAD: u64 = 0xd6e8_feb8_6659_fd93;

/// A hash and its offset in a page. Pages with equal keys probably have equal content there.
#[derive(Clone, Copy)]
pub(crate) struct Feature {
    pub key: u32,
    pub offset: u16,
}

impl Feature {
    /// The feature that equal pages share, from a page's checksum.
    pub fn whole_page(checksum: u64) -> Self {
        Self {
            key: (checksum >> 32) as u32,
            offset: 0,
        }
    }

    /// Returns `None` for a slice of zeros, which says nothing about its page.
    fn sampled(sample: u64) -> Option<Self> {
        let hash = sample & !OFFSET_MASK;
        (hash != 0).then(|| Self {
            // The greatest hashes share their high bits, so mix them again.
            key: (hash.wrapping_mul(SPREAD) >> 32) as u32,
            offset: (sample & OFFSET_MASK) as u16,
        })
    }
}

/// The samples of one page. A sample is a window's hash, with its offset in the low bits.
pub(crate) struct Fingerprint {
    whole_page: Feature,
    word_samples: [u64; WORD_SLICES],
    byte_samples: [u64; BYTE_SLICES],
}

impl Fingerprint {
    pub fn of(page: &Page, checksum: u64) -> Self {
        vectorised(
            #[inline(always)]
            || Self {
                whole_page: Feature::whole_page(checksum),
                word_samples: sample_words(page),
                byte_samples: sample_bytes(page),
            },
        )
    }

    /// The features by which to look for similar pages.
    pub fn probes(&self) -> impl Iterator<Item = Feature> {
        let samples = self.word_samples.into_iter().chain(self.byte_samples);
        samples.filter_map(Feature::sampled)
    }

    /// The features by which other pages can find this one.
    pub fn published(&self) -> impl Iterator<Item = Feature> {
        (self.word_samples.chunks(SLICES_PER_PUBLISHED))
            .chain(self.byte_samples.chunks(SLICES_PER_PUBLISHED))
            .filter_map(|samples| Feature::sampled(*samples.iter().max()?))
            .chain([self.whole_page])
    }
}

#[inline(always)]
fn sample_words(page: &Page) -> [u64; WORD_SLICES] {
    let mut samples = [0; WORD_SLICES];
    let mut window = 0_u64;
    let mut offset = 0;
    let slices = page.as_chunks::<{ PAGE_SIZE / WORD_SLICES }>().0;
    for (sample, slice) in samples.iter_mut().zip(slices) {
        for word in words(slice) {
            let kept = if is_address_sized(word) {
                word & OFFSET_MASK
            } else {
                word
            };
            window = (window << 8).wrapping_add(kept.wrapping_mul(SPREAD));
            *sample = (*sample).max(window & !OFFSET_MASK | offset);
            offset += WORD_SIZE as u64;
        }
    }
    samples
}

/// Ranks windows by their first four bytes only, which vector instructions can hash in bulk.
#[inline(always)]
#[expect(clippy::cast_possible_truncation, reason = "offsets have 12 bits")]
fn sample_bytes(page: &Page) -> [u64; BYTE_SLICES] {
    const SLICE: usize = PAGE_SIZE / BYTE_SLICES;
    const MASK: u32 = OFFSET_MASK as u32;
    let mut samples = [0; BYTE_SLICES];
    for (slice, sample) in samples.iter_mut().enumerate() {
        let start = (slice * SLICE).min(PAGE_SIZE - SLICE - BYTE_WINDOW);
        let mut best = 0;
        for first in start..start + 4 {
            let heads = page[first..][..SLICE].as_chunks().0;
            for (number, head) in heads.iter().enumerate() {
                let rank = u32::from_le_bytes(*head).wrapping_mul(SPREAD as u32);
                best = best.max(rank & !MASK | (first as u32 + 4 * number as u32));
            }
        }
        if best > MASK {
            let content = checksum(&page[(best & MASK) as usize..][..BYTE_WINDOW]);
            *sample = u64::from(best & !MASK) << 32 | content >> 32 << 12 | u64::from(best & MASK);
        }
    }
    samples
}
