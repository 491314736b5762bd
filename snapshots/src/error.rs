//! What can go wrong with a store.

use std::io;
use std::path::{Path, PathBuf};

/// A failed store operation.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The file system refused.
    #[error("cannot {action} {}", path.display())]
    Io {
        /// What was tried.
        action: &'static str,
        /// What it was tried on.
        path: PathBuf,
        /// The cause.
        source: io::Error,
    },
    /// Another process has the store open.
    #[error("another fcfaas daemon is using {}; stop it, or choose another --state-dir", .0.display())]
    Busy(PathBuf),
    /// The folder holds something other than a store.
    #[error("{} holds other files; give fcfaas a new or empty folder of its own", .0.display())]
    Foreign(PathBuf),
    /// The store is of a format that this program does not know.
    #[error("{} has format {found:?}, which this fcfaas cannot read; upgrade fcfaas", dir.display())]
    Format {
        /// The store's folder.
        dir: PathBuf,
        /// The version that it states.
        found: String,
    },
    /// A blob does not match its digest.
    #[error("{} does not match its checksum", .0.display())]
    DamagedBlob(PathBuf),
    /// A record does not parse.
    #[error("{} is not a valid record", path.display())]
    DamagedRecord {
        /// The record's file.
        path: PathBuf,
        /// The cause.
        source: serde_json::Error,
    },
    /// A key that cannot be a file's name.
    #[error("{0:?} is not a valid record key")]
    Key(String),
}

impl Error {
    pub(crate) fn io(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::Io {
            action,
            path: path.to_owned(),
            source,
        }
    }
}
