//! Turning pages into recipes, patches and base pages.

use std::cmp::Reverse;

use zstd::zstd_safe::CCtx;

use crate::checksum::{PagesChecksum, checksum};
use crate::fingerprint::{Feature, Fingerprint};
use crate::frame::{Effort, Frame};
use crate::pages::ZERO_PAGE;
use crate::patch::PatchWriter;
use crate::plan::Plan;
use crate::recipe::{Piece, RecipeWriter, Source, Span};
use crate::shelf::{Shelf, Shelved};
use crate::{Image, Page, PageIndex, Pages, Parent, Registry};

/// The most similar pages that one page is compared with, which bounds its time.
const MAX_CANDIDATES: usize = 4;
/// The bytes that a piece must save to be worth holding and decompressing another block.
const BLOCK_TOLL: u32 = 128;
/// The pages between two looks at whether the work is still wanted.
const PAGES_PER_POLL: usize = 16;

pub(crate) fn encode(
    pages: &Pages,
    parent: &dyn Parent,
    registry: Option<&Registry>,
    cancelled: &dyn Fn() -> bool,
) -> Option<Image> {
    let mut encoder = Encoder {
        parent,
        shelf: Shelf::new(registry, pages.len()),
        recipes: RecipeWriter::default(),
        patches: PatchWriter::new(),
        own_base_pages: 0,
    };
    let mut page_count = 0;
    let mut pages_checksum = PagesChecksum::default();
    for (position, (index, page)) in pages.iter().enumerate() {
        if position % PAGES_PER_POLL == 0 && cancelled() {
            return None;
        }
        if page != parent.page(index) {
            let page_checksum = checksum(page);
            encoder.add(index, page, page_checksum);
            pages_checksum.add(index, page_checksum);
            page_count += 1;
        }
    }
    // Where base pages are most of an image, they set its speed. Elsewhere,
    // patches have saved the time that it takes to make them smaller.
    let effort = if encoder.own_base_pages > page_count / 2 {
        Effort::Fast
    } else {
        Effort::Small
    };
    let mut context = CCtx::create();
    let blocks = encoder.shelf.finish(effort, &mut context, cancelled)?;
    let mut compress = |stream: Vec<u8>| Frame::compress(&stream, Effort::Small, &mut context);
    Some(Image {
        page_count,
        checksum: pages_checksum.finish(),
        recipes: compress(encoder.recipes.finish()),
        patches: encoder.patches.finish().map(compress),
        blocks,
    })
}

/// A page that the one being encoded might be copied from.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Known {
    Parent(PageIndex),
    Base(Shelved),
}

/// A known page, lined up with the one being encoded.
#[derive(Clone, Copy)]
struct Candidate {
    page: Known,
    shift: i16,
    shared_features: u8,
}

struct Encoder<'a> {
    parent: &'a dyn Parent,
    shelf: Shelf<'a>,
    recipes: RecipeWriter,
    patches: PatchWriter,
    own_base_pages: usize,
}

impl<'a> Encoder<'a> {
    fn add(&mut self, index: PageIndex, page: &'a Page, checksum: u64) {
        if *page == ZERO_PAGE {
            return self.recipes.push(index, &[], false);
        }
        if let Some(equal) = self.find_equal(page, checksum) {
            return self.add_copy(index, equal);
        }
        let mut plan = Plan::new(page);
        plan.consider(Known::Parent(index), self.parent.page(index), 0, 0);
        if !plan.is_good_enough() {
            let fingerprint = Fingerprint::of(page, checksum);
            self.improve(&mut plan, index, &fingerprint);
            if !plan.is_worth_patching() {
                let base = self.shelf.add(page, fingerprint);
                self.own_base_pages += 1;
                return self.add_copy(index, Known::Base(base));
            }
        }
        self.add_planned(index, page, &plan);
    }

    fn find_equal(&mut self, page: &Page, checksum: u64) -> Option<Known> {
        self.find(Feature::whole_page(checksum).key)
            .map(|(known, _)| known)
            .find(|&known| self.read(known) == Some(page))
    }

    /// Offers `plan` the pages that share most features with its own.
    fn improve(&mut self, plan: &mut Plan<Known>, index: PageIndex, fingerprint: &Fingerprint) {
        let mut candidates = self.candidates(fingerprint);
        candidates.retain(|other| (other.page, other.shift) != (Known::Parent(index), 0));
        candidates.sort_by_key(|other| (Reverse(other.shared_features), other.shift != 0));
        for &Candidate { page, shift, .. } in candidates.iter().take(MAX_CANDIDATES) {
            let toll = match page {
                Known::Base(base) if !self.shelf.is_held(base) => BLOCK_TOLL,
                _ => 0,
            };
            if let Some(content) = self.read(page) {
                plan.consider(page, content, shift, toll);
            }
            if plan.is_good_enough() {
                break;
            }
        }
    }

    fn candidates(&mut self, fingerprint: &Fingerprint) -> Vec<Candidate> {
        let mut candidates = Vec::<Candidate>::new();
        for feature in fingerprint.probes() {
            for (page, offset) in self.find(feature.key) {
                let shift = offset.cast_signed() - feature.offset.cast_signed();
                let same = |other: &&mut Candidate| (other.page, other.shift) == (page, shift);
                match candidates.iter_mut().find(same) {
                    Some(candidate) => candidate.shared_features += 1,
                    None => candidates.push(Candidate {
                        page,
                        shift,
                        shared_features: 1,
                    }),
                }
            }
        }
        candidates
    }

    /// Builds the draft just as the decoder will, so the patch is right whatever was planned.
    fn add_planned(&mut self, index: PageIndex, page: &Page, plan: &Plan<Known>) {
        let mut draft = ZERO_PAGE;
        let mut pieces = Vec::new();
        for (known, span) in plan.spans() {
            if let Some(content) = self.read(known) {
                span.copy(content, &mut draft);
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

    /// The pages and offsets at which a feature was seen, cheapest to decode first.
    fn find(&mut self, key: u32) -> impl Iterator<Item = (Known, u16)> + use<> {
        let in_parent = self.parent.catalog().and_then(|catalog| catalog.find(key));
        let base = |(page, offset)| (Known::Base(page), offset);
        [
            in_parent.map(|place| (Known::Parent(PageIndex(place.page)), place.offset)),
            self.shelf.find_own(key).map(base),
            self.shelf.find_shared(key).map(base),
        ]
        .into_iter()
        .flatten()
    }

    fn read(&mut self, known: Known) -> Option<&Page> {
        match known {
            Known::Parent(index) => Some(self.parent.page(index)),
            Known::Base(page) => self.shelf.read(page),
        }
    }

    fn hold(&mut self, known: Known) -> Source {
        match known {
            Known::Parent(index) => Source::Parent(index),
            Known::Base(page) => Source::Base(self.shelf.hold(page)),
        }
    }
}
