//! The Amazon States Language: parsed, checked and interpreted.
//!
//! The crate does no I/O and reads no clock. Its caller parses a [`StateMachine`], and drives an
//! [`Execution`] of it with an [`Environment`] that runs the tasks.

#![forbid(unsafe_code)]

mod definition;
mod environment;
mod execution;
pub mod history;
mod limits;
mod problem;

pub use definition::{FunctionUse, StateMachine};
pub use environment::{Call, CallKind, Environment, Payload, TaskId, TaskOutcome, Text};
pub use execution::{Context, Execution, Failure, Outcome, Progress};
pub use history::Event;
pub use limits::*;
pub use problem::{DefinitionError, Problem};
