//! A small byte string as a patch against a similar one.

use std::io::Read;

use crate::Error;

/// Encodes `bytes` as a patch against `reference`.
pub fn encode(bytes: &[u8], reference: &[u8]) -> Vec<u8> {
    let mut difference = bytes.to_vec();
    xor(&mut difference, reference);
    let mut delta = blake3::hash(bytes).as_bytes().to_vec();
    delta.extend(zstd::bulk::compress(&difference, 1).expect("zstd compresses any bytes"));
    delta
}

/// The bytes that `delta` was made from, given the same `reference`.
pub fn decode(delta: &[u8], reference: &[u8]) -> Result<Vec<u8>, Error> {
    let (hash, frame) = delta.split_first_chunk().ok_or(Error::Damaged("header"))?;
    let mut bytes = Vec::new();
    zstd::Decoder::new(frame)
        .and_then(|decoder| decoder.take(1 << 32).read_to_end(&mut bytes))
        .map_err(|_| Error::Damaged("frame"))?;
    xor(&mut bytes, reference);
    (blake3::hash(&bytes) == *hash)
        .then_some(bytes)
        .ok_or(Error::Checksum)
}

fn xor(bytes: &mut [u8], reference: &[u8]) {
    bytes.iter_mut().zip(reference).for_each(|(a, b)| *a ^= b);
}
