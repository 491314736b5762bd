//! Writes a tree to a new folder, readable by every user whatever the umask.

use std::fs::{self, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Timespec, Timestamps};

use crate::Error;
use crate::tree::{Content, FIXED_TIME, File, Folder, Node, Tree};

/// The space that a folder or link takes on disk, and the unit to which files are rounded up.
pub const BLOCK_BYTES: u64 = 4096;

/// A file in the local file system.
pub struct Local(pub PathBuf);

impl Content for Local {
    fn open(&self) -> io::Result<Box<dyn Read + '_>> {
        Ok(Box::new(fs::File::open(&self.0)?))
    }
}

/// The space that a file of `size` bytes takes, with a block for its name and inode.
pub fn footprint(size: u64) -> u64 {
    (size.div_ceil(BLOCK_BYTES) + 1) * BLOCK_BYTES
}

/// Creates `into` and fills it, leaving nothing behind on failure.
pub fn fill_new_folder<T>(
    into: &Path,
    fill: impl FnOnce() -> Result<T, Error>,
) -> Result<T, Error> {
    create_folder(into)?;
    let filled = fill().and_then(|value| set_time(into, FIXED_TIME).map(|()| value));
    if filled.is_err() {
        // The first error is the one to report.
        let _ = fs::remove_dir_all(into);
    }
    filled
}

/// Creates the folder `into`, and writes everything under `top` to it.
pub fn write_tree<C: Content>(tree: &Tree<C>, top: Folder, into: &Path) -> Result<(), Error> {
    write_tree_with(tree, top, into, || {
        for (path, file) in tree.files(top) {
            let mut reader = file.content.open().map_err(Error::damaged(&path))?;
            write_file(into, &path, file, &mut reader)?;
        }
        Ok(())
    })
}

/// Like [`write_tree`], but `write_files` writes the files, in any order, once the folders exist.
pub fn write_tree_with<C>(
    tree: &Tree<C>,
    top: Folder,
    into: &Path,
    write_files: impl FnOnce() -> Result<(), Error>,
) -> Result<(), Error> {
    create_folder(into)?;
    for (path, node) in tree.walk(top) {
        if let Node::Folder(_) = node {
            create_folder(&into.join(path))?;
        }
    }
    write_files()?;
    // Links come last, so that not even a file system that ignores case writes through one.
    for (path, node) in tree.walk(top) {
        if let Node::Link(target) = node {
            let path = into.join(path);
            symlink(target, &path).map_err(Error::writing(&path))?;
        }
    }
    for (path, node) in tree.walk(top) {
        if !matches!(node, Node::File(_)) {
            set_time(&into.join(path), FIXED_TIME)?;
        }
    }
    set_time(into, FIXED_TIME)
}

/// Creates the file `name` under `into`. A read error is blamed on the package, a write error on
/// the host.
pub fn write_file<C>(
    into: &Path,
    name: &Path,
    file: &File<C>,
    content: &mut dyn Read,
) -> Result<(), Error> {
    let path = into.join(name);
    let failed = Error::writing::<io::Error>(&path);
    let mut out = fs::File::create_new(&path).map_err(&failed)?;
    let mut buffer = [0; 32 << 10];
    loop {
        match content.read(&mut buffer).map_err(Error::damaged(name))? {
            0 => break,
            count => out.write_all(&buffer[..count]).map_err(&failed)?,
        }
    }
    let mode = Permissions::from_mode(file.mode());
    out.set_permissions(mode).map_err(&failed)?;
    set_time(&path, file.modified)
}

fn create_folder(path: &Path) -> Result<(), Error> {
    fs::create_dir(path)
        .and_then(|()| fs::set_permissions(path, Permissions::from_mode(0o755)))
        .map_err(Error::writing(path))
}

fn set_time(path: &Path, seconds: i64) -> Result<(), Error> {
    let time = Timespec {
        tv_sec: seconds,
        tv_nsec: 0,
    };
    let times = Timestamps {
        last_access: time,
        last_modification: time,
    };
    rustix::fs::utimensat(CWD, path, &times, AtFlags::SYMLINK_NOFOLLOW)
        .map_err(Error::writing(path))
}
