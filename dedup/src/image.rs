//! A set of pages, held as patches.

use std::fmt;
use std::sync::Arc;

use crate::block::Block;
use crate::frame::Frame;
use crate::patch::STREAMS;

/// A set of pages, held as patches against a parent and against base pages.
///
/// It keeps the base pages that it needs alive, so it outlives any other image
/// and its registry.
pub struct Image {
    pub(crate) page_count: usize,
    /// The checksum of the decoded pages. It also detects a wrong parent or a decoder bug.
    pub(crate) checksum: u64,
    pub(crate) recipes: Frame,
    pub(crate) patches: [Frame; STREAMS],
    pub(crate) blocks: Box<[Arc<Block>]>,
}

/// An image as bytes, with its blocks of base pages kept separate.
pub struct Parts<'a> {
    /// Everything except the blocks. No other image shares it.
    pub manifest: Vec<u8>,
    /// Blocks of base pages. Images that share one give the same bytes for it.
    pub blocks: Vec<&'a [u8]>,
}

impl Image {
    /// The number of blocks that decoding unpacks, each of at most 16 pages.
    pub fn block_count(&self) -> usize {
        self.blocks.len()
    }

    /// The number of pages that decoding gives.
    pub fn page_count(&self) -> usize {
        self.page_count
    }

    /// The bytes of memory held for the image. Each block of base pages is split evenly between the
    /// images that hold it now, so the figure changes as other images come and go.
    pub fn stored_bytes(&self) -> usize {
        let streams = self.streams().map(|frame| frame.stored().len());
        let shares = self.blocks.iter().map(Block::share_of_bytes);
        size_of::<Self>() + size_of_val(&*self.blocks) + streams.chain(shares).sum::<usize>()
    }

    pub(crate) fn streams(&self) -> impl Iterator<Item = &Frame> {
        std::iter::once(&self.recipes).chain(&self.patches)
    }
}

impl fmt::Debug for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Image")
            .field("page_count", &self.page_count)
            .field("stored_bytes", &self.stored_bytes())
            .finish_non_exhaustive()
    }
}
