//! The events of an execution.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};

/// The events that an execution records. Later ones are dropped, and it goes on.
pub const MAX_EVENTS: usize = 25_000;
/// The size of the events that an execution records.
pub const MAX_BYTES: usize = 4 << 20;

/// One step of an execution.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    id: u64,
}

impl Event {
    /// Its number. The first is 2, since 1 is the host's `ExecutionStarted`.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// As `GetExecutionHistory` gives it.
    pub fn to_aws(&self, _started: SystemTime, _with_data: bool) -> serde_json::Value {
        serde_json::json!({ "id": self.id })
    }
}

/// One visit to a state.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    /// The state's name.
    pub state: String,
    /// The state's type.
    pub kind: String,
    /// How many Parallel and Map states enclose it.
    pub depth: u32,
    /// Its index in the nearest enclosing Map.
    pub item: Option<u64>,
    /// When it was entered, in microseconds since the start.
    pub start_us: u64,
    /// When it was left, failed or was cancelled.
    pub end_us: Option<u64>,
    /// How often it was tried.
    pub attempts: u32,
    /// The error that it ended with.
    pub error: Option<String>,
}

/// The visits to states, in order of entry.
pub fn timeline(_events: &[Event]) -> Vec<Span> {
    Vec::new()
}
