//! Putting an image's pages back together.
//!
//! Pieces of base pages are copied first, block by block, so that each block is decompressed once
//! into one small buffer. That is most of the work, and threads can share it. Then each page in
//! turn gets the parent's pieces, its patch and its checksum while it is in the processor's cache.

use std::sync::{Mutex, MutexGuard, PoisonError};

use zstd::zstd_safe::DCtx;

use crate::block::BasePage;
use crate::checksum::{PagesChecksum, checksum};
use crate::frame::Frame;
use crate::packing::Unpacker;
use crate::patch::{MAX_STREAM_BYTES, PatchReader, STREAMS};
use crate::recipe::{MAX_RECIPE_BYTES, RecipeReader, Source, Span};
use crate::{Error, Image, PageIndex, Pages, Parent};

const MISSING_BASE: Error = Error::Damaged("a recipe names a base page that is not there");

/// Unpacks blocks of base pages until none is left. Any number of threads may call it at once.
pub type Unpacking<'a> = &'a (dyn Fn() -> Result<(), Error> + Sync);

/// A piece of a base page, and the position of the page that it goes to.
struct BaseCopy {
    base: BasePage,
    span: Span,
    position: usize,
}

impl Image {
    /// Returns the pages that were encoded, except those that equalled the parent's.
    ///
    /// # Errors
    ///
    /// If the image is damaged, or `parent` differs in anything that was copied
    /// from it. The rest of the parent is not looked at.
    pub fn decode(&self, parent: &dyn Parent) -> Result<Pages, Error> {
        self.decode_shared(parent, |unpack| unpack())
    }

    /// The indexes of the pages that decoding gives.
    ///
    /// # Errors
    ///
    /// If the image is damaged.
    pub fn indexes(&self) -> Result<Vec<PageIndex>, Error> {
        let recipes = self.decompress(&self.recipes, MAX_RECIPE_BYTES, &mut DCtx::default())?;
        Ok(read_recipes(&recipes, self.page_count)?.0)
    }

    /// Like [`Image::decode`], but `share` may run the unpacking of blocks on several threads.
    ///
    /// # Errors
    ///
    /// As for [`Image::decode`].
    pub fn decode_shared(
        &self,
        parent: &dyn Parent,
        share: impl FnOnce(Unpacking) -> Result<(), Error>,
    ) -> Result<Pages, Error> {
        let mut context = DCtx::default();
        let recipes = self.decompress(&self.recipes, MAX_RECIPE_BYTES, &mut context)?;
        let (indexes, base_copies) = read_recipes(&recipes, self.page_count)?;
        let mut pages = Pages::try_zeroed(indexes)?;
        copy_from_bases(self, base_copies, &mut pages, share)?;

        let mut patches: [Vec<u8>; STREAMS] = Default::default();
        for (frame, stream) in self.patches.iter().zip(&mut patches) {
            *stream = self.decompress(frame, MAX_STREAM_BYTES, &mut context)?;
        }
        if complete(&recipes, PatchReader::new(&patches), parent, &mut pages)? != self.checksum {
            return Err(Error::Checksum);
        }
        Ok(pages)
    }

    /// Refuses a stream that has more than `page_bytes` for each page.
    fn decompress(
        &self,
        stream: &Frame,
        page_bytes: usize,
        context: &mut DCtx,
    ) -> Result<Vec<u8>, Error> {
        let (limit, mut bytes) = (
            page_bytes.saturating_mul(self.page_count.max(1)),
            Vec::new(),
        );
        stream.decompress(limit, context, &mut bytes)?;
        Ok(bytes)
    }
}

/// Checks the recipes. Returns their page indexes, and the pieces to copy from base pages.
fn read_recipes(
    recipes: &[u8],
    page_count: usize,
) -> Result<(Vec<PageIndex>, Vec<BaseCopy>), Error> {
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
    pages: &mut Pages,
    share: impl FnOnce(Unpacking) -> Result<(), Error>,
) -> Result<(), Error> {
    copies.sort_unstable_by_key(|copy| copy.base);
    let by_block = Mutex::new(copies.chunk_by(|a, b| a.base.block() == b.base.block()));
    // A page may have pieces from several blocks.
    let pages = Vec::from_iter(pages.contents_mut().iter_mut().map(Mutex::new));
    share(&|| {
        let (mut unpacker, mut buffer) = (Unpacker::default(), Vec::new());
        for copies in std::iter::from_fn(|| lock(&by_block).next()) {
            let block = image.blocks.get(copies[0].base.block());
            let bases = unpacker.unpack(block.ok_or(MISSING_BASE)?.packed(), &mut buffer)?;
            for copy in copies {
                let base = bases.get(copy.base.slot()).ok_or(MISSING_BASE)?;
                copy.span.copy(base, &mut lock(&pages[copy.position]));
            }
        }
        Ok(())
    })
}

/// Ignores poisoning: a page that a panic left half written fails the checksum.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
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
    use zstd::zstd_safe::CCtx;

    use super::*;
    use crate::Zeros;
    use crate::frame::Effort;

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

        /// Damages the streams before compression, to reach code that the outer checksums protect.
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
    fn any_number_of_threads_give_the_same_pages_and_none_give_an_error() {
        let mut pages = Pages::with_indexes((0..400).map(PageIndex).collect());
        let mut noise = vec![0; 200 * 4096];
        let mut rng = fastrand::Rng::with_seed(1);
        rng.fill(&mut noise);
        // The later pages overlap two earlier pages each, and so take pieces from two blocks.
        for (number, (_, page)) in pages.iter_mut().enumerate() {
            let start = if number < 200 {
                64 * number
            } else {
                rng.usize(..199 * 64)
            };
            page.copy_from_slice(&noise[64 * start..][..4096]);
        }
        let image = Image::encode(&pages, &Zeros, None);
        let on = |threads| {
            image.decode_shared(&Zeros, |unpack| {
                std::thread::scope(|scope| {
                    let threads = Vec::from_iter((0..threads).map(|_| scope.spawn(unpack)));
                    threads.into_iter().try_for_each(|it| it.join().unwrap())
                })
            })
        };
        assert!(image.block_count() > 4);
        (1..5).for_each(|threads| assert_eq!(on(threads).as_ref(), Ok(&pages)));
        assert_eq!(on(0), Err(Error::Checksum));
    }

    #[test]
    fn a_page_count_beyond_the_recipes_is_refused() {
        let mut image = Image::encode(&related_pages(), &Zeros, None);
        image.page_count = u32::MAX as usize;
        assert_eq!(image.decode(&Zeros), Err(Error::Damaged("recipes")));
    }
}
