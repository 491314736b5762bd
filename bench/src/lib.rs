//! Benchmarks of fcfaas. They drive a daemon over HTTP, as any client would.
//!
//! Each gives its findings in one form, from which come its tables, the suite's report, and a
//! comparison of two runs.

mod accounts;
mod benchmark;
mod client;
mod codec;
mod command;
mod daemon;
mod density;
mod findings;
mod function;
mod generated;
mod guest_memory;
mod interruption;
mod invoke;
mod libraries;
mod load;
mod memory;
mod package;
pub mod postgres;
mod processes;
mod program;
mod relay;
mod render;
mod replay;
pub mod rewind;
mod rig;
mod script;
mod start;
mod stats;
mod suite;
mod target;
mod threads;
mod throughput;
mod workflow;

pub use command::Bench;
pub use rewind::GROUNDHOG_VARIABLE;
