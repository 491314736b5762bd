//! Base pages, compressed a few at a time.

use std::sync::Arc;

use zstd::zstd_safe::DCtx;

use crate::frame::Frame;
use crate::registry::Membership;
use crate::{Error, PAGE_SIZE, Page};

/// The most pages in a block. Larger blocks compress better, but a reference
/// to one page keeps all of them alive and decompresses all of them.
pub(crate) const BLOCK_PAGES: u32 = 16;

/// Base pages that depend on nothing else, and the unit of sharing between images.
pub(crate) struct Block {
    frame: Frame,
    _membership: Option<Membership>,
}

impl Block {
    /// The heap of an `Arc<Block>` beside its frame, which even a `Weak` keeps.
    pub const HEADER_BYTES: usize = size_of::<Self>() + 2 * size_of::<usize>();

    pub fn new(frame: Frame, membership: Option<Membership>) -> Arc<Self> {
        Arc::new(Self {
            frame,
            _membership: membership,
        })
    }

    pub fn frame(&self) -> &Frame {
        &self.frame
    }

    /// One holder's part of the block's heap.
    pub fn share_of_bytes(self: &Arc<Self>) -> usize {
        (Self::HEADER_BYTES + self.frame.stored().len()).div_ceil(Arc::strong_count(self))
    }
}

/// Decompresses a block's frame into `buffer`.
pub(crate) fn unpack<'a>(
    frame: &Frame,
    context: &mut DCtx,
    buffer: &'a mut Vec<u8>,
) -> Result<&'a [Page], Error> {
    frame.decompress(BLOCK_PAGES as usize * PAGE_SIZE, context, buffer)?;
    match buffer.as_chunks() {
        (pages, []) => Ok(pages),
        _ => Err(Error::Damaged("block of base pages")),
    }
}

/// A base page, as its block's position in some list and its own in the block.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct BasePage(pub u32);

impl BasePage {
    /// `None` if the list is longer than pages can be numbered.
    pub fn new(block: usize, slot: usize) -> Option<Self> {
        u32::try_from(block * BLOCK_PAGES as usize + slot)
            .ok()
            .map(Self)
    }

    pub fn block(self) -> usize {
        (self.0 / BLOCK_PAGES) as usize
    }

    pub fn slot(self) -> usize {
        (self.0 % BLOCK_PAGES) as usize
    }
}
