//! The errors of a store.

use std::io;
use std::path::{Path, PathBuf};

use crate::Digest;

/// A failed store operation.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each message documents its variant")]
pub enum Error {
    #[error("cannot {action} {}", path.display())]
    Io {
        action: &'static str,
        path: PathBuf,
        source: io::Error,
    },
    #[error("another fcfaas daemon is using {}; stop it, or choose another --state-dir", .0.display())]
    Busy(PathBuf),
    #[error("{} holds other files; give fcfaas a new or empty folder of its own", .0.display())]
    Foreign(PathBuf),
    #[error("{} has format {found:?}, which this fcfaas cannot read; upgrade fcfaas", dir.display())]
    Format { dir: PathBuf, found: String },
    #[error("{} does not match its checksum", .0.display())]
    DamagedBlob(PathBuf),
    #[error("{} is not a valid record", path.display())]
    DamagedRecord {
        path: PathBuf,
        source: serde_json::Error,
    },
    /// The database of executions failed, for this reason.
    #[error("{0}")]
    Database(String),
    #[error("{0:?} is not a valid record key")]
    Key(String),
    #[error("cannot {action} the S3 bucket: {reason}")]
    Unavailable {
        action: &'static str,
        reason: String,
    },
    #[error("another host changed it at the same time; try again")]
    Overtaken,
    /// The host has no session, or another host has taken over its work.
    #[error("this host has no lease in the S3 bucket just now; try again")]
    Ousted,
    /// A batch of events and executions failed, for this reason.
    #[error("{0}")]
    NotStored(String),
    #[error("the S3 bucket's copy of {0} is missing or damaged")]
    LostBlob(Digest),
    /// The bucket has no index, where it had one.
    #[error(
        "the S3 bucket's index is missing or damaged; check s3.bucket and s3.prefix, or restore it"
    )]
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
    #[error(
        "the S3 bucket's index cannot be decrypted; s3.key_file must be the same on every host"
    )]
    WrongKey,
    /// The key has fewer bytes than this.
    #[error("s3.key_file must have at least {0} random characters, as from `openssl rand -hex 32`")]
    ShortKey(usize),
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
            Self::Unavailable { .. }
                | Self::NoIndex
                | Self::OtherBucket
                | Self::Ousted
                | Self::NotStored(_)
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
