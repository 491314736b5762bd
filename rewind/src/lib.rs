//! Checkpoint and rewind of one Linux process.

mod policy;

pub use policy::prepare;
