//! How each page of an image is put together.
//!
//! A page starts as zeros, pieces of other pages are copied in, and a patch
//! corrects what still differs. So a zero page has neither, a page equal to a
//! known one has one piece, and shifted data has a piece from each page that
//! it straddles.
//!
//! The recipes of an image are one stream, in order of page index:
//!
//! ```text
//! recipe = varint  pages skipped since the previous recipe
//!          varint  2 × pieces + 1 if it has a patch
//!          piece*
//! piece  = byte    BASE | PARTIAL
//!          varint  zigzag of its source's number: a parent's page less this
//!                  page's index, or a base page less the previous base page
//!          if PARTIAL: byte first line, byte end line, varint zigzag of shift
//! ```

use std::ops::Range;

use crate::block::BasePage;
use crate::pages::{LINE_SIZE, LINES};
use crate::wire::{Reader, put_varint, unzigzag, zigzag};
use crate::{Error, PAGE_SIZE, Page, PageIndex};

/// The most pieces in one page.
pub(crate) const MAX_PIECES: usize = LINES;
/// The most bytes that one stored recipe can take.
pub(crate) const MAX_RECIPE_BYTES: usize = 6 + 10 * MAX_PIECES;

const BASE: u8 = 1;
const PARTIAL: u8 = 2;

/// A page that pieces are copied from. Neither kind is itself a patch, so there are no chains.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Source {
    Parent(PageIndex),
    Base(BasePage),
}

/// Which lines of a page a piece fills, and from where in its source.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Span {
    pub first_line: u8,
    pub end_line: u8,
    /// An offset in the page plus this number of bytes is the offset in the source.
    pub shift: i16,
}

impl Span {
    pub const WHOLE: Self = Self::shifted(0);

    /// A span of all lines of a page.
    #[expect(clippy::cast_possible_truncation, reason = "a page has 64 lines")]
    pub const fn shifted(shift: i16) -> Self {
        Self {
            first_line: 0,
            end_line: LINES as u8,
            shift,
        }
    }

    /// Copies the span, except where the shift leads outside `source`.
    pub fn copy(self, source: &Page, page: &mut Page) {
        let inside =
            |offset: usize, shift: isize| offset.saturating_add_signed(shift).min(PAGE_SIZE);
        let moved =
            |range: Range<usize>, shift| inside(range.start, shift)..inside(range.end, shift);
        let lines = usize::from(self.first_line)..usize::from(self.end_line);
        let shift = isize::from(self.shift);
        let from = moved(lines.start * LINE_SIZE..lines.end * LINE_SIZE, shift);
        page[moved(from.clone(), -shift)].copy_from_slice(&source[from]);
    }

    fn read(reader: &mut Reader) -> Result<Self, Error> {
        let [first_line, end_line] = reader.array()?;
        i16::try_from(unzigzag(reader.varint()?).cast_signed())
            .ok()
            .filter(|_| first_line < end_line && usize::from(end_line) <= LINES)
            .map(|shift| Self {
                first_line,
                end_line,
                shift,
            })
            .ok_or(reader.damaged())
    }
}

/// A part of a page that is copied from another.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Piece {
    pub source: Source,
    pub span: Span,
}

/// The earlier values from which the next recipe's numbers are stored as differences.
#[derive(Default)]
struct Context {
    next_index: u64,
    previous_base: u32,
}

#[derive(Default)]
pub(crate) struct RecipeWriter {
    stream: Vec<u8>,
    context: Context,
}

impl RecipeWriter {
    /// Appends a page's recipe. `index` must be greater than all earlier indexes.
    pub fn push(&mut self, index: PageIndex, pieces: &[Piece], patched: bool) {
        let Self { stream, context } = self;
        put_varint(stream, u64::from(index.0) - context.next_index);
        context.next_index = u64::from(index.0) + 1;
        put_varint(stream, 2 * pieces.len() as u64 + u64::from(patched));
        for &Piece { source, span } in pieces {
            let (kind, number, origin) = match source {
                Source::Parent(page) => (0, page.0, index.0),
                Source::Base(page) => {
                    let previous = std::mem::replace(&mut context.previous_base, page.0);
                    (BASE, page.0, previous)
                }
            };
            let partial = span != Span::WHOLE;
            stream.push(if partial { kind | PARTIAL } else { kind });
            let distance = u64::from(number).wrapping_sub(origin.into());
            put_varint(stream, zigzag(distance));
            if partial {
                stream.extend([span.first_line, span.end_line]);
                put_varint(stream, zigzag(i64::from(span.shift).cast_unsigned()));
            }
        }
    }

    pub fn finish(self) -> Vec<u8> {
        self.stream
    }
}

pub(crate) struct RecipeReader<'a> {
    reader: Reader<'a>,
    context: Context,
}

impl<'a> RecipeReader<'a> {
    pub fn new(stream: &'a [u8]) -> Self {
        Self {
            reader: Reader::new(stream, "recipes"),
            context: Context::default(),
        }
    }

    /// Hands the next page's pieces to `on_piece`; returns its index and whether it has a patch.
    pub fn next(&mut self, mut on_piece: impl FnMut(Piece)) -> Result<(PageIndex, bool), Error> {
        let skipped: u32 = self.reader.varint()?;
        let index = self.page_number(self.context.next_index + u64::from(skipped))?;
        self.context.next_index = u64::from(index) + 1;
        let head: usize = self.reader.varint()?;
        if head / 2 > MAX_PIECES {
            return Err(self.reader.damaged());
        }
        for _ in 0..head / 2 {
            on_piece(self.piece(index)?);
        }
        Ok((PageIndex(index), head % 2 == 1))
    }

    pub fn finish(self) -> Result<(), Error> {
        self.reader.finish()
    }

    fn piece(&mut self, index: u32) -> Result<Piece, Error> {
        let kind = self.reader.byte()?;
        let distance = unzigzag(self.reader.varint()?);
        let from = |origin: u32| self.page_number(distance.wrapping_add(origin.into()));
        let source = if kind & BASE == 0 {
            Source::Parent(PageIndex(from(index)?))
        } else {
            self.context.previous_base = from(self.context.previous_base)?;
            Source::Base(BasePage(self.context.previous_base))
        };
        let span = match kind & !BASE {
            0 => Span::WHOLE,
            PARTIAL => Span::read(&mut self.reader)?,
            _ => return Err(self.reader.damaged()),
        };
        Ok(Piece { source, span })
    }

    fn page_number(&self, number: u64) -> Result<u32, Error> {
        u32::try_from(number).map_err(|_| self.reader.damaged())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_span_copies_the_bytes_that_lie_in_both_pages(
            lines in (0..64_u8).prop_flat_map(|first| (Just(first), first + 1..=64)),
            shift in prop_oneof![-4200..4200_i16, any::<i16>()],
        ) {
            let source: Page = std::array::from_fn(|at| u8::try_from(at % 251).unwrap() + 1);
            let (first_line, end_line) = lines;
            let mut page = [0; PAGE_SIZE];
            Span { first_line, end_line, shift }.copy(&source, &mut page);
            for (at, &byte) in page.iter().enumerate() {
                let covered = (first_line.into()..end_line.into()).contains(&(at / LINE_SIZE));
                let from = at.checked_add_signed(shift.into()).filter(|_| covered);
                prop_assert_eq!(byte, from.and_then(|from| source.get(from)).map_or(0, |b| *b));
            }
        }
    }
}
