//! Checksummed records and blobs, on disk or in S3.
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
//! executions.db     the table of executions, in SQLite, unless there is a bucket
//! partial/          writes in progress, cleared on opening
//! bucket            the id of the bucket that it shares, if any
//! session           the id of its latest session in that bucket
//! held/TABLE/       copies of that session's events and executions
//! ```
//!
//! Several stores can share a [`Bucket`]. Each store then has a copy of the deployed records,
//! changes them by conditional writes to the bucket, and fetches blobs when it needs them.
//! Each event and execution belongs to one store's [`Session`], until another takes it over.

#![forbid(unsafe_code)]

mod batching;
mod blobs;
mod bucket;
mod cache;
mod database;
mod digest;
mod error;
mod files;
mod held;
mod inheritance;
mod joining;
mod leases;
mod mirror;
mod offers;
mod records;
mod session;
mod sharing;
mod store;
mod table;
mod takeover;
mod work_log;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use bucket::{Bucket, BucketSettings, Garbage, Member, Traffic};
pub use cache::Use;
pub use database::{ExpectedWriter, Syncs};
pub use digest::Digest;
pub use error::Error;
pub use files::create_private_dir;
pub use inheritance::Inherited;
pub use leases::Lease;
pub use mirror::Change;
pub use offers::{Offer, Verdict};
pub use records::Record;
pub use session::Session;
pub use store::{KEYS_FOLDER, Store};
pub use table::Table;
pub use takeover::Claims;

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
