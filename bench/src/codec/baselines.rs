//! The sizes that simpler methods would store for the same pages.

use std::collections::HashSet;

use anyhow::Result;
use fcfaas_dedup::{PAGE_SIZE, Page, Pages, Parent};
use zstd::bulk::Compressor;

const LEVEL: i32 = 1;

pub(super) fn concatenated(pages: &Pages) -> Vec<u8> {
    Vec::from_iter(pages.runs().map(|(_, run)| run)).concat()
}

/// The bytes of the pages that are not zero, not repeats, and not in `known`.
pub(super) fn equal_pages_only(pages: &Pages, known: &[&Pages]) -> usize {
    let known = known.iter().flat_map(|pages| pages.iter());
    let mut seen: HashSet<&Page> = known.map(|(_, page)| page).collect();
    seen.insert(&[0; PAGE_SIZE]);
    pages.iter().filter(|(_, page)| seen.insert(page)).count() * PAGE_SIZE
}

/// One stream, which is zstd's best case in both size and speed.
pub(super) fn zstd_whole(bytes: &[u8]) -> Result<Vec<u8>> {
    Ok(zstd::bulk::compress(bytes, LEVEL)?)
}

pub(super) fn zstd_by_page(pages: &Pages) -> Result<usize> {
    let mut compressor = Compressor::new(LEVEL)?;
    let size = |(_, page): (_, &Page)| Ok(compressor.compress(page)?.len());
    pages.iter().map(size).sum()
}

/// One stream of each page's XOR with the parent's at the same address.
pub(super) fn xor_and_zstd(pages: &Pages, parent: &dyn Parent) -> Result<usize> {
    let xored = pages.iter().flat_map(|(index, page)| {
        let pairs = page.iter().zip(parent.page(index));
        pairs.map(|(new, old)| new ^ old)
    });
    Ok(zstd_whole(&xored.collect::<Vec<_>>())?.len())
}

#[cfg(test)]
mod tests {
    use fcfaas_dedup::PageIndex;

    use super::*;

    fn filled(fills: &[u8]) -> Pages {
        let mut pages = Pages::with_indexes((0..).map(PageIndex).take(fills.len()).collect());
        for ((_, page), &fill) in pages.iter_mut().zip(fills) {
            page.fill(fill);
        }
        pages
    }

    #[test]
    fn equal_pages_are_found_at_any_address() {
        let kept = equal_pages_only(&filled(&[0, 1, 2, 2, 3]), &[&filled(&[3])]);
        assert_eq!(kept, 2 * PAGE_SIZE);
    }
}
