//! Runs guests. All that needs root or `unsafe` in the orchestrator is here, and nothing here
//! knows of functions.

#![allow(missing_docs, reason = "only the orchestrator's own crates use this")]

pub mod backend;
pub mod background;
pub mod channel;
pub mod host;
pub mod phases;
