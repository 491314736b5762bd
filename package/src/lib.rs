//! A function's code: making a package, opening one, and telling what it runs.
//!
//! Packages are untrusted, and the daemon opens them as root. So each is first read
//! into a tree in memory, where links are resolved and limits applied. Only then is it
//! written, into a new folder, and no path that is written or read has a link in it.

#![forbid(unsafe_code)]

mod bounds;
mod disk;
mod error;
mod folder;
mod function;
mod image;
mod install;
mod names;
mod open;
mod pack;
mod package;
mod program;
mod text;
mod tree;
mod unzip;
mod warmup;
mod wheels;

pub use error::Error;
pub use function::check_layer;
pub use image::is_image;
pub use pack::{pack, pack_layer};
pub use package::{Earlier, ImageConfig, Opened, PackOptions, Package};
pub use text::decode_text;

/// Lambda's limit on a zip that is uploaded directly. The API enforces it.
pub const MAX_ZIP_BYTES: usize = 52_428_800;

/// Lambda's limit on a function's code and layers together, once unzipped.
pub const MAX_UNZIPPED_BYTES: u64 = 262_144_000;

/// The limit on an image archive, and on all that comes out of it.
pub const MAX_IMAGE_BYTES: u64 = 2 << 30;

/// The file in a package that holds its warm-up event.
pub const WARMUP_FILE: &str = "fcfaas-warmup.json";
