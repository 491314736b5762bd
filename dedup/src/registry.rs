//! The base pages that images share, found by fingerprint.

use std::collections::HashMap;
use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard, Weak};

use crate::block::{BasePage, Block, DropCounter};
use crate::checksum::checksum;
use crate::fingerprint::Fingerprint;
use crate::table::Table;

/// The base pages of images that may share memory with each other.
///
/// Images own their base pages. The registry only finds them, and shrinks as images are dropped. An
/// image may come to hold any page of another image in its registry, and
/// [`Image::to_bytes`](crate::Image::to_bytes) writes such pages out. So each tenant needs its own
/// registry, and **images that reach a disk must not share a registry with images of instances**,
/// whose memory holds data from requests. Give instances a registry [over](Registry::over) their
/// functions' registry instead.
#[derive(Default)]
pub struct Registry {
    index: RwLock<Index>,
    dropped_blocks: Arc<AtomicUsize>,
    below: Option<Arc<Registry>>,
}

/// A registry's lookup tables. Pages are numbered as [`BasePage`]s of `blocks`.
#[derive(Default)]
pub(crate) struct Index {
    blocks: Vec<Weak<Block>>,
    features: Table,
    positions_by_checksum: HashMap<u64, usize>,
}

/// The block, slot and byte offset at which a registry has a feature.
pub(crate) struct Location<'a> {
    pub block: &'a Weak<Block>,
    pub slot: usize,
    pub offset: u16,
}

impl Registry {
    /// A registry that also finds the pages of `below`, and never adds to them.
    pub fn over(below: Arc<Registry>) -> Registry {
        Self {
            below: Some(below),
            ..Self::default()
        }
    }

    /// The heap bytes of the registry's own tables. Images account for the pages.
    pub fn bytes(&self) -> usize {
        let index = self.write_pruned();
        let dead = self.dropped_blocks.load(Ordering::Relaxed);
        index.features.heap_bytes()
            + index.blocks.capacity() * size_of::<Weak<Block>>()
            + index.positions_by_checksum.capacity() * size_of::<(u64, usize, u8)>()
            + dead * Block::HEADER_BYTES
    }

    /// This registry, and then each registry below it.
    pub(crate) fn layers(&self) -> impl Iterator<Item = &Registry> {
        std::iter::successors(Some(self), |registry| registry.below.as_deref())
    }

    pub(crate) fn read(&self) -> RwLockReadGuard<'_, Index> {
        // The index only suggests pages, so even a half-updated one is safe to use.
        self.index.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// The live block that has exactly these bytes.
    pub(crate) fn existing(&self, packed: &[u8]) -> Option<Arc<Block>> {
        let packed_checksum = checksum(packed);
        self.layers()
            .find_map(|registry| registry.read().existing(packed, packed_checksum))
    }

    /// Returns the live block with these bytes, or creates one and indexes it for later images.
    ///
    /// A feature stays with a block that `is_in_use`, so that images use few blocks. Otherwise it
    /// moves to the new block, or features would scatter over blocks that are each too small a match.
    pub(crate) fn publish(
        &self,
        packed: &[u8],
        fingerprints: &[Fingerprint],
        is_in_use: &dyn Fn(&Arc<Block>) -> bool,
    ) -> Arc<Block> {
        let packed_checksum = checksum(packed);
        let mut index = self.write_pruned();
        if let Some(block) = index.existing(packed, packed_checksum) {
            return block;
        }
        let block = Block::new(packed, Some(DropCounter(self.dropped_blocks.clone())));
        let position = index.blocks.len();
        index.blocks.push(Arc::downgrade(&block));
        index
            .positions_by_checksum
            .insert(packed_checksum, position);
        for (slot, fingerprint) in fingerprints.iter().enumerate() {
            if let Some(page) = BasePage::new(position, slot) {
                for feature in fingerprint.published() {
                    if !index
                        .server_of(feature.key)
                        .is_some_and(|it| is_in_use(&it))
                    {
                        index.features.insert(feature, page.0);
                    }
                }
            }
        }
        block
    }

    /// Locks the index, and prunes it once a quarter of its blocks are dead. That keeps the cost of
    /// pruning constant per block.
    fn write_pruned(&self) -> RwLockWriteGuard<'_, Index> {
        let mut index = self.index.write().unwrap_or_else(PoisonError::into_inner);
        if self.dropped_blocks.load(Ordering::Relaxed) > index.blocks.len() / 4 {
            self.dropped_blocks.store(0, Ordering::Relaxed);
            index.prune();
        }
        index
    }
}

impl fmt::Debug for Registry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Registry").finish_non_exhaustive()
    }
}

impl Index {
    pub fn is_empty(&self) -> bool {
        self.blocks.is_empty()
    }

    pub fn find(&self, key: u32) -> Option<Location<'_>> {
        let place = self.features.get(key)?;
        let page = BasePage(place.page);
        Some(Location {
            block: self.blocks.get(page.block())?,
            slot: page.slot(),
            offset: place.offset,
        })
    }

    /// The live, unretired block that has the feature.
    fn server_of(&self, key: u32) -> Option<Arc<Block>> {
        let block = self.find(key).and_then(|location| location.block.upgrade());
        block.filter(|block| !block.is_retired())
    }

    fn existing(&self, packed: &[u8], packed_checksum: u64) -> Option<Arc<Block>> {
        let position = *self.positions_by_checksum.get(&packed_checksum)?;
        let block = self.blocks.get(position)?.upgrade()?;
        (block.packed() == packed).then_some(block)
    }

    fn prune(&mut self) {
        let mut new_positions = Vec::with_capacity(self.blocks.len());
        let mut live = 0;
        self.blocks.retain(|block| {
            let alive = block.strong_count() > 0;
            new_positions.push(alive.then_some(live));
            live += usize::from(alive);
            alive
        });
        self.blocks.shrink_to_fit();
        self.features.renumber(|page| {
            let page = BasePage(page);
            BasePage::new(new_positions[page.block()]?, page.slot()).map(|page| page.0)
        });
        self.positions_by_checksum = (self.positions_by_checksum.iter())
            .filter_map(|(&checksum, &position)| Some((checksum, new_positions[position]?)))
            .collect();
    }
}
