//! Unix sockets in folders whose paths are too long for a socket address.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};

/// A short `/proc/self/fd` path to a socket or folder, valid until this value is dropped.
#[derive(Debug)]
pub struct ShortPath(File);

impl ShortPath {
    /// Refuses a symbolic link, which a VMM might plant to misdirect the daemon.
    pub fn to(path: &Path) -> io::Result<Self> {
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
        let kind = file.metadata()?.file_type();
        if !kind.is_dir() && !kind.is_socket() {
            return Err(io::Error::other("neither a folder nor a socket"));
        }
        Ok(Self(file))
    }

    pub fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.0.as_raw_fd()).into()
    }
}
