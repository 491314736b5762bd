//! Content-sampled features, by which similar pages find each other.
//!
//! A hash rolls over each window of eight words, and each slice of the page
//! keeps its greatest. Content picks the samples, so they survive a shift by
//! whole words, and their offsets tell the shift. Pointers count by their offset
//! in a page alone, so samples also survive address randomisation.

use crate::pages::{PAGE_SIZE, Page, WORD_SIZE, words};

/// A page is looked up by the sample of every slice.
const SLICES: usize = 16;
/// It is published under the best of each few, since only that takes memory.
const SLICES_PER_PUBLISHED: usize = 4;

const OFFSET_MASK: u64 = PAGE_SIZE as u64 - 1;
/// An odd constant that spreads every bit upwards.
const SPREAD: u64 = 0xd6e8_feb8_6659_fd93;

/// A hint, and no more, that two pages have the same content at some offsets.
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

    /// `None` for a slice of zeros, which says nothing about its page.
    fn sampled(sample: u64) -> Option<Self> {
        let hash = sample & !OFFSET_MASK;
        (hash != 0).then(|| Self {
            // The greatest hashes start alike, so spread them again.
            key: (hash.wrapping_mul(SPREAD) >> 32) as u32,
            offset: (sample & OFFSET_MASK) as u16,
        })
    }
}

pub(crate) struct Fingerprint {
    whole_page: Feature,
    /// A window's hash, with its offset in the low bits.
    samples: [u64; SLICES],
}

impl Fingerprint {
    pub fn of(page: &Page, checksum: u64) -> Self {
        let mut samples = [0; SLICES];
        let mut window = 0_u64;
        let mut offset = 0;
        let slices = page.as_chunks::<{ PAGE_SIZE / SLICES }>().0;
        for (sample, slice) in samples.iter_mut().zip(slices) {
            for word in words(slice) {
                window = (window << 8).wrapping_add(without_address(word).wrapping_mul(SPREAD));
                *sample = (*sample).max(window & !OFFSET_MASK | offset);
                offset += WORD_SIZE as u64;
            }
        }
        Self {
            whole_page: Feature::whole_page(checksum),
            samples,
        }
    }

    /// The features by which to look for similar pages.
    pub fn probes(&self) -> impl Iterator<Item = Feature> {
        self.samples.into_iter().filter_map(Feature::sampled)
    }

    /// The features by which other pages can find this one.
    pub fn published(&self) -> impl Iterator<Item = Feature> {
        self.samples
            .chunks(SLICES_PER_PUBLISHED)
            .filter_map(|samples| Feature::sampled(*samples.iter().max()?))
            .chain([self.whole_page])
    }
}

/// Cuts a word that could be a canonical address down to its offset in a page.
fn without_address(word: u64) -> u64 {
    let canonical = word.wrapping_add(1 << 47) >> 48 == 0;
    if canonical { word & OFFSET_MASK } else { word }
}
