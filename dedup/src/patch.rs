//! Patches: the 64-bit words in which a page differs from its draft. The draft is the page as
//! assembled from pieces of other pages.
//!
//! Memory changes by the word, and the same changes recur: a count goes up by
//! one, or every pointer into a mapping moves by the same distance. So a changed
//! word is mostly one byte that names a recent difference or value, and applying
//! a patch costs time for the changed words only.
//!
//! All patches of an image share one history and three streams, each of which
//! is compressed whole:
//!
//! | Stream | Content |
//! |---|---|
//! | masks | For each patch, a `u64` with a bit for each changed line; then for each such line, a byte with a bit for each changed word |
//! | codes | A byte for each changed word |
//! | literals | The little-endian operands of codes, then 8 zero bytes |
//!
//! | Code | The word becomes |
//! |---|---|
//! | 0–127 | The draft's word plus the difference remembered under this code |
//! | 128–239 | The value remembered under this code |
//! | 240–247 | A literal of 1–8 bytes |
//! | 248–255 | The draft's word plus a zigzag literal of 1–8 bytes |
//!
//! After a literal, the word's difference and value are each remembered under
//! the code that they hash to. The history starts as zeros.

use crate::Error;
use crate::pages::{LINE_SIZE, LINES, Line, PAGE_SIZE, Page, WORD_SIZE, words};
use crate::vector::vectorised;
use crate::wire::{Reader, unzigzag, zigzag};

/// The number of streams: masks, codes and literals.
pub(crate) const STREAMS: usize = 3;
/// The most bytes that one patch adds to any one stream.
pub(crate) const MAX_STREAM_BYTES: usize = PAGE_SIZE + PADDING.len();

const RECENT_DIFFERENCE: u8 = 0;
const RECENT_VALUE: u8 = 128;
const LITERAL_VALUE: u8 = 240;
const LITERAL_DIFFERENCE: u8 = 248;

/// Lets the reader load a whole word for the last literal too.
const PADDING: [u8; WORD_SIZE] = [0; WORD_SIZE];

/// Roughly the bytes that a patch from `draft` to `line` takes.
#[inline(always)]
#[expect(clippy::cast_possible_truncation, reason = "at most 32")]
pub(crate) fn estimate(draft: &Line, line: &Line) -> u16 {
    /// The bits of a pointer that stay when its mapping moves.
    const UNMOVED: u64 = 0xffff_0000_0000_0fff;
    const LITERAL_BYTES: u64 = 3;
    let costs = words(draft).zip(words(line)).map(|(old, new)| {
        let needs_literal = ((old ^ new) & UNMOVED != 0) & (new != 0);
        u64::from(old != new) + LITERAL_BYTES * u64::from(needs_literal)
    });
    costs.sum::<u64>() as u16
}

/// Recent differences and values, by code.
struct History([u64; LITERAL_VALUE as usize]);

impl History {
    fn new() -> Self {
        Self([0; _])
    }

    fn get(&self, code: u8) -> u64 {
        self.0[usize::from(code)]
    }

    fn remember(&mut self, old: u64, new: u64) {
        let difference = new.wrapping_sub(old);
        self.0[usize::from(Self::difference_code(difference))] = difference;
        self.0[usize::from(Self::value_code(new))] = new;
    }

    fn difference_code(difference: u64) -> u8 {
        Self::hash_between(RECENT_DIFFERENCE, RECENT_VALUE, difference)
    }

    fn value_code(value: u64) -> u8 {
        Self::hash_between(RECENT_VALUE, LITERAL_VALUE, value)
    }

    #[expect(clippy::cast_possible_truncation, reason = "scaled to below `end`")]
    fn hash_between(first: u8, end: u8, word: u64) -> u8 {
        let hash = word.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
        first + ((hash * u64::from(end - first)) >> 32) as u8
    }
}

pub(crate) struct PatchWriter {
    masks: Vec<u8>,
    codes: Vec<u8>,
    literals: Vec<u8>,
    history: History,
}

impl PatchWriter {
    pub fn new() -> Self {
        Self {
            masks: Vec::new(),
            codes: Vec::new(),
            literals: Vec::new(),
            history: History::new(),
        }
    }

    pub fn push(&mut self, draft: &Page, page: &Page) {
        vectorised(
            #[inline(always)]
            || self.push_words(draft, page),
        );
    }

    #[inline(always)]
    fn push_words(&mut self, draft: &Page, page: &Page) {
        let draft = draft.as_chunks::<LINE_SIZE>().0;
        let page = page.as_chunks::<LINE_SIZE>().0;
        let line_mask = mask_of((0..LINES).map(|line| draft[line] != page[line]));
        self.masks.extend(line_mask.to_le_bytes());
        for line in set_bits(line_mask) {
            let old = draft[line].as_chunks::<WORD_SIZE>().0;
            let new = page[line].as_chunks::<WORD_SIZE>().0;
            let word_mask = mask_of(old.iter().zip(new).map(|(old, new)| old != new));
            self.masks.push(word_mask.to_le_bytes()[0]);
            for word in set_bits(word_mask) {
                let code = self.code(u64::from_le_bytes(old[word]), u64::from_le_bytes(new[word]));
                self.codes.push(code);
            }
        }
    }

    pub fn finish(mut self) -> [Vec<u8>; STREAMS] {
        self.literals.extend(PADDING);
        [self.masks, self.codes, self.literals]
    }

    #[inline(always)]
    fn code(&mut self, old: u64, new: u64) -> u8 {
        let difference = new.wrapping_sub(old);
        let code = History::difference_code(difference);
        if self.history.get(code) == difference {
            return code;
        }
        let code = History::value_code(new);
        if self.history.get(code) == new {
            return code;
        }
        self.history.remember(old, new);
        // Values recur more than differences do, so a difference must be clearly shorter.
        let (kind, literal) = if extra_bytes(zigzag(difference)) + 1 < extra_bytes(new) {
            (LITERAL_DIFFERENCE, zigzag(difference))
        } else {
            (LITERAL_VALUE, new)
        };
        let extra = extra_bytes(literal);
        let end = self.literals.len() + 1 + usize::from(extra);
        // Appending a whole word and truncating is faster than a copy of variable length.
        self.literals.extend(literal.to_le_bytes());
        self.literals.truncate(end);
        kind + extra
    }
}

pub(crate) struct PatchReader<'a> {
    masks: Reader<'a>,
    codes: Reader<'a>,
    literals: &'a [u8],
    history: History,
}

impl<'a> PatchReader<'a> {
    const BAD_LITERALS: Error = Error::Damaged("patch literals");

    pub fn new([masks, codes, literals]: &'a [Vec<u8>; STREAMS]) -> Self {
        Self {
            masks: Reader::new(masks, "patch masks"),
            codes: Reader::new(codes, "patch codes"),
            literals,
            history: History::new(),
        }
    }

    pub fn apply(&mut self, draft: &mut Page) -> Result<(), Error> {
        vectorised(
            #[inline(always)]
            || self.apply_words(draft),
        )
    }

    #[inline(always)]
    fn apply_words(&mut self, draft: &mut Page) -> Result<(), Error> {
        let line_mask = self.masks.word()?;
        let stored_masks = self.masks.take(line_mask.count_ones() as usize)?;
        let mut word_masks = [0; LINES];
        for (line, &mask) in set_bits(line_mask).zip(stored_masks) {
            word_masks[line] = mask;
        }
        // Handle eight lines per loop, because each loop's end is a mispredicted branch.
        let parts = draft.as_chunks_mut::<WORD_SIZE>().0.as_chunks_mut::<64>().0;
        for (mask, part) in words(&word_masks).zip(parts) {
            let codes = self.codes.take(mask.count_ones() as usize)?;
            for (word, &code) in set_bits(mask).zip(codes) {
                part[word] = self
                    .word(code, u64::from_le_bytes(part[word]))?
                    .to_le_bytes();
            }
        }
        Ok(())
    }

    /// Fails if any patch has not been applied.
    pub fn finish(self) -> Result<(), Error> {
        self.masks.finish()?;
        self.codes.finish()?;
        (self.literals == PADDING)
            .then_some(())
            .ok_or(Self::BAD_LITERALS)
    }

    #[inline(always)]
    fn word(&mut self, code: u8, old: u64) -> Result<u64, Error> {
        if code < LITERAL_VALUE {
            let origin = if code < RECENT_VALUE { old } else { 0 };
            return Ok(origin.wrapping_add(self.history.get(code)));
        }
        let len = usize::from(code % 8) + 1;
        let loaded = self.literals.first_chunk().ok_or(Self::BAD_LITERALS)?;
        let literal = u64::from_le_bytes(*loaded) & (u64::MAX >> (8 * (WORD_SIZE - len)));
        self.literals = &self.literals[len..];
        let new = if code < LITERAL_DIFFERENCE {
            literal
        } else {
            old.wrapping_add(unzigzag(literal))
        };
        self.history.remember(old, new);
        Ok(new)
    }
}

/// The number of bytes that `literal` needs beyond the first.
#[expect(clippy::cast_possible_truncation, reason = "at most 7")]
fn extra_bytes(literal: u64) -> u8 {
    ((literal | 1).ilog2() / 8) as u8
}

#[inline(always)]
fn mask_of(bits: impl Iterator<Item = bool>) -> u64 {
    bits.enumerate()
        .fold(0, |mask, (position, bit)| mask | u64::from(bit) << position)
}

#[inline(always)]
fn set_bits(mut mask: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = (mask != 0).then(|| mask.trailing_zeros() as usize);
        mask &= mask.wrapping_sub(1);
        lowest
    })
}
