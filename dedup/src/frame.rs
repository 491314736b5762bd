//! Compresses and decompresses the byte strings of blocks and patches with zstd.

use zstd::zstd_safe::{self, CCtx, CParameter, DCtx};

use crate::Error;

const FAST_LEVEL: i32 = -2;
const FAST_SHORTEST_MATCH: u32 = 5;
const SMALL_LEVEL: i32 = 3;
/// The value that leaves a zstd parameter at its level's default.
const LEVELS_OWN: u32 = 0;
/// A zstd block takes at least 4 bytes and gives at most 128 KiB.
const MAX_EXPANSION: usize = 32 * 1024;

/// The trade between speed and size when compressing a frame.
#[derive(Clone, Copy)]
pub(crate) enum Effort {
    /// Fewer matches and no entropy coding of literals: larger, but faster to encode and decode.
    Fast,
    Small,
}

impl Effort {
    fn parameters(self) -> [CParameter; 2] {
        let (level, shortest_match) = match self {
            Self::Fast => (FAST_LEVEL, FAST_SHORTEST_MATCH),
            Self::Small => (SMALL_LEVEL, LEVELS_OWN),
        };
        [
            CParameter::CompressionLevel(level),
            CParameter::MinMatch(shortest_match),
        ]
    }
}

/// One zstd frame, which states its own decompressed length.
pub(crate) struct Frame(Box<[u8]>);

impl Frame {
    pub fn compress(bytes: &[u8], effort: Effort, context: &mut CCtx) -> Self {
        let mut frame = Vec::with_capacity(zstd_safe::compress_bound(bytes.len()));
        (effort.parameters().into_iter())
            .try_for_each(|parameter| context.set_parameter(parameter).map(drop))
            .and_then(|()| context.compress2(&mut frame, bytes))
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

    /// Decompresses into `out`, replacing its content. Fails if the frame claims over `limit`
    /// bytes.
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
        .filter(|&len| len <= limit.min(frame.len().saturating_mul(MAX_EXPANSION)))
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
