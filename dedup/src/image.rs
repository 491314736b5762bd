//! A set of pages, held as patches.

use std::fmt;
use std::sync::Arc;

use crate::block::Block;
use crate::frame::Frame;
use crate::patch::STREAMS;
use crate::{Error, Pages, Parent, Registry, Unpacking, decoder, encoder, format};

/// A set of pages, held as patches against a parent and against base pages.
///
/// It keeps the base pages that it needs alive, so it outlives any other image
/// and its registry.
pub struct Image {
    pub(crate) page_count: usize,
    /// Of the decoded pages, so that it vouches for the parent and the decoder too.
    pub(crate) checksum: u64,
    pub(crate) recipes: Frame,
    pub(crate) patches: [Frame; STREAMS],
    pub(crate) blocks: Box<[Arc<Block>]>,
}

/// An image as bytes, with its base pages apart.
pub struct Parts<'a> {
    /// All that is the image's alone.
    pub manifest: Vec<u8>,
    /// Blocks of base pages. Images that share one give the same bytes for it.
    pub blocks: Vec<&'a [u8]>,
}

impl Image {
    /// Encodes those of `pages` that differ from the parent's, in time linear in their number.
    ///
    /// With a registry, the image uses base pages of earlier images and offers
    /// its own to later ones.
    pub fn encode(pages: &Pages, parent: &dyn Parent, registry: Option<&Registry>) -> Image {
        Self::try_encode(pages, parent, registry, &|| false).expect("nothing cancels it")
    }

    /// As [`Image::encode`], but gives up once `cancelled`, which it asks every few pages.
    pub fn try_encode(
        pages: &Pages,
        parent: &dyn Parent,
        registry: Option<&Registry>,
        cancelled: &dyn Fn() -> bool,
    ) -> Option<Image> {
        encoder::encode(pages, parent, registry, cancelled)
    }

    /// The pages that were encoded, less those that equalled the parent's.
    ///
    /// # Errors
    ///
    /// If the image is damaged, or `parent` differs in anything that was copied
    /// from it. The rest of the parent is not looked at.
    pub fn decode(&self, parent: &dyn Parent) -> Result<Pages, Error> {
        self.decode_shared(parent, |unpack| unpack())
    }

    /// As [`Image::decode`], where `share` runs the unpacking of blocks on one thread or more.
    ///
    /// # Errors
    ///
    /// As there.
    pub fn decode_shared(
        &self,
        parent: &dyn Parent,
        share: impl FnOnce(Unpacking) -> Result<(), Error>,
    ) -> Result<Pages, Error> {
        decoder::decode(self, parent, share)
    }

    /// The number of blocks that decoding unpacks, each of at most 16 pages.
    pub fn block_count(&self) -> usize {
        self.blocks.len()
    }

    /// The number of pages that decoding gives.
    pub fn page_count(&self) -> usize {
        self.page_count
    }

    /// All memory held for the image. Base pages are split evenly between the
    /// images that hold them now, so the figure moves as others come and go.
    pub fn stored_bytes(&self) -> usize {
        let streams = self.streams().map(|frame| frame.stored().len());
        let shares = self.blocks.iter().map(Block::share_of_bytes);
        size_of::<Self>() + size_of_val(&*self.blocks) + streams.chain(shares).sum::<usize>()
    }

    /// The image as bytes, with a copy of each base page that it holds.
    pub fn to_bytes(&self) -> Vec<u8> {
        format::write(self)
    }

    /// Reads what [`Image::to_bytes`] wrote, allocating in proportion to `bytes`.
    ///
    /// Base pages that the registry has are shared, and the others join it.
    ///
    /// # Errors
    ///
    /// If the bytes are damaged or of another format version.
    pub fn from_bytes(bytes: &[u8], registry: Option<&Registry>) -> Result<Image, Error> {
        format::read(bytes, registry)
    }

    /// The image as parts, so that a store can keep each shared block once.
    pub fn to_parts(&self) -> Parts<'_> {
        Parts {
            manifest: format::write_manifest(self),
            blocks: self.blocks.iter().map(|it| it.packed()).collect(),
        }
    }

    /// As [`Image::from_bytes`], for what [`Image::to_parts`] gave.
    ///
    /// # Errors
    ///
    /// If a part is damaged, missing, out of order or of another format version.
    pub fn from_parts(
        manifest: &[u8],
        blocks: &[Vec<u8>],
        registry: Option<&Registry>,
    ) -> Result<Image, Error> {
        format::read_parts(manifest, blocks, registry)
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
