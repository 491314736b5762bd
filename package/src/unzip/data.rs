//! Reads a zip entry's bytes, and checks them against the stated size and checksum.

use std::borrow::Cow;
use std::io::{self, Read};

use deflate64::Deflate64Decoder;
use flate2::bufread::DeflateDecoder;

use super::directory::Entry;
use crate::Error;
use crate::error::excerpt;
use crate::tree::Content;

#[derive(Clone, Copy)]
enum Method {
    Stored,
    Deflate,
    /// Windows Explorer uses this method for large zips.
    Deflate64,
}

pub struct Data<'a> {
    method: Method,
    bytes: Cow<'a, [u8]>,
    size: u64,
    crc: u32,
}

impl<'a> Data<'a> {
    pub(super) fn of(entry: &Entry<'a>) -> Result<Self, Error> {
        if entry.encrypted {
            return Err(Error::Encrypted(excerpt(&entry.name)));
        }
        let unsupported = |method: &str| Error::Compression {
            name: excerpt(&entry.name),
            method: method.to_owned(),
        };
        let method = match entry.method {
            _ if entry.compressed.is_empty() => Method::Stored,
            0 => Method::Stored,
            8 => Method::Deflate,
            9 => Method::Deflate64,
            12 => return Err(unsupported("bzip2")),
            14 => return Err(unsupported("LZMA")),
            93 => return Err(unsupported("Zstandard")),
            other => return Err(unsupported(&format!("method {other}"))),
        };
        Ok(Self {
            method,
            bytes: entry.compressed.into(),
            size: entry.size,
            crc: entry.crc,
        })
    }

    /// Wraps uncompressed bytes that replace an entry's content.
    pub fn stored(bytes: Vec<u8>) -> Self {
        Self {
            method: Method::Stored,
            size: bytes.len() as u64,
            crc: crc32fast::hash(&bytes),
            bytes: bytes.into(),
        }
    }

    pub(super) fn looks_same_as(&self, other: &Self) -> bool {
        (self.size, self.crc) == (other.size, other.crc)
    }
}

impl Content for Data<'_> {
    fn open(&self) -> io::Result<Box<dyn Read + '_>> {
        let bytes = &*self.bytes;
        Ok(Box::new(Checked {
            inner: match self.method {
                Method::Stored => Box::new(bytes),
                Method::Deflate => Box::new(DeflateDecoder::new(bytes)),
                Method::Deflate64 => Box::new(Deflate64Decoder::with_buffer(bytes)),
            },
            left: self.size,
            stated_crc: self.crc,
            crc: crc32fast::Hasher::new(),
        }))
    }
}

struct Checked<'a> {
    inner: Box<dyn Read + 'a>,
    left: u64,
    stated_crc: u32,
    crc: crc32fast::Hasher,
}

impl Read for Checked<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        self.left = (self.left.checked_sub(count as u64))
            .ok_or_else(|| io::Error::other("it is larger than the zip states"))?;
        self.crc.update(&buffer[..count]);
        let ended = count == 0 && !buffer.is_empty();
        if ended && (self.left > 0 || self.crc.clone().finalize() != self.stated_crc) {
            return Err(io::Error::other("it does not match its size or checksum"));
        }
        Ok(count)
    }
}
