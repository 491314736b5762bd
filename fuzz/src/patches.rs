//! The recipes of an image, and the three streams of its patches.

use crate::sample::SAMPLE;
use crate::stored::{compress, decompress, put, take};

/// Gives the sample the four streams in `input`, each of which follows its length.
pub fn check(mut input: &[u8]) -> bool {
    let mut stored = SAMPLE.stored.clone();
    stored.frames.fill_with(|| compress(take(&mut input)));
    SAMPLE.accepts(&stored)
}

/// The sample's own streams.
pub fn seeds() -> Vec<Vec<u8>> {
    let mut seed = Vec::new();
    for frame in &SAMPLE.stored.frames {
        put(&mut seed, &decompress(frame));
    }
    vec![seed]
}
