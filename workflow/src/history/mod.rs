//! The events of an execution.
//!
//! The interpreter records the events between `ExecutionStarted`, whose id is 1, and the closing
//! event. The host adds those two, as it knows best how an execution ended. Events may come from a
//! guest, so nothing here trusts them.

mod aws;
mod timeline;

use serde::{Deserialize, Serialize};

pub use timeline::{MARK, Mark, Span, timeline};

use crate::Failure;
use crate::kinds::{MachineType, StateType};
use crate::task_kind::TaskKind;

/// The limits of a history. Events past them are dropped, and the execution goes on.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The number of events.
    pub events: usize,
    /// The total [`Event::size`]. Once half of it is used, events carry no more inputs and outputs.
    pub bytes: usize,
    /// The size of an input, an output or a state's assigned variables. Larger ones are left out
    /// and marked as truncated.
    pub data_bytes: usize,
}

impl Limits {
    /// The limits for executions of a machine of this type.
    pub const fn of(of_type: MachineType) -> Self {
        let (events, bytes, data_bytes) = match of_type {
            MachineType::Express => (25_000, 8 << 20, 64 << 10),
            MachineType::Standard => (100_000, 128 << 20, 256 << 10),
        };
        Self {
            events,
            bytes,
            data_bytes,
        }
    }
}

/// An upper bound on the bytes that postcard needs for an event's numbers and tags.
const EVENT_OVERHEAD: usize = 80;

/// One step of an execution.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    pub(crate) id: u64,
    pub(crate) previous_id: u64,
    /// The id of the event that entered this one's state.
    pub(crate) visit: u64,
    pub(crate) at_us: u64,
    pub(crate) kind: Kind,
}

/// JSON text, unless it was left out.
pub(crate) type Data = Option<String>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Kind {
    Entered {
        of_type: StateType,
        name: String,
        depth: u32,
        item: Option<u64>,
        input: Data,
        /// A Fail state's error. The timeline needs it here, because no further event follows.
        error: Option<String>,
    },
    Exited {
        of_type: StateType,
        name: String,
        output: Data,
        assigned: Option<Vec<(String, String)>>,
    },
    Aborted {
        of_type: StateType,
    },
    /// An error that the interpreter raised itself, in a path or an expression.
    Faulted {
        name: String,
        field: Option<String>,
        failure: Failure,
    },
    /// For an integration, `resource` is the region.
    TaskScheduled {
        of_kind: TaskKind,
        resource: String,
        input: Data,
        timeout: Option<u64>,
        heartbeat: Option<u64>,
    },
    TaskStarted {
        of_kind: TaskKind,
        worker: Option<String>,
    },
    /// The task's call has returned, and the task waits for its callback.
    TaskSubmitted {
        of_kind: TaskKind,
        output: Data,
    },
    TaskSucceeded {
        of_kind: TaskKind,
        output: Data,
    },
    TaskFailed {
        of_kind: TaskKind,
        failure: Failure,
    },
    TaskTimedOut {
        of_kind: TaskKind,
    },
    /// A Parallel or Map state has begun to start its children.
    FanStarted {
        of_type: StateType,
        length: u64,
    },
    FanSucceeded {
        of_type: StateType,
    },
    FanFailed {
        of_type: StateType,
        error: Option<String>,
    },
    Iteration {
        name: String,
        index: u64,
        stage: Stage,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Stage {
    Started,
    Succeeded,
    Failed,
    Aborted,
}

impl Event {
    /// The event's id. The interpreter's first event has the id 2.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// The bytes that the event counts towards [`Limits::bytes`]: at least its size in postcard.
    pub fn size(&self) -> usize {
        let optional = |text: &Option<String>| text.as_ref().map_or(0, String::len);
        let of_failure = |failure: &Failure| optional(&failure.error) + optional(&failure.cause);
        EVENT_OVERHEAD
            + match &self.kind {
                Kind::Entered {
                    name, input, error, ..
                } => name.len() + optional(input) + optional(error),
                Kind::TaskScheduled {
                    resource, input, ..
                } => resource.len() + optional(input),
                Kind::Exited {
                    name,
                    output,
                    assigned,
                    ..
                } => {
                    let pairs = assigned.iter().flatten();
                    let variables =
                        pairs.map(|(name, value)| name.len() + value.len() + EVENT_OVERHEAD);
                    name.len() + optional(output) + variables.sum::<usize>()
                }
                Kind::Faulted {
                    name,
                    field,
                    failure,
                } => name.len() + optional(field) + of_failure(failure),
                Kind::TaskSucceeded { output: text, .. }
                | Kind::TaskSubmitted { output: text, .. }
                | Kind::TaskStarted { worker: text, .. }
                | Kind::FanFailed { error: text, .. } => optional(text),
                Kind::TaskFailed { failure, .. } => of_failure(failure),
                Kind::Iteration { name, .. } => name.len(),
                Kind::Aborted { .. }
                | Kind::TaskTimedOut { .. }
                | Kind::FanStarted { .. }
                | Kind::FanSucceeded { .. } => 0,
            }
    }
}
