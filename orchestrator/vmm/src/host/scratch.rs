//! The folder for jails and for the files that running guests use.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::ops::{Deref, Range};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use fcfaas_model::{Context, Result};
use rustix::fs::{SeekFrom, seek};
use rustix::mount::{
    MountFlags, MountPropagationFlags, UnmountFlags, mount, mount_change, unmount,
};
use rustix::thread::{UnshareFlags, unshare_unsafe};

/// A folder that is emptied when a daemon starts and ends. The folder itself is kept, since a full
/// disk would have no room to create it again.
///
/// If the daemon may mount, the folder is a tmpfs in the daemon's own mount namespace, so that not
/// even `kill -9` leaves a mount or a jail on the host.
#[derive(Debug)]
pub struct Scratch {
    dir: PathBuf,
    in_memory: bool,
    next_name: AtomicU64,
}

impl Scratch {
    pub(super) fn create(dir: PathBuf) -> Result<Self> {
        DirBuilder::new()
            .mode(0o700)
            .recursive(true)
            .create(&dir)
            .and_then(|()| empty(&dir))
            .with_context(|| format!("cannot create {}", dir.display()))?;
        Ok(Self {
            in_memory: mount_private_tmpfs(&dir).is_ok(),
            next_name: AtomicU64::new(0),
            dir,
        })
    }

    pub(crate) fn in_folder(dir: &Path) -> Self {
        Self {
            dir: dir.to_owned(),
            in_memory: false,
            next_name: AtomicU64::new(0),
        }
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn is_in_memory(&self) -> bool {
        self.in_memory
    }

    /// The host memory that the folder's files use. Zero if the folder is on disk.
    pub fn memory_bytes(&self) -> u64 {
        let usage = rustix::fs::statvfs(&self.dir)
            .ok()
            .filter(|_| self.in_memory);
        usage.map_or(0, |it| (it.f_blocks - it.f_bfree) * it.f_frsize)
    }

    /// A fresh path that ends in `name`.
    pub fn stage(&self, name: &str) -> Staged {
        let number = self.next_name.fetch_add(1, Ordering::Relaxed);
        Staged(self.dir.join(format!("{number}-{name}")))
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if self.in_memory
            && let Err(error) = unmount(&self.dir, UnmountFlags::DETACH)
        {
            tracing::warn!("cannot unmount {}: {error}", self.dir.display());
        }
        if let Err(error) = empty(&self.dir) {
            tracing::warn!("cannot empty {}: {error}", self.dir.display());
        }
    }
}

#[allow(unsafe_code)]
fn mount_private_tmpfs(dir: &Path) -> rustix::io::Result<()> {
    // SAFETY: only the mount namespace is unshared, so no file descriptor is affected.
    unsafe { unshare_unsafe(UnshareFlags::NEWNS) }?;
    mount_change(
        "/",
        MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC,
    )?;
    // Jails hold device nodes and a copy of Firecracker, so the mount cannot be nodev or noexec.
    let options = c"mode=700,huge=never,size=100%";
    mount("fcfaas", dir, "tmpfs", MountFlags::NOSUID, options)
}

/// A file or folder that is removed when this is dropped.
#[derive(Debug)]
pub struct Staged(PathBuf);

impl Staged {
    pub fn adopt(path: PathBuf) -> Self {
        Self(path)
    }
}

impl Deref for Staged {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.0
    }
}

impl AsRef<Path> for Staged {
    fn as_ref(&self) -> &Path {
        &self.0
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        if let Err(error) = remove(&self.0) {
            tracing::warn!("cannot remove {}: {error}", self.0.display());
        }
    }
}

/// Refuses a `dir` that is a symbolic link, because the link's target is not ours to empty.
fn empty(dir: &Path) -> io::Result<()> {
    if dir.is_symlink() {
        return Err(io::Error::other("it is a link; remove it"));
    }
    fs::read_dir(dir)?.try_for_each(|entry| remove(&entry?.path()))
}

fn remove(path: &Path) -> io::Result<()> {
    match fs::symlink_metadata(path) {
        Ok(found) if found.is_dir() => fs::remove_dir_all(path),
        Ok(_) => fs::remove_file(path),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Err(error) => Err(error),
    }
}

/// The parts of a sparse file that are not holes.
pub fn data_extents(file: &File) -> io::Result<Vec<Range<u64>>> {
    let mut extents = Vec::new();
    let mut end = 0;
    loop {
        let start = match seek(file, SeekFrom::Data(end)) {
            Err(rustix::io::Errno::NXIO) => return Ok(extents),
            outcome => outcome?,
        };
        end = seek(file, SeekFrom::Hole(start))?;
        extents.push(start..end);
    }
}
