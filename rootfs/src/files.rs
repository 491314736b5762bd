//! File operations whose results do not depend on the umask.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use crate::error::{Error, IoContext};

/// The mode of a file that all may read.
pub(crate) fn public_mode(executable: bool) -> u32 {
    if executable { 0o755 } else { 0o644 }
}

/// Creates a folder and its missing parents, open to all.
pub(crate) fn create_dirs(dir: &Path) -> io::Result<()> {
    if dir.is_dir() {
        return Ok(());
    }
    if let Some(parent) = dir.parent() {
        create_dirs(parent)?;
    }
    match fs::create_dir(dir) {
        Ok(()) => fs::set_permissions(dir, Permissions::from_mode(0o755)),
        Err(_) if dir.is_dir() => Ok(()),
        Err(error) => Err(error),
    }
}

/// Creates the parent folders and removes any old file. An old symbolic link must not be followed:
/// in a root tree, an absolute link leads to the host's own files.
fn make_room(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), create_dirs)?;
    match fs::remove_file(path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
        _ => Ok(()),
    }
}

/// Creates or replaces a file that all may read.
pub(crate) fn write(path: &Path, bytes: &[u8], executable: bool) -> Result<(), Error> {
    make_room(path)
        .and_then(|()| fs::write(path, bytes))
        .and_then(|()| fs::set_permissions(path, Permissions::from_mode(public_mode(executable))))
        .context("write", path)
}

pub(crate) fn symlink(path: &Path, target: &str) -> Result<(), Error> {
    make_room(path)
        .and_then(|()| std::os::unix::fs::symlink(target, path))
        .context("create the link", path)
}

/// Moves a file or a folder, and creates the folders on its way.
pub(crate) fn rename(from: &Path, to: &Path) -> Result<(), Error> {
    make_room(to)
        .and_then(|()| fs::rename(from, to))
        .context("create", to)
}

/// Lists a folder's entries, in order of name.
pub(crate) fn list(dir: &Path) -> Result<Vec<PathBuf>, Error> {
    let mut paths: Vec<PathBuf> = fs::read_dir(dir)
        .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect())
        .context("list", dir)?;
    paths.sort();
    Ok(paths)
}

/// Lets all read a tree and only its owner change it, and drops setuid bits.
pub(crate) fn make_public(tree: &Path) -> Result<(), Error> {
    for entry in WalkDir::new(tree) {
        let entry = entry.context("list", tree)?;
        let path = entry.path();
        if !entry.path_is_symlink() {
            let metadata = entry.metadata().context("inspect", path)?;
            let mode = public_mode(metadata.permissions().mode() & 0o100 != 0);
            fs::set_permissions(path, Permissions::from_mode(mode))
                .context("set the mode of", path)?;
        }
    }
    Ok(())
}

pub(crate) fn hash(path: &Path) -> Result<blake3::Hash, Error> {
    File::open(path)
        .and_then(|file| Ok(blake3::Hasher::new().update_reader(file)?.finalize()))
        .context("read", path)
}

/// Makes a tree durable in one call, rather than one for each of its thousands of files.
pub(crate) fn sync_all_of(tree: &Path) -> Result<(), Error> {
    let synced = File::open(tree).and_then(|dir| Ok(rustix::fs::syncfs(dir)?));
    synced.context("save", tree)
}
