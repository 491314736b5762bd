//! Bounds on the number of a package's entries, and on their paths.

use std::path::{Component, Path};

use crate::Error;

/// About as many entries as fit in the largest zip that Lambda accepts.
const MAX_ENTRIES: usize = 600_000;
const MAX_BYTES_OF_NAMES: usize = 64 << 20;
const MAX_NAME_BYTES: usize = 255;
/// Leaves room under the kernel's 4096 for the folder that the tree is written to.
const MAX_PATH_BYTES: usize = 3072;
const MAX_DEPTH: usize = 128;

/// Counts entries and the bytes of their names, to bound the memory that listing them takes.
#[derive(Default)]
pub struct Counter {
    entries: usize,
    bytes_of_names: usize,
}

impl Counter {
    pub fn count(&mut self, bytes_of_names: usize) -> Result<(), Error> {
        self.entries += 1;
        self.bytes_of_names += bytes_of_names;
        if self.entries > MAX_ENTRIES || self.bytes_of_names > MAX_BYTES_OF_NAMES {
            return Err(Error::TooManyFiles);
        }
        Ok(())
    }
}

/// Refuses all but a plain relative path that a file system can hold.
pub fn check_path(path: &Path) -> Result<(), Error> {
    let bytes = path.as_os_str().as_encoded_bytes();
    let is_plain = |part| matches!(part, Component::Normal(_));
    if bytes.len() > MAX_PATH_BYTES || path.iter().any(|name| name.len() > MAX_NAME_BYTES) {
        Err(Error::bad_path(path, "is too long"))
    } else if !path.components().all(is_plain) {
        Err(Error::Escapes(path.to_owned()))
    } else if path.iter().count() > MAX_DEPTH {
        Err(Error::bad_path(path, "is nested too deeply"))
    } else if bytes.contains(&0) {
        Err(Error::bad_path(path, "has a NUL in it"))
    } else {
        Ok(())
    }
}
