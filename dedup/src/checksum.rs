//! Checksums against damage and mix-ups. They never decide that two pages are equal.

use std::hash::Hasher;

use twox_hash::XxHash3_64;

use crate::PageIndex;

/// A quick hash of `bytes`.
pub fn checksum(bytes: &[u8]) -> u64 {
    XxHash3_64::oneshot(bytes)
}

pub(crate) fn checksum_of_all<'a>(parts: impl Iterator<Item = &'a [u8]>) -> u64 {
    let each = parts.flat_map(|part| checksum(part).to_le_bytes());
    checksum(&each.collect::<Vec<_>>())
}

/// The checksum of a sequence of pages and their indexes.
///
/// It is built from each page's own checksum, which the encoder needs anyway
/// to look for equal pages.
#[derive(Default)]
pub(crate) struct PagesChecksum(XxHash3_64);

impl PagesChecksum {
    pub fn add(&mut self, index: PageIndex, page_checksum: u64) {
        self.0.write(&index.0.to_le_bytes());
        self.0.write(&page_checksum.to_le_bytes());
    }

    pub fn finish(&self) -> u64 {
        self.0.finish()
    }
}
