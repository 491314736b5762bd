//! A history as one line for each visit to a state.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::{Event, Kind};
use crate::MAX_NESTING;
use crate::failure::TIMEOUT;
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
    /// The error of its last attempt, even if that was caught.
    pub error: Option<String>,
}

/// The visits to states, in order of entry.
pub fn timeline(events: &[Event]) -> Vec<Span> {
    let mut spans = Vec::new();
    let mut places = HashMap::new();
    for event in events {
        if let Kind::Entered {
            of_type,
            name,
            depth,
            item,
            error,
            ..
        } = &event.kind
        {
            places.insert(event.id, spans.len());
            spans.push(Span {
                state: name.clone(),
                kind: of_type.name().into(),
                depth: (*depth).min(MAX_NESTING.try_into().unwrap_or(u32::MAX)),
                item: *item,
                start_us: event.at_us,
                end_us: (*of_type == StateType::Fail).then_some(event.at_us),
                attempts: 0,
                error: error.clone(),
            });
        } else if let Some(&place) = places.get(&event.visit) {
            spans[place].follow(event);
        }
    }
    for span in &mut spans {
        span.attempts = span.attempts.max(1);
    }
    spans
}

impl Span {
    fn follow(&mut self, event: &Event) {
        match &event.kind {
            Kind::TaskScheduled { .. } | Kind::FanStarted { .. } => {
                self.attempts = self.attempts.saturating_add(1);
                (self.end_us, self.error) = (None, None);
                return;
            }
            Kind::Faulted { failure, .. } | Kind::TaskFailed { failure, .. } => {
                self.error.clone_from(&failure.error)
            }
            Kind::FanFailed { error, .. } => self.error.clone_from(error),
            Kind::TaskTimedOut { .. } => self.error = Some(TIMEOUT.into()),
            Kind::Exited { .. } | Kind::Aborted { .. } => {}
            _ => return,
        }
        self.end_us = Some(event.at_us.max(self.start_us));
    }
}
