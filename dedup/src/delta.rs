//! A small byte string, such as a VMM's device state, as a patch against a similar one.
//!
//! A delta is a version byte, the XXH3 of the original as a little-endian
//! `u64`, and a zstd frame that may copy from the reference. Fields of device
//! state move by any number of bytes, which suits zstd better than word patches.

use zstd::zstd_safe::{self, CCtx, CParameter, DCtx};

use crate::checksum::checksum;
use crate::wire::Reader;
use crate::{Error, frame};

const VERSION: u8 = 1;
/// The zstd level. Faster levels index too little of the reference.
const LEVEL: i32 = 6;

/// Encodes `bytes` as a patch against `reference`.
pub fn encode(bytes: &[u8], reference: &[u8]) -> Vec<u8> {
    let mut frame = Vec::with_capacity(zstd_safe::compress_bound(bytes.len()));
    let mut context = CCtx::create();
    context
        .set_parameter(CParameter::CompressionLevel(LEVEL))
        .and_then(|_| context.ref_prefix(reference))
        .and_then(|_| context.compress2(&mut frame, bytes))
        .expect("a buffer of zstd's own bound holds any frame");
    [&[VERSION][..], &checksum(bytes).to_le_bytes(), &frame].concat()
}

/// The bytes that `delta` was made from.
///
/// # Errors
///
/// If `delta` is damaged, or `reference` differs in anything that was copied from it.
pub fn decode(delta: &[u8], reference: &[u8]) -> Result<Vec<u8>, Error> {
    let mut reader = Reader::new(delta, "delta");
    reader.version(VERSION)?;
    let expected = reader.word()?;
    let mut bytes = Vec::new();
    let (stored, mut context) = (reader.rest(), DCtx::create());
    frame::decompress(stored, reference, usize::MAX, &mut context, &mut bytes)?;
    if checksum(&bytes) != expected {
        return Err(Error::Checksum);
    }
    Ok(bytes)
}
