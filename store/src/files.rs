//! The file operations that the store's parts share.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use crate::Error;

/// Only the owner may enter: records hold functions' secrets, and snapshots hold their memory.
/// The folder and its new parents survive a crash.
pub fn create_private_dir(dir: &Path) -> Result<(), Error> {
    let create = || {
        let dir = std::path::absolute(dir)?;
        let new = Vec::from_iter(dir.ancestors().take_while(|it| !it.exists()));
        DirBuilder::new().recursive(true).mode(0o700).create(&dir)?;
        new.into_iter().try_for_each(sync_parent)
    };
    create().map_err(Error::io("create", dir))
}

pub(crate) fn sync_parent(path: &Path) -> io::Result<()> {
    path.parent()
        .map_or(Ok(()), |parent| File::open(parent)?.sync_all())
}

pub(crate) fn list(dir: &Path) -> Result<Vec<PathBuf>, Error> {
    fs::read_dir(dir)
        .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect())
        .map_err(Error::io("list", dir))
}

/// Returns whether the file was there.
pub(crate) fn remove(path: &Path) -> Result<bool, Error> {
    match fs::remove_file(path) {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        Err(error) => Err(Error::io("remove", path)(error)),
    }
}

pub(crate) fn keys_in(dir: &Path) -> Result<Vec<String>, Error> {
    let mut keys: Vec<_> = list(dir)?
        .iter()
        .filter_map(|path| path.file_name()?.to_str()?.strip_suffix(".json"))
        .filter(|key| is_valid_key(key))
        .map(str::to_owned)
        .collect();
    keys.sort();
    Ok(keys)
}

pub(crate) fn is_valid_key(key: &str) -> bool {
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.+".contains(&byte);
    !key.is_empty() && !key.starts_with('.') && key.bytes().all(plain)
}
