//! The attributes and the contents of one inode.

use std::fs::{self, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::Path;

use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, XattrFlags};
use rustix::io::Errno;

/// The kernel's limit on a list of attribute names, and on a value.
const MAX_XATTR_BYTES: usize = 64 * 1024;

/// A device and an inode number.
pub(crate) type Identity = (u64, u64);

pub(crate) fn identity(metadata: &Metadata) -> Identity {
    (metadata.dev(), metadata.ino())
}

/// Everything but the contents that an inode's owner can set.
#[derive(Debug)]
pub(crate) struct Attributes {
    metadata: Metadata,
    extended: Vec<(Vec<u8>, Vec<u8>)>,
}

impl Attributes {
    /// Reads the attributes of `path`. Links are followed unless `metadata` describes a link.
    pub fn capture(path: &Path, metadata: Metadata) -> io::Result<Self> {
        let extended = if metadata.is_symlink() {
            Vec::new()
        } else {
            extended(path)?
        };
        Ok(Self { metadata, extended })
    }

    pub fn has_access_time(&self, now: &Metadata) -> bool {
        (now.atime(), now.atime_nsec()) == (self.metadata.atime(), self.metadata.atime_nsec())
    }

    pub fn restore(&self, path: &Path) -> io::Result<()> {
        let saved = &self.metadata;
        let mut follow = AtFlags::empty();
        if saved.is_symlink() {
            follow = AtFlags::SYMLINK_NOFOLLOW;
            std::os::unix::fs::lchown(path, Some(saved.uid()), Some(saved.gid()))?;
        } else {
            let current = extended(path)?;
            if current != self.extended {
                for (name, _) in current {
                    rustix::fs::removexattr(path, name)?;
                }
                for (name, value) in &self.extended {
                    rustix::fs::setxattr(path, name.as_slice(), value, XattrFlags::empty())?;
                }
            }
            let now = fs::metadata(path)?;
            if (now.uid(), now.gid(), now.mode()) != (saved.uid(), saved.gid(), saved.mode()) {
                chown(path, Some(saved.uid()), Some(saved.gid()))?;
                fs::set_permissions(path, Permissions::from_mode(saved.mode()))?;
            }
        }
        let time = |tv_sec, tv_nsec| Timespec { tv_sec, tv_nsec };
        let times = Timestamps {
            last_access: time(saved.atime(), saved.atime_nsec()),
            last_modification: time(saved.mtime(), saved.mtime_nsec()),
        };
        Ok(rustix::fs::utimensat(CWD, path, &times, follow)?)
    }
}

fn extended(path: &Path) -> io::Result<Vec<(Vec<u8>, Vec<u8>)>> {
    // Probe with one byte, which any name overflows, to spare most inodes the large buffers.
    if let Ok(0) | Err(Errno::OPNOTSUPP) = rustix::fs::listxattr(path, &mut [0u8; 1]) {
        return Ok(Vec::new());
    }
    let (mut names, mut value) = (vec![0; MAX_XATTR_BYTES], vec![0; MAX_XATTR_BYTES]);
    let length = rustix::fs::listxattr(path, &mut names[..])?;
    let mut attributes = Vec::new();
    for name in names[..length].split(|&byte| byte == 0) {
        // The other namespaces are the kernel's, or need privilege.
        if name.starts_with(b"user.") || name.starts_with(b"system.posix_acl") {
            let length = rustix::fs::getxattr(path, name, &mut value[..])?;
            attributes.push((name.to_vec(), value[..length].to_vec()));
        }
    }
    attributes.sort();
    Ok(attributes)
}

/// A copy of a regular file's bytes.
#[derive(Debug)]
pub(crate) struct Contents {
    bytes: Vec<u8>,
    /// The allocated blocks, which change when space is reserved or holes are punched.
    blocks: u64,
}

impl Contents {
    /// Copies the file and deducts its size from `budget`, or returns `None` if it does not fit.
    pub fn capture(path: &Path, metadata: &Metadata, budget: &mut u64) -> io::Result<Option<Self>> {
        let Some(left) = budget.checked_sub(metadata.len()) else {
            return Ok(None);
        };
        *budget = left;
        Ok(Some(Self {
            bytes: fs::read(path)?,
            blocks: metadata.blocks(),
        }))
    }

    /// Rewrites the file in place if it differs, so that descriptors and mappings follow.
    pub fn restore(&mut self, path: &Path) -> io::Result<()> {
        let now = fs::metadata(path)?;
        let same_size = (now.len(), now.blocks()) == (self.bytes.len() as u64, self.blocks);
        if !same_size || fs::read(path)? != self.bytes {
            // Without `O_CREAT`, which `fs.protected_regular` refuses even to root.
            let mut file = fs::File::options().write(true).truncate(true).open(path)?;
            io::Write::write_all(&mut file, &self.bytes)?;
            self.blocks = file.metadata()?.blocks();
        }
        Ok(())
    }
}
