//! Benchmarks of fcfaas. They drive a daemon over HTTP, as any client would.
//!
//! Every benchmark returns its findings in one form. The tables, the suite's report and the
//! comparison of two runs are all made from that form.

mod accounts;
mod benchmark;
mod client;
mod codec;
mod command;
mod daemon;
mod density;
mod findings;
mod full_host;
mod function;
mod generated;
mod guest_memory;
mod http;
mod interruption;
mod invoke;
mod libraries;
mod load;
mod memory;
mod package;
pub mod postgres;
mod processes;
mod program;
mod queue;
mod relay;
mod render;
mod replay;
pub mod rewind;
mod rig;
mod runtimes;
mod scale;
mod script;
mod sizes;
mod start;
mod stats;
mod suite;
mod target;
mod threads;
mod throughput;
mod workflow;

pub use command::Bench;
pub use rewind::GROUNDHOG_VARIABLE;
