//! Reading an untrusted tar from end to end, in bounded time and memory.

use std::cell::Cell;
use std::io::{self, BufReader, Cursor, Read};

use flate2::bufread::MultiGzDecoder;
use sha2::{Digest, Sha256};

use crate::Error;
use crate::error::excerpt;

pub const GZIP: &[u8] = b"\x1f\x8b";
pub const ZSTD: &[u8] = b"\x28\xb5\x2f\xfd";

/// The limit on one entry's long names and attributes, which the `tar` crate reads whole.
const MAX_HEADER_BYTES: u64 = 1 << 20;

pub fn damaged(cause: io::Error) -> Error {
    Error::BadImage(excerpt(&cause.to_string()))
}

/// Detects the compression from the first bytes, since `docker save` states no media types.
pub fn decompressed<'a>(mut source: impl Read + 'a) -> Result<Box<dyn Read + 'a>, Error> {
    let mut magic = Vec::new();
    (source.by_ref().take(4).read_to_end(&mut magic)).map_err(damaged)?;
    let (is_gzip, is_zstd) = (magic.starts_with(GZIP), magic.starts_with(ZSTD));
    let source = BufReader::with_capacity(64 << 10, Cursor::new(magic).chain(source));
    Ok(if is_gzip {
        Box::new(MultiGzDecoder::new(source))
    } else if is_zstd {
        Box::new(zstd::Decoder::with_buffer(source).map_err(damaged)?)
    } else {
        Box::new(source)
    })
}

/// Calls `visit` with each entry and its number. Its size is subtracted from `room` before it is
/// read.
pub fn each_entry(
    source: &mut dyn Read,
    room: &mut u64,
    mut visit: impl FnMut(usize, &mut tar::Entry<Limited>) -> Result<(), Error>,
) -> Result<(), Error> {
    let limit = Cell::new(MAX_HEADER_BYTES);
    let mut archive = tar::Archive::new(Limited {
        inner: &mut *source,
        limit: &limit,
    });
    for (number, entry) in archive.entries().map_err(damaged)?.enumerate() {
        let mut entry = entry.map_err(damaged)?;
        let cost = entry.size().saturating_add(MAX_HEADER_BYTES - limit.get());
        *room = room.checked_sub(cost).ok_or(Error::ImageTooLarge)?;
        limit.set(u64::MAX);
        visit(number, &mut entry)?;
        io::copy(&mut entry, &mut io::sink()).map_err(damaged)?;
        limit.set(MAX_HEADER_BYTES);
    }
    // Read to the end, because a digest covers the padding too.
    let padding = io::copy(&mut source.take(*room + 1), &mut io::sink()).map_err(damaged)?;
    *room = room.checked_sub(padding).ok_or(Error::ImageTooLarge)?;
    Ok(())
}

pub struct Limited<'a> {
    inner: &'a mut dyn Read,
    limit: &'a Cell<u64>,
}

impl Read for Limited<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        let left = self.limit.get().checked_sub(count as u64);
        (self.limit).set(left.ok_or_else(|| io::Error::other("a header is too long"))?);
        Ok(count)
    }
}

/// A reader that computes the SHA-256 of the bytes read through it.
pub struct Hashed<R> {
    inner: R,
    hash: Sha256,
}

impl<R: Read> Hashed<R> {
    pub fn new(inner: R) -> Self {
        let hash = Sha256::new();
        Self { inner, hash }
    }

    /// Reads to the end, and returns the digest in OCI's notation.
    pub fn digest(mut self) -> Result<String, Error> {
        io::copy(&mut self, &mut io::sink()).map_err(damaged)?;
        Ok(format!("sha256:{}", hex::encode(self.hash.finalize())))
    }
}

impl<R: Read> Read for Hashed<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        self.hash.update(&buffer[..count]);
        Ok(count)
    }
}

pub fn check_digest(stated: &str, found: &str) -> Result<(), Error> {
    let shown = excerpt(stated);
    if stated == found {
        Ok(())
    } else if stated.starts_with("sha256:") {
        Err(Error::BadImage(format!(
            "{shown} does not match its digest"
        )))
    } else {
        let problem = format!("{shown} is not a SHA-256 digest; save it with the default digests");
        Err(Error::UnusableImage(problem))
    }
}
