//! Putting an image's pages back together.
//!
//! Pieces of base pages come first, block by block, so that each block is
//! decompressed once into one small buffer. Then each page in turn gets the
//! parent's pieces, its patch and its checksum while it is in the cache.

use crate::block::BasePage;
use crate::checksum::{PagesChecksum, checksum};
use crate::packing::Unpacker;
use crate::patch::{MAX_STREAM_BYTES, PatchReader, STREAMS};
use crate::recipe::{MAX_RECIPE_BYTES, RecipeReader, Source, Span};
use crate::{Error, Image, PageIndex, Pages, Parent};

const MISSING_BASE: Error = Error::Damaged("a recipe names a base page that is not there");

/// A piece of a base page, and the position of the page that it goes to.
struct BaseCopy {
    base: BasePage,
    span: Span,
    position: usize,
}

pub(crate) fn decode(image: &Image, parent: &dyn Parent) -> Result<Pages, Error> {
    let mut unpacker = Unpacker::default();
    let limit = |bytes_per_page: usize| bytes_per_page.saturating_mul(image.page_count.max(1));

    let mut recipes = Vec::new();
    (image.recipes).decompress(limit(MAX_RECIPE_BYTES), &mut unpacker.context, &mut recipes)?;
    let (indexes, base_copies) = survey(&recipes, image.page_count)?;
    let mut pages = Pages::try_zeroed(indexes)?;
    copy_from_bases(image, base_copies, &mut unpacker, &mut pages)?;

    let mut patches: [Vec<u8>; STREAMS] = Default::default();
    for (frame, stream) in image.patches.iter().zip(&mut patches) {
        frame.decompress(limit(MAX_STREAM_BYTES), &mut unpacker.context, stream)?;
    }
    if complete(&recipes, PatchReader::new(&patches), parent, &mut pages)? != image.checksum {
        return Err(Error::Checksum);
    }
    Ok(pages)
}

/// Checks the recipes, and lists their pages and what those need of base pages.
fn survey(recipes: &[u8], page_count: usize) -> Result<(Vec<PageIndex>, Vec<BaseCopy>), Error> {
    let mut recipes = RecipeReader::new(recipes);
    let mut indexes = Vec::new();
    let mut copies = Vec::new();
    for position in 0..page_count {
        let (index, _) = recipes.next(|piece| {
            if let Source::Base(base) = piece.source {
                let span = piece.span;
                copies.push(BaseCopy {
                    base,
                    span,
                    position,
                });
            }
        })?;
        indexes.push(index);
    }
    recipes.finish()?;
    Ok((indexes, copies))
}

fn copy_from_bases(
    image: &Image,
    mut copies: Vec<BaseCopy>,
    unpacker: &mut Unpacker,
    pages: &mut Pages,
) -> Result<(), Error> {
    copies.sort_unstable_by_key(|copy| copy.base);
    let mut buffer = Vec::new();
    for copies in copies.chunk_by(|a, b| a.base.block() == b.base.block()) {
        let block = image
            .blocks
            .get(copies[0].base.block())
            .ok_or(MISSING_BASE)?;
        let bases = unpacker.unpack(block.packed(), &mut buffer)?;
        for copy in copies {
            let base = bases.get(copy.base.slot()).ok_or(MISSING_BASE)?;
            copy.span
                .copy(base, &mut pages.contents_mut()[copy.position]);
        }
    }
    Ok(())
}

/// Adds the parent's pieces and the patches, and returns the checksum of the result.
fn complete(
    recipes: &[u8],
    mut patches: PatchReader,
    parent: &dyn Parent,
    pages: &mut Pages,
) -> Result<u64, Error> {
    let mut recipes = RecipeReader::new(recipes);
    let mut pages_checksum = PagesChecksum::default();
    for page in pages.contents_mut() {
        let (index, patched) = recipes.next(|piece| {
            if let Source::Parent(source) = piece.source {
                piece.span.copy(parent.page(source), page);
            }
        })?;
        if patched {
            patches.apply(page)?;
        }
        pages_checksum.add(index, checksum(page));
    }
    patches.finish()?;
    Ok(pages_checksum.finish())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::Index;
    use proptest::test_runner::RngSeed;
    use zstd::zstd_safe::{CCtx, DCtx};

    use super::*;
    use crate::Zeros;
    use crate::frame::{Effort, Frame};

    /// One base page, and pages that are shifted and altered copies of it.
    fn related_pages() -> Pages {
        let noise: Vec<u8> = (0..1024_u32)
            .flat_map(|word| checksum(&word.to_le_bytes()).to_le_bytes())
            .collect();
        let mut pages = Pages::with_indexes((0..6).map(PageIndex).collect());
        for (number, (_, page)) in pages.iter_mut().enumerate() {
            page.copy_from_slice(&noise[number * 256..][..4096]);
            page[number * 100] ^= 1;
        }
        pages
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 3000,
            rng_seed: RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        /// Damage under the compression, which no outer checksum would let through.
        #[test]
        fn altered_streams_never_give_a_wrong_page(
            stream in 0..=STREAMS,
            edits in prop::collection::vec(any::<(Index, u8)>(), 1..4),
            cut in prop::option::weighted(0.1, any::<Index>()),
        ) {
            let pages = related_pages();
            let mut image = Image::encode(&pages, &Zeros, None);
            let frame = image.patches.get_mut(stream).unwrap_or(&mut image.recipes);
            let mut bytes = Vec::new();
            frame.decompress(usize::MAX, &mut DCtx::create(), &mut bytes).unwrap();
            for (at, byte) in edits {
                *at.get_mut(&mut bytes) = byte;
            }
            if let Some(cut) = cut {
                bytes.truncate(cut.index(bytes.len()));
            }
            *frame = Frame::compress(&bytes, Effort::Fast, &mut CCtx::create());
            if let Ok(decoded) = image.decode(&Zeros) {
                prop_assert_eq!(decoded, pages);
            }
        }
    }

    #[test]
    fn a_page_count_beyond_the_recipes_is_refused() {
        let mut image = Image::encode(&related_pages(), &Zeros, None);
        image.page_count = u32::MAX as usize;
        assert_eq!(image.decode(&Zeros), Err(Error::Damaged("recipes")));
    }
}
