//! A history as one line for each visit to a state.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::{Event, Kind};
use crate::MAX_NESTING;
use crate::failure::{INTERRUPTED, TIMEOUT};
use crate::kinds::StateType;

/// One visit to a state.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    /// The state's name.
    pub state: String,
    /// The state's type.
    pub kind: String,
    /// How many Parallel and Map states enclose it; at most [`MAX_NESTING`].
    pub depth: u32,
    /// Its index in the nearest enclosing Map.
    pub item: Option<u64>,
    /// When it was entered, in microseconds since the start.
    pub start_us: u64,
    /// When it was left, failed or was cancelled; never before the start.
    pub end_us: Option<u64>,
    /// How often it was tried; at least once.
    pub attempts: u32,
    /// How many of those attempts were cut short, and made again.
    pub interruptions: u32,
    /// The error of its last attempt, even if that was caught.
    pub error: Option<String>,
}

/// The member that holds an event's [`Mark`], beside those of AWS's form.
pub const MARK: &str = "fcfaas";

/// What a timeline needs of one event. Journals hold it as JSON.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    /// The id of the event that entered the state.
    visit: u64,
    us: u64,
    what: What,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum What {
    Entered {
        state: String,
        of_type: StateType,
        depth: u32,
        item: Option<u64>,
        error: Option<String>,
    },
    Attempted,
    /// The attempt or the visit has ended, perhaps with an error.
    Ended(Option<String>),
    /// The execution has ended, and so has every visit.
    Halted,
}

impl Mark {
    /// The end of an execution, at this time since its start.
    pub fn of_end(us: u64) -> Self {
        Self {
            visit: 0,
            what: What::Halted,
            us,
        }
    }
}

impl Event {
    /// `None` if the event does not show in a timeline.
    pub fn mark(&self) -> Option<Mark> {
        let what = match &self.kind {
            Kind::Entered {
                of_type,
                name,
                depth,
                item,
                error,
                ..
            } => What::Entered {
                state: name.clone(),
                of_type: *of_type,
                depth: *depth,
                item: *item,
                error: error.clone(),
            },
            Kind::TaskScheduled { .. } | Kind::FanStarted { .. } => What::Attempted,
            Kind::Faulted { failure, .. } | Kind::TaskFailed { failure, .. } => {
                What::Ended(failure.error.clone())
            }
            Kind::FanFailed { error, .. } => What::Ended(error.clone()),
            Kind::TaskTimedOut { .. } => What::Ended(Some(TIMEOUT.into())),
            Kind::Exited { .. } | Kind::Aborted { .. } => What::Ended(None),
            _ => return None,
        };
        Some(Mark {
            visit: self.visit,
            us: self.at_us,
            what,
        })
    }
}

/// The visits to states, in order of entry.
pub fn timeline(marks: impl IntoIterator<Item = Mark>) -> Vec<Span> {
    let (mut spans, mut places) = (Vec::<Span>::new(), HashMap::new());
    for Mark { visit, us, what } in marks {
        match (
            what,
            places.get(&visit).map(|place: &usize| &mut spans[*place]),
        ) {
            (
                What::Entered {
                    state,
                    of_type,
                    depth,
                    item,
                    error,
                },
                _,
            ) => {
                places.insert(visit, spans.len());
                spans.push(Span {
                    kind: of_type.name().into(),
                    depth: depth.min(MAX_NESTING.try_into().unwrap_or(u32::MAX)),
                    start_us: us,
                    end_us: (of_type == StateType::Fail).then_some(us),
                    attempts: 0,
                    interruptions: 0,
                    state,
                    item,
                    error,
                });
            }
            (What::Attempted, Some(span)) => {
                span.attempts = span.attempts.saturating_add(1);
                (span.end_us, span.error) = (None, None);
            }
            (What::Ended(error), Some(span)) => {
                span.interruptions = span
                    .interruptions
                    .saturating_add(u32::from(error.as_deref() == Some(INTERRUPTED)));
                span.error = error.or(span.error.take());
                span.end_us = Some(us.max(span.start_us));
            }
            (What::Halted, _) => {
                for span in &mut spans {
                    span.end_us.get_or_insert(us.max(span.start_us));
                }
            }
            (_, None) => {}
        }
    }
    for span in &mut spans {
        span.attempts = span.attempts.max(1);
    }
    spans
}
