//! The States Language, through the crate's public API.

#![expect(clippy::unwrap_used, reason = "the helpers of tests may panic too")]

mod choice;
mod concurrency;
mod definitions;
mod durable;
mod fake;
mod faults;
mod history;
mod hostile;
mod intrinsics;
mod jsonata;
mod limits;
mod mutation;
mod paths;
mod payloads;
mod recovery;
mod states;
mod table;
mod tasks;
mod variables;
