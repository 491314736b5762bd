//! An image as bytes.
//!
//! ```text
//! 4 bytes  "FCIM"
//! byte     version
//! varint   pages
//! u64      checksum of the decoded pages
//! frame    recipes (see `recipe`)
//! frame×3  the masks, codes and literals of the patches (see `patch`)
//! varint   blocks
//! frame*   the blocks of base pages, in the order that recipes number them
//! u64      XXH3 of all the bytes before it
//! ```
//!
//! A frame is a varint length and that many bytes of zstd; a `u64` is
//! little-endian. Fingerprints are not stored, so they can change without a new
//! version.

use std::sync::Arc;

use zstd::zstd_safe::DCtx;

use crate::block::{self, Block};
use crate::checksum::checksum;
use crate::fingerprint::Fingerprint;
use crate::frame::Frame;
use crate::wire::{Reader, put_bytes, put_len};
use crate::{Error, Image, Registry};

const MAGIC: [u8; 4] = *b"FCIM";
const VERSION: u8 = 1;

pub(crate) fn write(image: &Image) -> Vec<u8> {
    let mut out = MAGIC.to_vec();
    out.push(VERSION);
    put_len(&mut out, image.page_count);
    out.extend(image.checksum.to_le_bytes());
    for frame in image.streams() {
        put_bytes(&mut out, frame.stored());
    }
    put_len(&mut out, image.blocks.len());
    for block in &image.blocks {
        put_bytes(&mut out, block.frame().stored());
    }
    out.extend(checksum(&out).to_le_bytes());
    out
}

pub(crate) fn read(bytes: &[u8], registry: Option<&Registry>) -> Result<Image, Error> {
    let (body, trailer) = bytes.split_last_chunk().ok_or(Error::Damaged("image"))?;
    let mut reader = Reader::new(body, "image");
    if reader.array()? != MAGIC {
        return Err(Error::Damaged("not an image"));
    }
    match reader.byte()? {
        VERSION => {}
        other => return Err(Error::Version(other)),
    }
    if checksum(body) != u64::from_le_bytes(*trailer) {
        return Err(Error::Damaged("the image's bytes fail their checksum"));
    }

    let page_count = reader.varint::<u32>()? as usize;
    let checksum = u64::from_le_bytes(reader.array()?);
    let mut frame = || reader.bytes().map(Frame::from_stored);
    let recipes = frame()?;
    let patches = [frame()?, frame()?, frame()?];
    let mut context = DCtx::create();
    let blocks = (0..reader.varint::<usize>()?)
        .map(|_| load_block(Frame::from_stored(reader.bytes()?), registry, &mut context))
        .collect::<Result<_, _>>()?;
    reader.finish()?;
    Ok(Image {
        page_count,
        checksum,
        recipes,
        patches,
        blocks,
    })
}

fn load_block(
    frame: Frame,
    registry: Option<&Registry>,
    context: &mut DCtx,
) -> Result<Arc<Block>, Error> {
    let Some(registry) = registry else {
        return Ok(Block::new(frame, None));
    };
    if let Some(block) = registry.existing(&frame) {
        return Ok(block);
    }
    let fingerprints: Vec<_> = block::unpack(&frame, context, &mut Vec::new())?
        .iter()
        .map(|page| Fingerprint::of(page, checksum(page)))
        .collect();
    Ok(registry.publish(frame, &fingerprints))
}
