//! Immutable, checksummed snapshots and code on disk.
//!
//! A store holds *blobs*, named by their BLAKE3 digest, and small JSON
//! *records* that refer to them. A blob lives while a record or a [`Lease`]
//! refers to it. Every write is durable and atomic when it returns.
//!
//! ```text
//! format            the format version; locked while the store is open
//! blobs/DIGEST
//! TABLE/KEY.json    {"blobs": [DIGEST, …], "value": …}
//! partial/          writes in progress, cleared on opening
//! ```

#![forbid(unsafe_code)]

mod blobs;
mod digest;
mod error;
mod records;
mod store;

pub use blobs::Lease;
pub use digest::Digest;
pub use error::Error;
pub use records::{Record, Table};
pub use store::Store;
