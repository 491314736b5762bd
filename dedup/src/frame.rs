//! Compressed byte strings: the entropy stage under blocks and patches.

use zstd::zstd_safe::{self, CCtx, DCtx};

use crate::Error;

/// What a frame is compressed for. The values are zstd levels.
#[derive(Clone, Copy)]
pub(crate) enum Effort {
    /// Leaves literals uncoded: on guest memory, about 14% larger, and faster both ways.
    Fast = -1,
    Small = 3,
}

/// One zstd frame, which states its own decompressed length.
pub(crate) struct Frame(Box<[u8]>);

impl Frame {
    pub fn compress(bytes: &[u8], effort: Effort, context: &mut CCtx) -> Self {
        let mut frame = Vec::with_capacity(zstd_safe::compress_bound(bytes.len()));
        context
            .compress(&mut frame, bytes, effort as i32)
            .expect("a buffer of zstd's own bound holds any frame");
        // A copy, because shrinking in place would leave holes all over the heap.
        Self::from_stored(&frame)
    }

    pub fn from_stored(frame: &[u8]) -> Self {
        Self(frame.into())
    }

    pub fn stored(&self) -> &[u8] {
        &self.0
    }

    /// Replaces the content of `out`, unless the frame claims more than `limit` bytes.
    pub fn decompress(
        &self,
        limit: usize,
        context: &mut DCtx,
        out: &mut Vec<u8>,
    ) -> Result<(), Error> {
        decompress(&self.0, &[], limit, context, out)
    }
}

/// As [`Frame::decompress`], for a frame that may copy from `prefix`.
pub(crate) fn decompress<'a>(
    frame: &[u8],
    prefix: &'a [u8],
    limit: usize,
    context: &mut DCtx<'a>,
    out: &mut Vec<u8>,
) -> Result<(), Error> {
    const DAMAGED: Error = Error::Damaged("compressed frame");
    let len = zstd_safe::get_frame_content_size(frame)
        .ok()
        .flatten()
        .and_then(|len| usize::try_from(len).ok())
        .filter(|&len| len <= limit)
        .ok_or(DAMAGED)?;
    out.clear();
    out.try_reserve_exact(len)
        .map_err(|_| Error::OutOfMemory(len))?;
    if !prefix.is_empty() {
        context.ref_prefix(prefix).map_err(|_| DAMAGED)?;
    }
    match context.decompress(out, frame) {
        Ok(written) if written == len => Ok(()),
        _ => Err(DAMAGED),
    }
}
