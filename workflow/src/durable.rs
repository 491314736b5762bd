//! What passes between a Standard execution and the journal that outlives it.
//!
//! The interpreter saves its state as named *parts* of JSON text, and reports which have changed in
//! each [`Step`]. It is restored from the latest parts, and evaluates nothing twice. So a journal
//! stays right when a later release schedules or computes differently.
//!
//! Journals hold these types as JSON, so their serialised names must not change.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Failure, bounded};

/// The most timers that a step lists.
pub const MAX_TIMERS: usize = 20;
/// Far more parts and callbacks than an interpreter changes in one step.
const MAX_PARTS: usize = 500_000;
const MAX_CALLBACKS: usize = 100_000;

/// All that an execution needs in order to start, or to go on.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Resumption {
    /// The execution's input, as JSON.
    pub input: String,
    /// The saved state. It is empty before the first step.
    pub parts: BTreeMap<String, String>,
    /// The start of every task token, by which the host finds the execution.
    pub token_prefix: String,
    /// The id of the last event in the history.
    pub last_event: u64,
    /// The latest redrive, if there has been one.
    pub redrive: Option<Redrive>,
    /// The deliveries that no step has taken, in order.
    pub deliveries: Vec<Delivery>,
    /// The number of the last delivery that a step has taken.
    pub taken: u64,
}

/// A restart of an execution that did not succeed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Redrive {
    /// How often the execution has been redriven.
    pub count: u32,
    /// The time since the execution's start.
    pub at: Duration,
    /// Whether the saved state is still the one that the execution ended with.
    pub is_new: bool,
}

/// The changes since the previous step. No task in it may start before the journal has it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Step {
    /// Prefixes of the names of parts to remove, before `parts` are set.
    #[serde(deserialize_with = "bounded::list::<MAX_PARTS, _, _>")]
    pub cleared: Vec<String>,
    /// The parts that have changed.
    #[serde(deserialize_with = "bounded::map::<MAX_PARTS, _>")]
    pub parts: BTreeMap<String, String>,
    /// The callbacks that are new.
    #[serde(deserialize_with = "bounded::list::<MAX_CALLBACKS, _, _>")]
    pub opened: Vec<Callback>,
    /// The tokens of the callbacks that no task waits for any more.
    #[serde(deserialize_with = "bounded::list::<MAX_CALLBACKS, _, _>")]
    pub closed: Vec<String>,
    /// The number of the last delivery that has had its effect.
    pub taken: u64,
    /// The earliest timers.
    #[serde(deserialize_with = "bounded::list::<MAX_TIMERS, _, _>")]
    pub timers: Vec<Timer>,
    /// When the execution must run again if nothing is delivered, as the time since its start.
    pub wake: Duration,
    /// Whether an attempt at a task has ended.
    pub has_result: bool,
    /// Whether the state was too large to save, so that the parts are behind the history.
    pub is_unsaved: bool,
}

/// A task that waits for news from outside. The host keeps its time.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Callback {
    /// Names the attempt at the task, and is the secret that lets a caller answer for it.
    pub token: String,
    /// The name of the task's state.
    pub state: String,
    /// Where the news will come from.
    pub source: Source,
    /// The task's `TimeoutSeconds`.
    pub timeout: Option<u64>,
    /// The task's `HeartbeatSeconds`.
    pub heartbeat: Option<u64>,
}

/// Who answers a callback.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    /// Whoever was given the token.
    Token,
    /// A worker.
    Activity {
        /// The activity's name.
        name: String,
        /// The task's input, as JSON.
        input: String,
    },
    /// The execution that the task starts.
    Child,
}

/// News for a callback.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Delivery {
    /// An execution's deliveries are numbered from 1.
    pub number: u64,
    /// The callback's token.
    pub token: String,
    /// What has happened.
    pub news: News,
}

/// Something that has happened to a callback.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum News {
    /// A worker, which may have given its name, has taken the activity's task.
    Started(Option<String>),
    /// The task has this result, as JSON.
    Succeeded(String),
    /// The task has failed.
    Failed(Failure),
    /// The task has passed its `TimeoutSeconds`.
    TimedOut,
    /// The task has passed its `HeartbeatSeconds`.
    MissedHeartbeat,
}

impl News {
    /// The size of its texts.
    pub fn size(&self) -> usize {
        match self {
            Self::Succeeded(json) => json.len(),
            Self::Failed(failure) => failure.cause.as_ref().map_or(0, String::len),
            _ => 0,
        }
    }
}

/// A Wait state, or the delay before a retry.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Timer {
    /// The state's name.
    pub state: String,
    /// When it ends, as the time since the execution's start.
    pub at: Duration,
    /// Whether it delays a retry.
    pub is_retry: bool,
}

impl Step {
    /// Moves the step's changes of state into `parts`.
    pub fn apply_to(&mut self, parts: &mut BTreeMap<String, String>) {
        for prefix in self.cleared.drain(..) {
            take_prefixed(parts, &prefix);
        }
        parts.extend(std::mem::take(&mut self.parts));
    }
}

/// The entries whose names begin with `prefix`.
pub(crate) fn prefixed<'m, T>(
    map: &'m BTreeMap<String, T>,
    prefix: &str,
) -> impl Iterator<Item = (&'m String, &'m T)> {
    let from = map.range::<str, _>((Bound::Included(prefix), Bound::Unbounded));
    from.take_while(move |(name, _)| name.starts_with(prefix))
}

/// Removes the entries whose names begin with `prefix`, and returns their values.
pub(crate) fn take_prefixed<T>(map: &mut BTreeMap<String, T>, prefix: &str) -> Vec<T> {
    let names = Vec::from_iter(prefixed(map, prefix).map(|(name, _)| name.clone()));
    names.iter().filter_map(|name| map.remove(name)).collect()
}
