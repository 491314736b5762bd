//! A runner executes one sequence of states: the machine's own, a branch's or an iteration's.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::children::Fan;
pub use super::children::RunnerId;
use crate::durable::News;
use crate::model::StateId;
use crate::value::Value;
use crate::variables::Variables;
use crate::{CallKind, TaskId};

pub struct Runner {
    pub id: RunnerId,
    pub parent: Option<RunnerId>,
    /// The start of the names of its saved parts. It is empty unless the execution is Standard.
    pub path: String,
    pub depth: u32,
    /// Its index in the nearest enclosing Map.
    pub item: Option<u64>,
    pub variables: Variables,
    /// The id of the event that its next event names as predecessor.
    pub last_event: u64,
    pub visit: Visit,
    pub activity: Activity,
    /// When its wait, its delay before a retry or its task's time is over.
    pub alarm: Option<Duration>,
}

/// One visit to a state, including all its attempts.
pub struct Visit {
    pub state: StateId,
    pub input: Value,
    pub entered: Duration,
    pub entered_event: u64,
    /// How often each retrier has been used. Empty until one is.
    pub retries: Vec<usize>,
    pub is_input_saved: bool,
}

#[derive(Default)]
pub enum Activity {
    /// About to enter its state, or taking a step.
    #[default]
    Ready,
    /// In a Wait state, with the input after `InputPath`.
    Waiting(Value),
    BackingOff,
    Calling(Box<Calling>),
    Fanning(Box<Fan>),
}

/// One attempt at a task.
pub struct Calling {
    pub attempt: Attempt,
    pub arguments: Value,
    /// The call that is in flight.
    pub call: Option<(TaskId, CallKind)>,
}

/// What a journal keeps of an attempt, besides its arguments.
#[derive(Clone, Serialize, Deserialize)]
pub struct Attempt {
    pub timeout: Option<u64>,
    pub heartbeat: Option<u64>,
    pub role: Option<String>,
    /// Set if the attempt ends by a callback.
    pub token: Option<String>,
    /// Whether only the callback is left to wait for.
    pub is_submitted: bool,
    /// A result that came before the call had returned.
    pub early_news: Option<News>,
}

impl Calling {
    pub fn new(attempt: Attempt, arguments: Value) -> Self {
        Self {
            attempt,
            arguments,
            call: None,
        }
    }

    /// How long the call may run, unless the host keeps the time of a callback. Functions send no
    /// heartbeats, so the heartbeat interval acts as a time-out.
    pub fn limit(&self) -> Option<Duration> {
        let attempt = Some(&self.attempt).filter(|it| it.token.is_none())?;
        let seconds = attempt.timeout.into_iter().chain(attempt.heartbeat).min();
        seconds.map(Duration::from_secs)
    }
}

impl Visit {
    pub fn new(state: StateId, input: Value) -> Self {
        Self {
            state,
            input,
            entered: Duration::ZERO,
            entered_event: 0,
            retries: Vec::new(),
            is_input_saved: false,
        }
    }
}

impl Runner {
    pub fn root(id: RunnerId, start: StateId, input: Value) -> Self {
        Self {
            id,
            parent: None,
            path: String::new(),
            depth: 0,
            item: None,
            variables: Variables::default(),
            // As on AWS, the first state's event has the predecessor 0, and not ExecutionStarted.
            last_event: 0,
            visit: Visit::new(start, input),
            activity: Activity::Ready,
            alarm: None,
        }
    }

    pub fn child(&self, id: RunnerId, path: String, visit: Visit, item: Option<u64>) -> Self {
        Self {
            id,
            parent: Some(self.id),
            depth: self.depth + 1,
            item: item.or(self.item),
            variables: self.variables.inner(),
            last_event: self.last_event,
            path,
            visit,
            activity: Activity::Ready,
            alarm: None,
        }
    }
}
