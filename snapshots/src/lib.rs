//! Immutable, checksummed snapshots and code on disk.
