//! Made-up guest memory.

use fastrand::Rng;
use fcfaas_dedup::{Overlay, PAGE_SIZE, Page, PageIndex, Pages, Zeros};

/// Runs `property` for each seed, which the output of a failed test shows.
pub fn for_seeds(count: u64, property: impl Fn(&mut Rng)) {
    for seed in 0..count {
        println!("seed {seed}");
        property(&mut Rng::with_seed(seed));
    }
}

pub fn over_zeros(pages: &Pages) -> Overlay<'_> {
    Overlay {
        pages,
        below: &Zeros,
    }
}

pub fn owned(blocks: &[&[u8]]) -> Vec<Vec<u8>> {
    blocks.iter().map(|block| block.to_vec()).collect()
}

/// `bytes` as consecutive pages from `first`.
pub fn pages_at(first: u32, bytes: &[u8]) -> Pages {
    let indexes = (first..).map(PageIndex).take(bytes.len() / PAGE_SIZE);
    let mut pages = Pages::with_indexes(indexes.collect());
    pages
        .runs_mut()
        .for_each(|(_, run)| run.copy_from_slice(bytes));
    pages
}

/// Incompressible bytes that fill `pages` pages.
pub fn noise(rng: &mut Rng, pages: usize) -> Vec<u8> {
    let mut bytes = vec![0; pages * PAGE_SIZE];
    rng.fill(&mut bytes);
    bytes
}

/// Counts, hashes and pointers into a mapping at `address`, filling `pages` pages.
pub fn heap(rng: &mut Rng, pages: usize, address: u64) -> Vec<u8> {
    let word = |_| match rng.u8(..4) {
        0 => rng.u64(..100),
        1 => rng.u64(..),
        _ => address + 16 * rng.u64(..1 << 20),
    };
    (0..pages * PAGE_SIZE / 8)
        .map(word)
        .flat_map(u64::to_le_bytes)
        .collect()
}

/// Up to `most` pages of every kind that the encoder tells apart, many of them like `known` ones.
pub fn assorted(rng: &mut Rng, most: usize, known: &[&Pages]) -> Pages {
    let mut sources: Vec<Page> = vec![[0; PAGE_SIZE]];
    sources.extend(
        known
            .iter()
            .flat_map(|pages| pages.iter().map(|(_, page)| *page)),
    );
    let indexes = (0..rng.usize(..=most)).map(|_| match rng.u8(..20) {
        0 => PageIndex(u32::MAX - rng.u32(..2)),
        _ => PageIndex(rng.u32(..100)),
    });
    let mut pages = Pages::with_indexes(indexes.collect());
    for (index, page) in pages.iter_mut() {
        let same_address = known.first().and_then(|parent| parent.get(index));
        match rng.u8(..7) {
            0 => rng.fill(page),
            1 => page.copy_from_slice(&heap(rng, 1, 0x7f12_3456_7000)),
            2 => page.fill(rng.u8(..3)),
            3 => *page = sources[rng.usize(..sources.len())],
            4 => {
                let all = sources.as_flattened();
                let start = rng.usize(..=all.len() - PAGE_SIZE) & !(7 * rng.usize(..2));
                page.copy_from_slice(&all[start..][..PAGE_SIZE]);
            }
            _ => *page = *same_address.unwrap_or(&sources[0]),
        }
        for _ in 0..[0, 0, 3, 200][rng.usize(..4)] {
            page[rng.usize(..PAGE_SIZE)] = rng.u8(..);
        }
        sources.push(*page);
    }
    pages
}
