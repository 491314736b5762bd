//! A block of base pages, in either packing.

use crate::sample::SAMPLE;
use crate::stored::{compress, decompress, put, take};

const BY_WORD: u8 = 1;
/// A marker of this target's own: the input holds a word-packed block's streams, uncompressed.
const OPENED: u8 = 2;

/// Puts `input` in the place of the sample's block of the same packing.
pub fn check(input: &[u8]) -> bool {
    let block = match input.split_first() {
        Some((&OPENED, mut rest)) => {
            let mut block = vec![BY_WORD];
            put(&mut block, &compress(take(&mut rest)));
            [block, compress(rest)].concat()
        }
        _ => input.to_vec(),
    };
    let mut stored = SAMPLE.stored.clone();
    let same_packing = stored
        .blocks
        .iter()
        .position(|it| it.first() == block.first());
    stored.blocks[same_packing.unwrap_or(0)] = block;
    SAMPLE.accepts(&stored)
}

/// The sample's own blocks, and its word-packed block with the streams uncompressed.
pub fn seeds() -> Vec<Vec<u8>> {
    let blocks = &SAMPLE.stored.blocks;
    let by_word = blocks.iter().find_map(|it| it.strip_prefix(&[BY_WORD]));
    let mut rest = by_word.expect("the sample has a page of pointers");
    let mut opened = vec![OPENED];
    put(&mut opened, &decompress(take(&mut rest)));
    opened.extend(decompress(rest));
    [&blocks[..], &[opened]].concat()
}
