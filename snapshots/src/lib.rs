//! Immutable, checksummed snapshots and code on disk.
//!
//! A store holds *blobs*, named by their BLAKE3 digest, and small JSON
//! *records* that refer to them. A blob lives while a record or a [`Lease`]
//! refers to it. Every write is atomic, and durable when it returns, except
//! that of a cached blob.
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
mod leases;
mod records;
mod store;

pub use digest::Digest;
pub use error::Error;
pub use leases::Lease;
pub use records::{Record, Table};
pub use store::{KEYS_FOLDER, Store};
