//! Encodes pages of pointers and counts by deriving each 64-bit word from an earlier word.
//!
//! Byte-wise compression finds many short matches in such pages, which take much space and time.
//! Here a word is an earlier word plus a small difference, and decoding it needs no branch.
//!
//! There are two streams: a code for each word, and the little-endian operands
//! of the codes, followed by 8 zero bytes. A code is `4 × origin + size`:
//!
//! | Origin | The word is a signed operand plus | Bytes of that operand, by size |
//! |---|---|---|
//! | 0 | Nothing | 0, 1, 2, 3 |
//! | 1–60 | The word so many before | 0, 1, 2, 3 |
//! | 61, 62 | The word whose distance comes first, in 1 or 2 bytes | 0, 1, 2, 3 |
//! | 63 | Nothing | 4, 5, 6, 8 |

use crate::Error;
use crate::block::BLOCK_BYTES;
use crate::pages::{Page, WORD_SIZE, words};
use crate::vector::vectorised;

const MAX_WORDS: usize = BLOCK_BYTES / WORD_SIZE;
/// The most bytes in the codes of a block, and in its operands.
pub(crate) const MAX_STREAM_BYTES: [usize; 2] = [MAX_WORDS, BLOCK_BYTES + WORD_SIZE];

const MAX_NEAR: usize = 60;
const MAX_DIFFERENCE_BYTES: usize = 3;
const LONG: usize = 63;
const LONG_BYTES: [usize; 4] = [4, 5, 6, 8];

/// How many of a page's 512 words must be address-sized. With fewer, byte-wise compression wins.
const MIN_SHORT_WORDS: u64 = 280;

const HASH_BITS: u32 = 12;
/// Words that agree above this bit most likely point into one arena.
const ARENA_BITS: u32 = 18;

/// Whether enough of `page` is pointers, counts and zeros for this coding to pay.
pub(crate) fn suits(page: &Page) -> bool {
    let short = vectorised(
        #[inline(always)]
        || {
            words(page)
                .map(|word| u64::from(is_address_sized(word)))
                .sum::<u64>()
        },
    );
    short >= MIN_SHORT_WORDS
}

/// Whether `word` could be a canonical address.
#[inline(always)]
pub(crate) fn is_address_sized(word: u64) -> bool {
    word.wrapping_add(1 << 47) >> 48 == 0
}

/// The codes and operands of `bytes`, which are at most a block.
pub(crate) fn encode(bytes: &[u8]) -> [Vec<u8>; 2] {
    let words = bytes.as_chunks().0;
    let mut codes = vec![0; words.len()];
    let mut operands = vec![0; bytes.len() + 2 * WORD_SIZE];
    let len = vectorised(
        #[inline(always)]
        || choose_codes(words, &mut codes, &mut operands),
    );
    operands.truncate(len);
    operands.extend([0; WORD_SIZE]);
    [codes, operands]
}

/// Fills `codes` and `operands`, and returns the number of operand bytes used.
#[inline(always)]
#[expect(
    clippy::cast_possible_truncation,
    reason = "positions and codes are small"
)]
fn choose_codes(words: &[[u8; WORD_SIZE]], codes: &mut [u8], operands: &mut [u8]) -> usize {
    let hash =
        |value: u64| (value.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - HASH_BITS)) as usize;
    let mut last_equal = [0_u16; 1 << HASH_BITS];
    let mut last_in_arena = [0_u16; 1 << HASH_BITS];
    let mut stride = 0;
    let mut len = 0;
    for (position, (word, code)) in words.iter().zip(codes).enumerate() {
        let word = u64::from_le_bytes(*word);
        if word == 0 {
            continue;
        }
        let distance_to =
            |last: &mut u16| position - usize::from(std::mem::replace(last, position as u16));
        // The cost is in the high bits and the distance in the low, so `min` picks without a
        // branch.
        let rank = |distance: usize, distance_cost: usize| {
            let size =
                signed_bytes(word.wrapping_sub(u64::from_le_bytes(words[position - distance])));
            let unusable = (distance == 0) | (size > MAX_DIFFERENCE_BYTES);
            (8 * size + distance_cost + 128 * usize::from(unusable)) << 16 | distance
        };
        let rank_far = |distance| rank(distance, 3 + 6 * distance_bytes(distance));
        let best = ((8 * signed_bytes(word)) << 16)
            .min(rank(stride, 0))
            .min(rank_far(distance_to(&mut last_equal[hash(word)])))
            .min(rank_far(distance_to(
                &mut last_in_arena[hash(word >> ARENA_BITS)],
            )));

        let distance = best & 0xffff;
        let origin = u64::from_le_bytes(words[position - distance])
            & u64::from(distance != 0).wrapping_neg();
        let difference = word.wrapping_sub(origin);
        let far_bytes = distance_bytes(distance);
        let (size_code, size) = SIZES[signed_bytes(difference)];
        *code = 4 * (distance.min(MAX_NEAR) + far_bytes) as u8 + size_code;
        // Always store a whole word. The next store overwrites the surplus bytes.
        let operand =
            difference << (8 * far_bytes) | distance as u64 & ((1 << (8 * far_bytes)) - 1);
        operands[len..][..WORD_SIZE].copy_from_slice(&operand.to_le_bytes());
        len += far_bytes + usize::from(size);
        stride =
            std::hint::select_unpredictable((1..=MAX_NEAR).contains(&distance), distance, stride);
    }
    len
}

/// Indexed by the bytes that an operand needs: its part of the code, and the bytes stored for it.
const SIZES: [(u8, u8); 9] = [
    (0, 0),
    (1, 1),
    (2, 2),
    (3, 3),
    (252, 4),
    (253, 5),
    (254, 6),
    (255, 8),
    (255, 8),
];

#[inline(always)]
fn distance_bytes(distance: usize) -> usize {
    usize::from(distance > MAX_NEAR) + usize::from(distance > 0xff)
}

#[inline(always)]
fn signed_bytes(value: u64) -> usize {
    (71 - (value ^ (value << 1)).leading_zeros() as usize) / 8
}

/// A code's meaning, as masks and shifts that can be applied without a branch.
#[derive(Clone, Copy)]
struct Step {
    /// All ones, unless there is no difference.
    difference_mask: u64,
    distance_mask: u16,
    near: u8,
    left_shift: u8,
    right_shift: u8,
    operand_bytes: u8,
}

impl Step {
    #[expect(clippy::cast_possible_truncation, reason = "all are below 256")]
    const fn of(code: usize) -> Self {
        let (near, far_bytes, size) = match (code / 4, code % 4) {
            (LONG, size) => (0, 0, LONG_BYTES[size]),
            (near @ ..=MAX_NEAR, size) => (near, 0, size),
            (far, size) => (0, far - MAX_NEAR, size),
        };
        Self {
            difference_mask: if size == 0 { 0 } else { u64::MAX },
            distance_mask: [0, 0xff, 0xffff][far_bytes],
            near: near as u8,
            left_shift: (64 - 8 * (far_bytes + size)) as u8,
            right_shift: (64 - 8 * size) as u8,
            operand_bytes: (far_bytes + size) as u8,
        }
    }
}

static STEPS: [Step; 256] = {
    let mut steps = [Step::of(0); 256];
    let mut code = 0;
    while code < steps.len() {
        steps[code] = Step::of(code);
        code += 1;
    }
    steps
};

/// Replaces the content of `out` with the pages that the streams describe.
pub(crate) fn decode(codes: &[u8], operands: &[u8], out: &mut Vec<u8>) -> Result<(), Error> {
    // A word starts as zero, so a distance of zero adds nothing.
    out.clear();
    out.resize(BLOCK_BYTES, 0);
    let words = out
        .as_chunks_mut()
        .0
        .first_chunk_mut()
        .filter(|_| codes.len() <= MAX_WORDS);
    let rest = vectorised(
        #[inline(always)]
        || follow_codes(codes, operands, words?),
    );
    out.truncate(codes.len() * WORD_SIZE);
    (rest == Some(&[0; WORD_SIZE]))
        .then_some(())
        .ok_or(Error::Damaged("words of base pages"))
}

/// Decodes the words, and returns the operand bytes that are left over.
#[inline(always)]
#[expect(clippy::cast_possible_truncation, reason = "a distance has 16 bits")]
fn follow_codes<'a>(
    codes: &[u8],
    operands: &'a [u8],
    words: &mut [[u8; WORD_SIZE]; MAX_WORDS],
) -> Option<&'a [u8]> {
    let last = operands.len().checked_sub(WORD_SIZE)?;
    let mut used = 0;
    for (position, &code) in (0..MAX_WORDS).zip(codes) {
        if used > last {
            return None;
        }
        let step = &STEPS[usize::from(code)];
        let operand = u64::from_le_bytes(*operands[used..].first_chunk()?);
        used += usize::from(step.operand_bytes);
        let distance = usize::from(operand as u16 & step.distance_mask) + usize::from(step.near);
        let origin = u64::from_le_bytes(words[position.wrapping_sub(distance) % MAX_WORDS]);
        let difference = operand.wrapping_shl(step.left_shift.into()).cast_signed();
        let difference = difference
            .wrapping_shr(step.right_shift.into())
            .cast_unsigned();
        words[position] = origin
            .wrapping_add(difference & step.difference_mask)
            .to_le_bytes();
    }
    operands.get(used..)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_at_every_distance_and_at_the_edges_of_every_size_come_back() {
        let mut rng = fastrand::Rng::with_seed(0);
        let mut words = vec![rng.u64(..)];
        while words.len() < MAX_WORDS {
            let reach = words.len().min([3, 70, 300, MAX_WORDS][rng.usize(..4)]);
            let origin = words[words.len() - 1 - rng.usize(..reach)] * u64::from(rng.u8(..8) > 0);
            let edge = (1_u64 << (8 * rng.u32(..8) + 7)) - rng.u64(..2);
            words.push(origin.wrapping_add([0, 1, edge, !edge, rng.u64(..)][rng.usize(..5)]));
        }
        let bytes: Vec<_> = words.into_iter().flat_map(u64::to_le_bytes).collect();
        let [codes, operands] = encode(&bytes);
        let mut decoded = Vec::new();
        decode(&codes, &operands, &mut decoded).unwrap();
        assert!(decoded == bytes);
        assert!(decode(&codes, &operands[1..], &mut decoded).is_err());
    }
}
