//! An image as bytes: a manifest, and blocks of base pages.
//!
//! ```text
//! 4 bytes  "FCIM"
//! byte     version
//! varint   pages
//! u64      checksum of the decoded pages
//! frame    recipes (see `recipe`)
//! frame×3  the masks, codes and literals of the patches (see `patch`)
//! varint   blocks
//! u64      XXH3 of each block's XXH3, in the order that recipes number them
//! u64      XXH3 of all the bytes before it
//! ```
//!
//! In one piece, an image is its manifest and then each block (see `packing`)
//! behind its varint length.
//!
//! A frame is a varint length and that many bytes of zstd; a `u64` is
//! little-endian. Fingerprints are not stored, so they can change without a new
//! version.

use std::sync::Arc;

use crate::block::Block;
use crate::checksum::{checksum, checksum_of_all};
use crate::fingerprint::Fingerprint;
use crate::frame::Frame;
use crate::packing::Unpacker;
use crate::wire::{Reader, put_bytes, put_len};
use crate::{Error, Image, Parts, Registry};

const MAGIC: [u8; 4] = *b"FCIM";
const VERSION: u8 = 3;

impl Image {
    /// The image as bytes, with a copy of each base page that it holds.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut out = write_manifest(self);
        for block in &self.blocks {
            put_bytes(&mut out, block.packed());
        }
        out
    }

    /// Reads what [`Image::to_bytes`] wrote, allocating in proportion to `bytes`.
    ///
    /// Base pages that the registry already has are shared. The others are added to it.
    ///
    /// # Errors
    ///
    /// If the bytes are damaged or of another format version.
    pub fn from_bytes(bytes: &[u8], registry: Option<&Registry>) -> Result<Image, Error> {
        let (manifest, mut reader) = Manifest::read(bytes)?;
        let blocks = (0..manifest.block_count).map(|_| reader.bytes());
        let blocks = blocks.collect::<Result<Vec<_>, _>>()?;
        reader.finish()?;
        manifest.join(&blocks, registry)
    }

    /// The image as parts, so that a store can keep each shared block once.
    pub fn to_parts(&self) -> Parts<'_> {
        Parts {
            manifest: write_manifest(self),
            blocks: self.blocks.iter().map(|it| it.packed()).collect(),
        }
    }

    /// Like [`Image::from_bytes`], for the output of [`Image::to_parts`].
    ///
    /// # Errors
    ///
    /// If a part is damaged, missing, out of order or of another format version.
    pub fn from_parts(
        manifest: &[u8],
        blocks: &[Vec<u8>],
        registry: Option<&Registry>,
    ) -> Result<Image, Error> {
        let (manifest, rest) = Manifest::read(manifest)?;
        rest.finish()?;
        manifest.join(blocks, registry)
    }
}

fn write_manifest(image: &Image) -> Vec<u8> {
    let mut out = MAGIC.to_vec();
    out.push(VERSION);
    put_len(&mut out, image.page_count);
    out.extend(image.checksum.to_le_bytes());
    for frame in image.streams() {
        put_bytes(&mut out, frame.stored());
    }
    put_len(&mut out, image.blocks.len());
    let blocks = image.blocks.iter().map(|block| block.packed());
    out.extend(checksum_of_all(blocks).to_le_bytes());
    out.extend(checksum(&out).to_le_bytes());
    out
}

struct Manifest {
    /// The image, with its list of blocks still empty.
    image: Image,
    block_count: usize,
    blocks_checksum: u64,
}

impl Manifest {
    /// Reads a manifest, and returns it with a reader for the bytes that follow it.
    fn read(bytes: &[u8]) -> Result<(Self, Reader<'_>), Error> {
        let mut reader = Reader::new(bytes, "image");
        if reader.array()? != MAGIC {
            return Err(Error::Damaged("not an image"));
        }
        reader.version(VERSION)?;
        let page_count = reader.varint::<u32>()? as usize;
        let pages_checksum = reader.word()?;
        let mut frame = || reader.bytes().map(Frame::from_stored);
        let manifest = Self {
            image: Image {
                page_count,
                checksum: pages_checksum,
                recipes: frame()?,
                patches: [frame()?, frame()?, frame()?],
                blocks: Box::default(),
            },
            block_count: reader.varint()?,
            blocks_checksum: reader.word()?,
        };
        let body = &bytes[..bytes.len() - reader.rest().len()];
        if checksum(body) != reader.word()? {
            return Err(Error::Damaged("the image's bytes fail their checksum"));
        }
        Ok((manifest, reader))
    }

    fn join(
        mut self,
        blocks: &[impl AsRef<[u8]>],
        registry: Option<&Registry>,
    ) -> Result<Image, Error> {
        let blocks = blocks.iter().map(AsRef::as_ref);
        if blocks.len() != self.block_count
            || checksum_of_all(blocks.clone()) != self.blocks_checksum
        {
            return Err(Error::Damaged("the image's blocks fail their checksum"));
        }
        let mut unpacker = Unpacker::default();
        let loaded = blocks.map(|block| load_block(block, registry, &mut unpacker));
        self.image.blocks = loaded.collect::<Result<_, _>>()?;
        Ok(self.image)
    }
}

fn load_block(
    packed: &[u8],
    registry: Option<&Registry>,
    unpacker: &mut Unpacker,
) -> Result<Arc<Block>, Error> {
    let Some(registry) = registry else {
        return Ok(Block::new(packed, None));
    };
    if let Some(block) = registry.existing(packed) {
        return Ok(block);
    }
    let fingerprints: Vec<_> = (unpacker.unpack(packed, &mut Vec::new())?.iter())
        .map(|page| Fingerprint::of(page, checksum(page)))
        .collect();
    Ok(registry.publish(packed, &fingerprints, &|_| true))
}
