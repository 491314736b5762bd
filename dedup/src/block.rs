//! Base pages, compressed a few at a time.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::PAGE_SIZE;

/// The most pages in a block. Larger blocks compress better, but a reference
/// to one page keeps all of them alive and decompresses all of them.
pub(crate) const BLOCK_PAGES: u32 = 16;
pub(crate) const BLOCK_BYTES: usize = BLOCK_PAGES as usize * PAGE_SIZE;

/// A block is retired once the excess of the patches against it totals this multiple of its own size. If its
/// replacement fits no better, the replacement wastes at most one part in this many.
const RETIREMENT_FACTOR: usize = 8;

/// A group of compressed base pages. It depends on nothing else, and images share whole blocks.
pub(crate) struct Block {
    packed: Box<[u8]>,
    /// The estimated bytes of later images' patches against it, beyond the usual.
    patch_bytes: AtomicUsize,
    _drop_counter: Option<DropCounter>,
}

impl Block {
    /// The heap bytes of an `Arc<Block>` apart from its pages. Even a `Weak` keeps them allocated.
    pub const HEADER_BYTES: usize = size_of::<Self>() + 2 * size_of::<usize>();

    pub fn new(packed: &[u8], counter: Option<DropCounter>) -> Arc<Self> {
        Arc::new(Self {
            packed: packed.into(),
            patch_bytes: AtomicUsize::new(0),
            _drop_counter: counter,
        })
    }

    pub fn packed(&self) -> &[u8] {
        &self.packed
    }

    /// The block's heap bytes divided by the number of its holders.
    pub fn share_of_bytes(self: &Arc<Self>) -> usize {
        (Self::HEADER_BYTES + self.packed.len()).div_ceil(Arc::strong_count(self))
    }

    pub fn add_patch_bytes(&self, patch_bytes: usize) {
        self.patch_bytes.fetch_add(patch_bytes, Ordering::Relaxed);
    }

    /// Whether patches against this block have cost so much that new images should not use it. The
    /// next image's pages then become base pages, and later images use those instead.
    pub fn is_retired(&self) -> bool {
        self.patch_bytes.load(Ordering::Relaxed)
            > RETIREMENT_FACTOR * self.packed.len().max(PAGE_SIZE)
    }
}

/// A base page's number: its block's position in a list of blocks, and its slot in that block.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct BasePage(pub u32);

impl BasePage {
    /// Returns `None` if the number does not fit in 32 bits.
    pub fn new(block: usize, slot: usize) -> Option<Self> {
        let number = block * BLOCK_PAGES as usize + slot;
        number.try_into().ok().map(Self)
    }

    pub fn block(self) -> usize {
        (self.0 / BLOCK_PAGES) as usize
    }

    pub fn slot(self) -> usize {
        (self.0 % BLOCK_PAGES) as usize
    }
}

/// When dropped, tells a registry that one of its blocks is gone, without taking its lock.
pub(crate) struct DropCounter(pub Arc<AtomicUsize>);

impl Drop for DropCounter {
    fn drop(&mut self) {
        self.0.fetch_add(1, Ordering::Relaxed);
    }
}
