//! The base pages within reach of one encoding: the image's own, and the registry's.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use zstd::zstd_safe::{CCtx, DCtx};

use crate::block::{self, BLOCK_PAGES, BasePage, Block};
use crate::fingerprint::Fingerprint;
use crate::frame::{Effort, Frame};
use crate::table::Table;
use crate::{Page, Registry};

/// A page on the shelf. It gets its number in the image only once a recipe uses it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Shelved(BasePage);

enum Content<'a> {
    /// Pages of the input that resembled nothing, yet to be compressed.
    Own {
        pages: Vec<&'a Page>,
        fingerprints: Vec<Fingerprint>,
    },
    /// A block of the registry, decompressed at first need.
    Shared {
        block: Arc<Block>,
        unpacked: Option<Vec<u8>>,
    },
}

struct Entry<'a> {
    content: Content<'a>,
    position_in_image: Option<usize>,
}

pub(crate) struct Shelf<'a> {
    registry: Option<&'a Registry>,
    entries: Vec<Entry<'a>>,
    /// The entry that takes the next own page.
    filling: Option<usize>,
    own_features: Table,
    /// Entries hold their blocks, so these addresses cannot be reused.
    entries_by_address: HashMap<*const Block, usize>,
    blocks_in_image: usize,
    unpacks_left: usize,
    context: DCtx<'static>,
}

impl<'a> Shelf<'a> {
    /// A shelf for an image of `page_count` pages.
    pub fn new(registry: Option<&'a Registry>, page_count: usize) -> Self {
        Self {
            registry,
            entries: Vec::new(),
            filling: None,
            own_features: Table::default(),
            entries_by_address: HashMap::new(),
            blocks_in_image: 0,
            // Bounds what matches scattered over many blocks cost: time and
            // memory now, and again at each decoding.
            unpacks_left: 8 + 2 * page_count / BLOCK_PAGES as usize,
            context: DCtx::create(),
        }
    }

    /// The page and offset at which the image's own base pages have a feature.
    pub fn find_own(&self, key: u32) -> Option<(Shelved, u16)> {
        let place = self.own_features.get(key)?;
        Some((Shelved(BasePage(place.page)), place.offset))
    }

    /// The page and offset at which the registry has a feature.
    pub fn find_shared(&mut self, key: u32) -> Option<(Shelved, u16)> {
        self.registry?.layers().find_map(|registry| {
            let index = registry.read();
            let sighting = index.find(key)?;
            let entry = self.entry_of(sighting.block)?;
            let page = BasePage::new(entry, sighting.slot)?;
            Some((Shelved(page), sighting.offset))
        })
    }

    /// The content of `page`, or `None` if no more blocks may be decompressed.
    pub fn read(&mut self, Shelved(page): Shelved) -> Option<&Page> {
        match &mut self.entries[page.block()].content {
            Content::Own { pages, .. } => pages.get(page.slot()).copied(),
            Content::Shared { block, unpacked } => {
                if unpacked.is_none() {
                    self.unpacks_left = self.unpacks_left.checked_sub(1)?;
                    let mut buffer = Vec::new();
                    block::unpack(block.frame(), &mut self.context, &mut buffer).ok()?;
                    *unpacked = Some(buffer);
                }
                unpacked.as_ref()?.as_chunks().0.get(page.slot())
            }
        }
    }

    /// Whether the image already holds the block of `page`.
    pub fn is_held(&self, Shelved(page): Shelved) -> bool {
        self.entries[page.block()].position_in_image.is_some()
    }

    /// Makes the image hold the block of `page`, and returns the page's number there.
    pub fn hold(&mut self, Shelved(page): Shelved) -> BasePage {
        let position = self.entries[page.block()]
            .position_in_image
            .get_or_insert_with(|| {
                self.blocks_in_image += 1;
                self.blocks_in_image - 1
            });
        number(*position, page.slot())
    }

    /// Makes `page` a base page.
    pub fn add(&mut self, page: &'a Page, fingerprint: Fingerprint) -> Shelved {
        let entry = self.filling.take().unwrap_or_else(|| {
            self.push(Content::Own {
                pages: Vec::new(),
                fingerprints: Vec::new(),
            })
        });
        let Content::Own {
            pages,
            fingerprints,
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
        self.filling = (pages.len() < BLOCK_PAGES as usize).then_some(entry);
        Shelved(added)
    }

    /// The blocks that the image holds, its own being compressed and published.
    pub fn finish(
        mut self,
        effort: Effort,
        context: &mut CCtx,
        cancelled: &dyn Fn() -> bool,
    ) -> Option<Box<[Arc<Block>]>> {
        self.entries
            .retain(|entry| entry.position_in_image.is_some());
        self.entries.sort_by_key(|entry| entry.position_in_image);
        let mut buffer = Vec::new();
        let blocks = self.entries.into_iter().map(|entry| match entry.content {
            Content::Shared { block, .. } => Some(block),
            Content::Own { .. } if cancelled() => None,
            Content::Own {
                pages,
                fingerprints,
            } => {
                buffer.clear();
                pages
                    .iter()
                    .for_each(|&page| buffer.extend_from_slice(page));
                let frame = Frame::compress(&buffer, effort, context);
                Some(match self.registry {
                    Some(registry) => registry.publish(frame, &fingerprints),
                    None => Block::new(frame, None),
                })
            }
        });
        blocks.collect()
    }

    fn entry_of(&mut self, block: &Weak<Block>) -> Option<usize> {
        if let Some(&entry) = self.entries_by_address.get(&block.as_ptr()) {
            return Some(entry);
        }
        let entry = self.push(Content::Shared {
            block: block.upgrade()?,
            unpacked: None,
        });
        self.entries_by_address.insert(block.as_ptr(), entry);
        Some(entry)
    }

    fn push(&mut self, content: Content<'a>) -> usize {
        self.entries.push(Entry {
            content,
            position_in_image: None,
        });
        self.entries.len() - 1
    }
}

fn number(block: usize, slot: usize) -> BasePage {
    BasePage::new(block, slot).expect("16 TiB of base pages do not fit in memory")
}
