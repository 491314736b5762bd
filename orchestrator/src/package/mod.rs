//! A function's code as a zip: making one, opening one, and telling what it runs.

mod infer;
mod pack;
mod unpack;

pub use infer::complete;
pub use pack::pack;
pub use unpack::unpack;

/// Lambda's limit on a package once unzipped.
pub const MAX_UNZIPPED_BYTES: u64 = 262_144_000;

/// Bounds the work that a package of empty files can cause.
const MAX_ENTRIES: usize = 200_000;

fn too_large() -> anyhow::Error {
    anyhow::anyhow!("the package is over Lambda's limit of {MAX_UNZIPPED_BYTES} bytes unzipped")
}
