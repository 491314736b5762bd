//! A runner executes one sequence of states: the machine's own, a branch's or an iteration's.

use std::time::Duration;

use super::fan::Fan;
use super::task::Calling;
use crate::model::StateId;
use crate::value::Value;
use crate::variables::Variables;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RunnerId(pub u64);

pub struct Runner {
    pub id: RunnerId,
    pub parent: Option<RunnerId>,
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
}

#[derive(Default)]
pub enum Activity {
    /// About to enter its state, or taking a step.
    #[default]
    Ready,
    /// In a Wait state, with the input after `InputPath`.
    Waiting(Value),
    BackingOff,
    Calling(Calling),
    Fanning(Box<Fan>),
}

impl Visit {
    pub fn new(state: StateId, input: Value) -> Self {
        Self {
            state,
            input,
            entered: Duration::ZERO,
            entered_event: 0,
            retries: Vec::new(),
        }
    }
}

impl Runner {
    pub fn root(id: RunnerId, start: StateId, input: Value) -> Self {
        Self {
            id,
            parent: None,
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

    pub fn child(&self, id: RunnerId, visit: Visit, item: Option<u64>, last_event: u64) -> Self {
        Self {
            id,
            parent: Some(self.id),
            depth: self.depth + 1,
            item: item.or(self.item),
            variables: self.variables.inner(),
            last_event,
            visit,
            activity: Activity::Ready,
            alarm: None,
        }
    }
}
