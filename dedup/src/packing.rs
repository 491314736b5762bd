//! The stored form of a block of base pages.
//!
//! ```text
//! block = 0, zstd of the pages
//!       | 1, varint length, zstd of their codes, zstd of their operands (see `wordwise`)
//! ```

use zstd::zstd_safe::{CCtx, DCtx};

use crate::block::BLOCK_BYTES;
use crate::frame::{self, Effort, Frame};
use crate::wire::{Reader, put_bytes};
use crate::{Error, Page, wordwise};

/// How the pages of a block are compressed.
#[derive(Clone, Copy)]
pub(crate) enum Packing {
    /// For text, code and data.
    Bytes = 0,
    /// For heaps and tables.
    Words = 1,
}

impl Packing {
    pub fn suited_to(page: &Page) -> Self {
        if wordwise::suits(page) {
            Self::Words
        } else {
            Self::Bytes
        }
    }

    pub fn pack(self, pages: &[&Page], effort: Effort, context: &mut CCtx) -> Vec<u8> {
        let bytes = Vec::from_iter(pages.iter().map(|page| &page[..])).concat();
        let mut compress = |stream: &[u8], effort| Frame::compress(stream, effort, context);
        let mut packed = vec![self as u8];
        match self {
            Self::Bytes => packed.extend(compress(&bytes, effort).stored()),
            Self::Words => {
                let [codes, operands] = wordwise::encode(&bytes);
                put_bytes(&mut packed, compress(&codes, effort).stored());
                packed.extend(compress(&operands, effort).stored());
            }
        }
        packed
    }
}

/// A zstd context and buffers, reused from one block to the next.
#[derive(Default)]
pub(crate) struct Unpacker {
    context: DCtx<'static>,
    streams: [Vec<u8>; 2],
}

impl Unpacker {
    /// Replaces the content of `out` with the pages of a block.
    pub fn unpack<'a>(&mut self, packed: &[u8], out: &'a mut Vec<u8>) -> Result<&'a [Page], Error> {
        let mut decompress = |stored, limit, out: &mut _| {
            frame::decompress(stored, &[], limit, &mut self.context, out)
        };
        let mut reader = Reader::new(packed, "block of base pages");
        match reader.byte()? {
            0 => decompress(reader.rest(), BLOCK_BYTES, out)?,
            1 => {
                let [codes, operands] = &mut self.streams;
                let [most_codes, most_operands] = wordwise::MAX_STREAM_BYTES;
                decompress(reader.bytes()?, most_codes, codes)?;
                decompress(reader.rest(), most_operands, operands)?;
                wordwise::decode(codes, operands, out)?;
            }
            _ => return Err(reader.damaged()),
        }
        match out.as_chunks() {
            (pages, []) => Ok(pages),
            _ => Err(reader.damaged()),
        }
    }
}
