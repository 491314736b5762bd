//! The Amazon States Language: parsed, checked and interpreted.
//!
//! The crate does no I/O. Its caller parses a [`StateMachine`], and drives an [`Execution`] of it
//! with an [`Environment`] that tells the time and runs the tasks.

#![forbid(unsafe_code)]

mod bounded;
mod cursor;
mod definition;
pub mod durable;
mod environment;
mod execution;
mod failure;
mod hash;
pub mod history;
mod intrinsic;
mod jsonata;
mod jsonpath;
mod kinds;
mod lambda;
mod limits;
mod model;
mod payload;
mod problem;
mod random;
mod range;
mod rule;
mod scope;
mod service;
mod setting;
mod spelling;
mod task_kind;
mod template;
mod time;
mod value;
mod variables;

pub use definition::{FunctionUse, StateMachine};
pub use environment::{Call, CallKind, Environment, Position, TaskId, TaskOutcome};
pub use execution::{Execution, Outcome, Progress, Trial};
pub use failure::{Failure, INTERRUPTED};
pub use history::Event;
pub use kinds::MachineType;
pub use limits::*;
pub use payload::{Payload, Text};
pub use problem::{DefinitionError, Problem};
pub use scope::Context;
pub use service::ServiceCall;
pub use task_kind::{Integration, Pattern};
pub use value::{Gauge, gauge_memory};
// For the fuzz target only.
#[doc(hidden)]
pub use value::{read as read_json, validate as validate_json};
