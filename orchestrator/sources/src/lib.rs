//! Fetches functions' code from S3 and from OCI registries.
//!
//! Only the operator chooses addresses: S3's by the daemon's environment, and registries' by its
//! configuration. A fetch has two steps, so that the caller can make room for the code, whose size
//! is known and within the package limits before any of it is read.

#![forbid(unsafe_code)]

mod download;
mod image;
mod layout;
mod registries;
mod s3;

pub use download::Download;
pub use image::Image;
pub use registries::{Registries, Registry};
pub use s3::{Object, S3};

/// The places that the daemon may fetch code from.
pub struct Sources {
    /// For zips.
    pub s3: S3,
    /// For images.
    pub registries: Registries,
}
