//! The base pages that one encoding can use: the image's own, and the registry's.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Weak};

use zstd::zstd_safe::CCtx;

use crate::block::{BLOCK_PAGES, BasePage, Block};
use crate::fingerprint::Fingerprint;
use crate::frame::Effort;
use crate::packing::{Packing, Unpacker};
use crate::table::Table;
use crate::{Page, Registry};

/// The votes that a block of the registry needs before it is worth decompressing.
const MIN_VOTES: usize = 5;
/// The bytes of patch that a piece would need against any base page, however well it fits.
const USUAL_PATCH_BYTES: u16 = 512;

/// A page in a [`BaseSet`]. It gets its number in the image only once a recipe uses it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct BaseRef(BasePage);

impl BaseRef {
    /// The page `step` slots away, unless that is in another block.
    pub fn neighbour(self, step: i32) -> Option<Self> {
        let page = BasePage(self.0.0.checked_add_signed(step)?);
        (page.block() == self.0.block()).then_some(Self(page))
    }
}

enum Content<'a> {
    /// Input pages that resembled no known page. They are compressed at the end.
    Own {
        packing: Packing,
        pages: Vec<&'a Page>,
        fingerprints: Vec<Fingerprint>,
    },
    /// A block of the registry, decompressed at first need.
    Shared {
        block: Arc<Block>,
        unpacked: Option<Vec<u8>>,
        /// The estimated bytes of this image's patches against the block, beyond the usual. `None` for a block of a
        /// lower registry, which this image must not affect.
        patch_bytes: Option<usize>,
    },
}

struct Entry<'a> {
    content: Content<'a>,
    votes: usize,
    position_in_image: Option<usize>,
}

pub(crate) struct BaseSet<'a> {
    registry: Option<&'a Registry>,
    has_shared: bool,
    entries: Vec<Entry<'a>>,
    /// For each packing, the entry to which the image's next own base page is added.
    filling: [Option<usize>; 2],
    own_features: Table,
    /// Entries hold their blocks, so these addresses cannot be reused.
    entries_by_address: HashMap<*const Block, usize>,
    blocks_in_image: usize,
    unpacks_left: usize,
    unpacker: Unpacker,
}

impl<'a> BaseSet<'a> {
    pub fn new(registry: Option<&'a Registry>, page_count: usize) -> Self {
        Self {
            registry,
            has_shared: registry.is_some_and(|it| !it.layers().all(|it| it.read().is_empty())),
            entries: Vec::new(),
            filling: [None; 2],
            own_features: Table::default(),
            entries_by_address: HashMap::new(),
            blocks_in_image: 0,
            // Bounds the time and memory that matches scattered over many blocks can cost, both now
            // and at each decoding.
            unpacks_left: 8 + 2 * page_count / BLOCK_PAGES as usize,
            unpacker: Unpacker::default(),
        }
    }

    /// Whether the registry had any pages when encoding began.
    pub fn has_shared(&self) -> bool {
        self.has_shared
    }

    /// The page and offset at which the image's own base pages have a feature.
    pub fn find_own(&self, key: u32) -> Option<(BaseRef, u16)> {
        let place = self.own_features.get(key)?;
        Some((BaseRef(BasePage(place.page)), place.offset))
    }

    /// The page and offset at which the registry has a feature.
    pub fn find_shared(&mut self, key: u32) -> Option<(BaseRef, u16)> {
        let mut layers = self.registry?.layers().enumerate();
        layers.find_map(|(depth, registry)| {
            let index = registry.read();
            let location = index.find(key)?;
            let entry = self.entry_of(location.block, depth == 0)?;
            let page = BasePage::new(entry, location.slot)?;
            Some((BaseRef(page), location.offset))
        })
    }

    /// The content of `page`, or `None` if its block is not to be decompressed.
    pub fn read(&mut self, BaseRef(page): BaseRef) -> Option<&Page> {
        if !self.is_worth_reading(BaseRef(page)) {
            return None;
        }
        match &mut self.entries[page.block()].content {
            Content::Own { pages, .. } => pages.get(page.slot()).copied(),
            Content::Shared {
                block, unpacked, ..
            } => {
                if unpacked.is_none() {
                    self.unpacks_left = self.unpacks_left.checked_sub(1)?;
                    let mut buffer = Vec::new();
                    self.unpacker.unpack(block.packed(), &mut buffer).ok()?;
                    *unpacked = Some(buffer);
                }
                unpacked.as_ref()?.as_chunks().0.get(page.slot())
            }
        }
    }

    pub fn is_held(&self, BaseRef(page): BaseRef) -> bool {
        self.entries[page.block()].position_in_image.is_some()
    }

    /// Votes for the block of `page`, which looks like the best source for a page of the image.
    pub fn want(&mut self, BaseRef(page): BaseRef) {
        self.entries[page.block()].votes += 1;
    }

    /// Whether the block of `page` is the image's own, or has enough votes.
    pub fn is_worth_reading(&self, BaseRef(page): BaseRef) -> bool {
        let entry = &self.entries[page.block()];
        entry.votes >= MIN_VOTES || matches!(entry.content, Content::Own { .. })
    }

    /// Adds what is unusual of `cost` bytes of patch to the total for the block of `page`.
    pub fn charge(&mut self, BaseRef(page): BaseRef, cost: u16) {
        if let Content::Shared {
            patch_bytes: Some(patch_bytes),
            ..
        } = &mut self.entries[page.block()].content
        {
            *patch_bytes += usize::from(cost.saturating_sub(USUAL_PATCH_BYTES));
        }
    }

    /// Makes the image hold the block of `page`, and returns the page's number there.
    pub fn hold(&mut self, BaseRef(page): BaseRef) -> BasePage {
        let position = self.entries[page.block()]
            .position_in_image
            .get_or_insert_with(|| {
                self.blocks_in_image += 1;
                self.blocks_in_image - 1
            });
        number(*position, page.slot())
    }

    pub fn add(&mut self, page: &'a Page, fingerprint: Fingerprint) -> BaseRef {
        let packing = Packing::suited_to(page);
        let entry = self.filling[packing as usize].take().unwrap_or_else(|| {
            self.push(Content::Own {
                packing,
                pages: Vec::new(),
                fingerprints: Vec::new(),
            })
        });
        let Content::Own {
            pages,
            fingerprints,
            ..
        } = &mut self.entries[entry].content
        else {
            unreachable!("only own entries are filled");
        };
        let added = number(entry, pages.len());
        for feature in fingerprint.published() {
            self.own_features.insert(feature, added.0);
        }
        pages.push(page);
        fingerprints.push(fingerprint);
        self.filling[packing as usize] = (pages.len() < BLOCK_PAGES as usize).then_some(entry);
        BaseRef(added)
    }

    /// Returns the blocks that the image holds, after compressing and publishing its own. Returns
    /// `None` if cancelled.
    pub fn finish(
        mut self,
        effort: Effort,
        context: &mut CCtx,
        cancelled: &dyn Fn() -> bool,
    ) -> Option<Box<[Arc<Block>]>> {
        self.entries
            .retain(|entry| entry.position_in_image.is_some());
        self.entries.sort_by_key(|entry| entry.position_in_image);
        let shared = self
            .entries
            .iter()
            .filter_map(|entry| match &entry.content {
                Content::Shared { block, .. } => Some(Arc::as_ptr(block)),
                Content::Own { .. } => None,
            });
        let shared: HashSet<_> = shared.collect();
        let is_in_use = |block: &Arc<Block>| shared.contains(&Arc::as_ptr(block));
        let blocks = self.entries.into_iter().map(|entry| match entry.content {
            Content::Shared {
                block, patch_bytes, ..
            } => {
                block.add_patch_bytes(patch_bytes.unwrap_or(0));
                Some(block)
            }
            Content::Own { .. } if cancelled() => None,
            Content::Own {
                packing,
                pages,
                fingerprints,
            } => {
                let packed = packing.pack(&pages, effort, context);
                Some(match self.registry {
                    Some(registry) => registry.publish(&packed, &fingerprints, &is_in_use),
                    None => Block::new(&packed, None),
                })
            }
        });
        blocks.collect()
    }

    fn entry_of(&mut self, block: &Weak<Block>, is_charged: bool) -> Option<usize> {
        if let Some(&entry) = self.entries_by_address.get(&block.as_ptr()) {
            return Some(entry);
        }
        let entry = self.push(Content::Shared {
            block: block.upgrade().filter(|block| !block.is_retired())?,
            patch_bytes: is_charged.then_some(0),
            unpacked: None,
        });
        self.entries_by_address.insert(block.as_ptr(), entry);
        Some(entry)
    }

    fn push(&mut self, content: Content<'a>) -> usize {
        self.entries.push(Entry {
            content,
            votes: 0,
            position_in_image: None,
        });
        self.entries.len() - 1
    }
}

fn number(block: usize, slot: usize) -> BasePage {
    BasePage::new(block, slot).expect("16 TiB of base pages do not fit in memory")
}
