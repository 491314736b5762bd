//! Turning pages into recipes, patches and base pages.
//!
//! A first pass looks each page up in the registry, and counts how many pages could use each block.
//! The second pass encodes the pages, using only the blocks that enough pages could use.

use zstd::zstd_safe::CCtx;

use crate::bases::{BaseRef, BaseSet};
use crate::candidates::{Candidate, Candidates, Known};
use crate::checksum::{PagesChecksum, checksum};
use crate::fingerprint::{Feature, Fingerprint};
use crate::frame::{Effort, Frame};
use crate::pages::ZERO_PAGE;
use crate::patch::PatchWriter;
use crate::plan::Plan;
use crate::recipe::{Piece, RecipeWriter, Source, Span};
use crate::{Image, Page, PageIndex, Pages, Parent, Registry};

/// The most similar pages that one page is compared with, which bounds its time.
const MAX_CANDIDATES: usize = 4;
/// Each page votes for the blocks of this many candidates, because shifted data spans two pages.
const VOTES_PER_PAGE: usize = 2;
/// The bytes that a piece must save to be worth holding and decompressing another block.
const NEW_BLOCK_COST: u32 = 128;
/// A shift by a whole page.
const PAGE_SHIFT: i16 = 4096;
/// Beyond this many new base pages, 32 MiB, hard compression takes too long.
const MANY_BASE_PAGES: usize = 8192;
/// The number of pages between two checks for cancellation.
const PAGES_PER_POLL: usize = 16;

impl Image {
    /// Encodes those of `pages` that differ from the parent's, in time linear in their number.
    ///
    /// With a registry, the image uses base pages of earlier images and offers
    /// its own to later ones.
    pub fn encode(pages: &Pages, parent: &dyn Parent, registry: Option<&Registry>) -> Image {
        Self::try_encode(pages, parent, registry, &|| false).expect("nothing cancels it")
    }

    /// Like [`Image::encode`], but returns `None` once `cancelled` is true. It is checked every few
    /// pages.
    pub fn try_encode(
        pages: &Pages,
        parent: &dyn Parent,
        registry: Option<&Registry>,
        cancelled: &dyn Fn() -> bool,
    ) -> Option<Image> {
        let mut encoder = Encoder {
            parent,
            bases: BaseSet::new(registry, pages.len()),
            recipes: RecipeWriter::default(),
            patches: PatchWriter::new(),
            own_base_pages: 0,
        };
        let goes_on = |position: usize| {
            (!position.is_multiple_of(PAGES_PER_POLL) || !cancelled()).then_some(())
        };
        let mut pages_checksum = PagesChecksum::default();
        let mut changed = Vec::new();
        for (position, (index, page)) in pages.iter().enumerate() {
            goes_on(position)?;
            if page != parent.page(index) {
                let page_info = encoder.look_up(index, page);
                pages_checksum.add(index, page_info.checksum);
                changed.push(page_info);
            }
        }
        let page_count = changed.len();
        for (position, page_info) in changed.into_iter().enumerate() {
            goes_on(position)?;
            encoder.add(page_info);
        }
        // If base pages are many and most of an image, compressing them dominates the time, so be
        // fast. Otherwise there is time to compress them harder.
        let effort = if encoder.own_base_pages > MANY_BASE_PAGES.max(page_count / 2) {
            Effort::Fast
        } else {
            Effort::Small
        };
        let mut context = CCtx::create();
        let blocks = encoder.bases.finish(effort, &mut context, cancelled)?;
        let mut compress = |stream: Vec<u8>| Frame::compress(&stream, Effort::Small, &mut context);
        Some(Image {
            page_count,
            checksum: pages_checksum.finish(),
            recipes: compress(encoder.recipes.finish()),
            patches: encoder.patches.finish().map(compress),
            blocks,
        })
    }
}

/// A changed page, with the results of the first pass.
struct Changed<'a> {
    index: PageIndex,
    page: &'a Page,
    checksum: u64,
    lookup: Lookup,
}

/// The result of looking a page up in the registry.
enum Lookup {
    /// No lookup was made, because the registry is empty or the page is all zeros.
    Unknown,
    /// The registry has a page with the same checksum.
    Equal(Known),
    Similar(Box<Fingerprint>, Candidates),
}

struct Encoder<'a> {
    parent: &'a dyn Parent,
    bases: BaseSet<'a>,
    recipes: RecipeWriter,
    patches: PatchWriter,
    own_base_pages: usize,
}

impl<'a> Encoder<'a> {
    fn look_up(&mut self, index: PageIndex, page: &'a Page) -> Changed<'a> {
        let checksum = checksum(page);
        let lookup = if !self.bases.has_shared() || *page == ZERO_PAGE {
            Lookup::Unknown
        } else if let Some((shared, _)) = self.find_shared(Feature::whole_page(checksum).key) {
            self.bases.want(shared);
            Lookup::Equal(Known::Base(shared))
        } else {
            let fingerprint = Fingerprint::of(page, checksum);
            let mut candidates = self.shared_candidates(&fingerprint);
            for candidate in candidates.ranked().iter().take(VOTES_PER_PAGE) {
                if let Known::Base(base) = candidate.page {
                    self.bases.want(base);
                }
            }
            Lookup::Similar(Box::new(fingerprint), candidates)
        };
        Changed {
            index,
            page,
            checksum,
            lookup,
        }
    }

    fn add(&mut self, changed: Changed<'a>) {
        let (index, page, checksum) = (changed.index, changed.page, changed.checksum);
        if *page == ZERO_PAGE {
            return self.recipes.push(index, &[], false);
        }
        let shared = match changed.lookup {
            Lookup::Equal(shared) => Some(shared),
            _ => None,
        };
        let local = self.find_local(Feature::whole_page(checksum).key);
        let mut alike = local.map(|(known, _)| known).chain(shared);
        if let Some(equal) = alike.find(|&known| self.read(known) == Some(page)) {
            return self.add_copy(index, equal);
        }
        let mut plan = Plan::new(page);
        plan.consider(Known::Parent(index), self.parent.page(index), 0, 0);
        if !plan.is_good_enough() {
            let (fingerprint, candidates) = match changed.lookup {
                Lookup::Similar(fingerprint, candidates) => (*fingerprint, candidates),
                Lookup::Unknown | Lookup::Equal(_) => {
                    let fingerprint = Fingerprint::of(page, checksum);
                    let candidates = self.shared_candidates(&fingerprint);
                    (fingerprint, candidates)
                }
            };
            self.improve(&mut plan, index, &fingerprint, candidates);
            if !plan.is_worth_patching() {
                let base = self.bases.add(page, fingerprint);
                self.own_base_pages += 1;
                return self.add_copy(index, Known::Base(base));
            }
        }
        self.add_planned(index, page, &plan);
    }

    fn shared_candidates(&mut self, fingerprint: &Fingerprint) -> Candidates {
        let mut candidates = Candidates::default();
        if self.bases.has_shared() {
            for feature in fingerprint.probes() {
                if let Some((page, offset)) = self.find_shared(feature.key) {
                    candidates.add(feature, Known::Base(page), offset);
                }
            }
        }
        candidates
    }

    /// Offers `plan` the known pages that share the most features with the page being encoded.
    fn improve(
        &mut self,
        plan: &mut Plan<Known>,
        index: PageIndex,
        fingerprint: &Fingerprint,
        mut candidates: Candidates,
    ) {
        for feature in fingerprint.probes() {
            for (page, offset) in self.find_local(feature.key) {
                candidates.add(feature, page, offset);
            }
        }
        candidates.retain(|other| match other.page {
            Known::Parent(other_index) => (other_index, other.shift) != (index, 0),
            Known::Base(base) => self.bases.is_worth_reading(base),
        });
        for &Candidate { page, shift, .. } in candidates.ranked().iter().take(MAX_CANDIDATES) {
            // Data that a shift moves past the end of one page is often in the neighbouring page.
            if self.offer(plan, page, shift)
                && shift != 0
                && let Some(neighbour) = page.neighbour(shift.signum().into())
            {
                self.offer(plan, neighbour, shift - shift.signum() * PAGE_SHIFT);
            }
            if plan.is_good_enough() {
                break;
            }
        }
    }

    /// Returns whether the plan took anything of `page`.
    fn offer(&mut self, plan: &mut Plan<Known>, page: Known, shift: i16) -> bool {
        let extra_cost = match page {
            Known::Base(base) if !self.bases.is_held(base) => NEW_BLOCK_COST,
            _ => 0,
        };
        (self.read(page)).is_some_and(|content| plan.consider(page, content, shift, extra_cost))
    }

    /// Builds the unpatched page exactly as the decoder will, so the patch is right for any plan.
    fn add_planned(&mut self, index: PageIndex, page: &Page, plan: &Plan<Known>) {
        let mut draft = ZERO_PAGE;
        let mut pieces = Vec::new();
        for (known, span, cost) in plan.spans() {
            if let Some(content) = self.read(known) {
                span.copy(content, &mut draft);
                if let Known::Base(base) = known {
                    self.bases.charge(base, cost);
                }
                let source = self.hold(known);
                pieces.push(Piece { source, span });
            }
        }
        let patched = draft != *page;
        if patched {
            self.patches.push(&draft, page);
        }
        self.recipes.push(index, &pieces, patched);
    }

    fn add_copy(&mut self, index: PageIndex, known: Known) {
        let piece = Piece {
            source: self.hold(known),
            span: Span::WHOLE,
        };
        self.recipes.push(index, &[piece], false);
    }

    /// Finds a feature in the registry, unless the parent has it too. Otherwise an instance would
    /// hold and decompress its function's blocks for pages that it can read from its parent.
    fn find_shared(&mut self, key: u32) -> Option<(BaseRef, u16)> {
        match self.parent.catalog().and_then(|catalog| catalog.find(key)) {
            Some(_) => None,
            None => self.bases.find_shared(key),
        }
    }

    /// Finds a feature in the parent and in the image's own base pages.
    fn find_local(&self, key: u32) -> impl Iterator<Item = (Known, u16)> + use<> {
        let in_parent = self.parent.catalog().and_then(|catalog| catalog.find(key));
        let in_parent = in_parent.map(|place| (Known::Parent(PageIndex(place.page)), place.offset));
        let own = self.bases.find_own(key);
        let own = own.map(|(page, offset)| (Known::Base(page), offset));
        [in_parent, own].into_iter().flatten()
    }

    fn read(&mut self, known: Known) -> Option<&Page> {
        match known {
            Known::Parent(index) => Some(self.parent.page(index)),
            Known::Base(page) => self.bases.read(page),
        }
    }

    fn hold(&mut self, known: Known) -> Source {
        match known {
            Known::Parent(index) => Source::Parent(index),
            Known::Base(page) => Source::Base(self.bases.hold(page)),
        }
    }
}
