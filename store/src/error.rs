//! The errors of a store.

use std::io;
use std::path::{Path, PathBuf};

use crate::Digest;

/// A failed store operation.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The file system refused.
    #[error("cannot {action} {}", path.display())]
    Io {
        /// The operation, as a verb.
        action: &'static str,
        /// The file or folder.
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
    /// The bucket did not answer, or refused.
    #[error("cannot {action} the S3 bucket: {reason}")]
    Unavailable {
        /// The operation, as a verb.
        action: &'static str,
        /// The error text from the server or the network.
        reason: String,
    },
    /// Another host has changed the record.
    #[error("another host changed it at the same time; try again")]
    Overtaken,
    /// The bucket lacks a blob, or has a damaged one.
    #[error("the S3 bucket's copy of {0} is missing or damaged")]
    LostBlob(Digest),
    /// The bucket has no index, where it had one.
    #[error("the S3 bucket's index is missing; check s3.bucket and s3.prefix, or restore it")]
    NoIndex,
    /// The bucket's index has another id than the one this folder joined.
    #[error(
        "the state folder belongs to another S3 store; check s3.bucket and s3.prefix, or choose a new --state-dir"
    )]
    OtherBucket,
    /// The folder is a cache of a bucket, but was opened without one.
    #[error("{} is a cache of an S3 bucket; configure [s3], or choose a new --state-dir", .0.display())]
    NeedsBucket(PathBuf),
    /// The folder and the bucket that it is to join have different records under these names.
    #[error(
        "the state folder and the S3 bucket each have their own {0}; delete them from one, or choose a new --state-dir"
    )]
    Clash(String),
    /// The index cannot be decrypted.
    #[error(
        "the S3 bucket's index cannot be decrypted; s3.key_file must be the same on every host"
    )]
    WrongKey,
    /// The key has fewer bytes than this.
    #[error("s3.key_file must have at least {0} random characters, as from `openssl rand -hex 32`")]
    ShortKey(usize),
    /// The bucket is of a format that this program does not know.
    #[error("the S3 bucket has format {0}, which this fcfaas cannot read; upgrade fcfaas")]
    BucketFormat(u8),
    /// The server accepted a conditional write that it should have refused.
    #[error("the S3 server ignores If-Match or If-None-Match on writes, which fcfaas relies on")]
    NoConditionalWrites,
    /// Compression or encryption failed, for lack of memory or randomness.
    #[error("cannot encrypt for the S3 bucket")]
    Seal,
}

impl Error {
    /// Whether the bucket counts as down. Cached data is then still served, and all else must wait.
    pub fn is_outage(&self) -> bool {
        matches!(
            self,
            Self::Unavailable { .. } | Self::NoIndex | Self::OtherBucket
        )
    }

    pub(crate) fn unavailable(action: &'static str, reason: impl Into<String>) -> Self {
        let reason = reason.into();
        Self::Unavailable { action, reason }
    }

    pub(crate) fn record(path: &Path) -> impl FnOnce(serde_json::Error) -> Self {
        move |source| Self::DamagedRecord {
            path: path.to_owned(),
            source,
        }
    }

    pub(crate) fn io(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::Io {
            action,
            path: path.to_owned(),
            source,
        }
    }
}
