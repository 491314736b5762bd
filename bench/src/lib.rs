//! Benchmarks of fcfaas. They drive a daemon over HTTP, as any client would.

mod client;
mod daemon;
mod package;
mod processes;
pub mod rewind;
mod stats;
