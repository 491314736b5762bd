//! Checkpoint and rewind of one Linux process.
