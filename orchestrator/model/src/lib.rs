//! The names, settings, records and errors that every layer of the orchestrator shares.
//! Nothing here does I/O.

#![allow(missing_docs, reason = "only the orchestrator's own crates use this")]

pub mod catalog;
pub mod checks;
pub mod error;
pub mod principal;
pub mod spelling;
pub mod start;
pub mod text;

pub use error::{Context, Error, ErrorKind, Result};
