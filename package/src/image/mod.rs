//! A function that comes as a container image.

use std::path::Path;

use crate::{Error, Opened, Package};

/// Whether `code` is a tar, plain or compressed, and so is taken for an image, not a zip.
pub fn is_image(code: &[u8]) -> bool {
    let is_tar = code.get(257..262) == Some(b"ustar") && !code.starts_with(b"PK\x03\x04");
    is_tar || code.starts_with(b"\x1f\x8b") || code.starts_with(b"\x28\xb5\x2f\xfd")
}

pub fn unpacked_bytes(_: &Package) -> Result<u64, Error> {
    Err(Error::NotAnImage)
}

pub fn open(_: &Package, _: &Path) -> Result<Opened, Error> {
    Err(Error::NotAnImage)
}
