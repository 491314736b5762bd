//! Runs guests. All of the orchestrator's code that needs root or `unsafe` is in this crate, which
//! knows nothing about functions.

#![allow(missing_docs, reason = "only the orchestrator's own crates use this")]

pub mod backend;
pub mod background;
pub mod channel;
pub mod host;
pub mod phases;
