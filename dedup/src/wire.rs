//! Integers and byte strings in stored form: LEB128 varints, zigzag for signs.

use crate::Error;

pub(crate) fn put_varint(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value.to_le_bytes()[0] | 0x80);
        value >>= 7;
    }
    out.push(value.to_le_bytes()[0]);
}

pub(crate) fn put_len(out: &mut Vec<u8>, len: usize) {
    put_varint(out, len as u64);
}

/// Appends the length of `bytes`, and then the bytes.
pub(crate) fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put_len(out, bytes.len());
    out.extend_from_slice(bytes);
}

/// Maps a wrapped difference to a number that is small if the difference is near zero.
pub(crate) fn zigzag(difference: u64) -> u64 {
    (difference << 1) ^ (difference >> 63).wrapping_neg()
}

pub(crate) fn unzigzag(value: u64) -> u64 {
    (value >> 1) ^ (value & 1).wrapping_neg()
}

/// A cursor over untrusted bytes, whose errors name the part being read.
pub(crate) struct Reader<'a> {
    rest: &'a [u8],
    part: &'static str,
}

impl<'a> Reader<'a> {
    pub fn new(bytes: &'a [u8], part: &'static str) -> Self {
        Self { rest: bytes, part }
    }

    pub fn damaged(&self) -> Error {
        Error::Damaged(self.part)
    }

    pub fn take(&mut self, len: usize) -> Result<&'a [u8], Error> {
        self.rest.split_off(..len).ok_or(self.damaged())
    }

    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], Error> {
        let (array, rest) = self.rest.split_first_chunk().ok_or(self.damaged())?;
        self.rest = rest;
        Ok(*array)
    }

    pub fn byte(&mut self) -> Result<u8, Error> {
        self.array().map(|[byte]| byte)
    }

    /// Reads a format's version, which must be `known`.
    pub fn version(&mut self, known: u8) -> Result<(), Error> {
        match self.byte()? {
            found if found == known => Ok(()),
            other => Err(Error::Version(other)),
        }
    }

    pub fn word(&mut self) -> Result<u64, Error> {
        self.array().map(u64::from_le_bytes)
    }

    /// A varint that must fit in `T`.
    pub fn varint<T: TryFrom<u64>>(&mut self) -> Result<T, Error> {
        let mut value = 0;
        for shift in (0..u64::BITS).step_by(7) {
            let byte = self.byte()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return T::try_from(value).map_err(|_| self.damaged());
            }
        }
        Err(self.damaged())
    }

    /// Reads a byte string that [`put_bytes`] wrote.
    pub fn bytes(&mut self) -> Result<&'a [u8], Error> {
        let len = self.varint()?;
        self.take(len)
    }

    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }

    /// Fails if anything has not been read.
    pub fn finish(self) -> Result<(), Error> {
        self.rest.is_empty().then_some(()).ok_or(self.damaged())
    }
}
