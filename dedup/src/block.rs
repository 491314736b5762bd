//! Base pages, compressed a few at a time.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::PAGE_SIZE;

/// The most pages in a block. Larger blocks compress better, but a reference
/// to one page keeps all of them alive and decompresses all of them.
pub(crate) const BLOCK_PAGES: u32 = 16;
pub(crate) const BLOCK_BYTES: usize = BLOCK_PAGES as usize * PAGE_SIZE;

/// How many times its own size the patches against a block may cost before it is
/// replaced. If the new one serves no better, that wastes one part in so many.
const PROMOTION_DEBT: usize = 8;

/// Base pages that depend on nothing else, and the unit of sharing between images.
pub(crate) struct Block {
    packed: Box<[u8]>,
    /// The estimated bytes of all patches that later images made against it.
    debt: AtomicUsize,
    _membership: Option<Membership>,
}

impl Block {
    /// The heap of an `Arc<Block>` beside its pages, which even a `Weak` keeps.
    pub const HEADER_BYTES: usize = size_of::<Self>() + 2 * size_of::<usize>();

    pub fn new(packed: &[u8], membership: Option<Membership>) -> Arc<Self> {
        Arc::new(Self {
            packed: packed.into(),
            debt: AtomicUsize::new(0),
            _membership: membership,
        })
    }

    pub fn packed(&self) -> &[u8] {
        &self.packed
    }

    /// One holder's part of the block's heap.
    pub fn share_of_bytes(self: &Arc<Self>) -> usize {
        (Self::HEADER_BYTES + self.packed.len()).div_ceil(Arc::strong_count(self))
    }

    pub fn add_debt(&self, patch_bytes: usize) {
        self.debt.fetch_add(patch_bytes, Ordering::Relaxed);
    }

    /// Whether it fits its many dependants so badly that it gets no more. The next
    /// image's pages are then promoted to base pages, and serve those after it.
    pub fn is_retired(&self) -> bool {
        self.debt.load(Ordering::Relaxed) > PROMOTION_DEBT * self.packed.len().max(PAGE_SIZE)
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

/// Tells a registry that one of its blocks is gone, without taking its lock.
pub(crate) struct Membership(pub Arc<AtomicUsize>);

impl Drop for Membership {
    fn drop(&mut self) {
        self.0.fetch_add(1, Ordering::Relaxed);
    }
}
