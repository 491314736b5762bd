//! The runtime launchers: the `launchers` folder, embedded at compile time.

use std::path::PathBuf;

use crate::cache::{Cache, Digest, Entry};
use crate::error::Error;
use crate::files;

pub(crate) struct File {
    /// Relative to the launchers' folder.
    pub(crate) path: &'static str,
    pub(crate) executable: bool,
    pub(crate) bytes: &'static [u8],
}

pub(crate) const FILES: &[File] = include!(concat!(env!("OUT_DIR"), "/launchers.rs"));

/// The launchers, written out.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Launchers {
    /// Changes whenever a launcher does.
    pub id: String,
    /// The folder to mount on `/var/runtime`.
    pub dir: PathBuf,
}

pub(crate) fn digest() -> Digest {
    digest_of(FILES, Digest::default())
}

pub(crate) fn digest_of(files: &[File], start: Digest) -> Digest {
    files.iter().fold(start, |digest, file| {
        let mode = files::public_mode(file.executable).to_le_bytes();
        digest.with(file.path).with(mode).with(file.bytes)
    })
}

pub(crate) fn get(cache: &Cache) -> Result<Launchers, Error> {
    let slot = cache.slot("launchers", digest());
    let Entry { id, dir } = slot.get_or_build(&|_: &str| {}, |dirs| {
        let write = |file: &File| {
            files::write(&dirs.out.join(file.path), file.bytes, file.executable)?;
            Ok(file.path.to_owned())
        };
        FILES.iter().map(write).collect()
    })?;
    Ok(Launchers { id, dir })
}
