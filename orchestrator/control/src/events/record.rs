//! An event on disk, and Lambda's rules for trying it again.

use std::time::Duration;

use fcfaas_model::catalog::{Destination, EventConfig, Name, VersionId};
use fcfaas_store::{Digest, Record, Table};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

const RETRIES: u32 = 2;
const MAX_AGE_SECONDS: u32 = 6 * 3600;
const LONGEST_BACK_OFF: Duration = Duration::from_secs(300);
const SHORTEST_BACK_OFF: Duration = Duration::from_secs(1);
const UNDELIVERED: &str = "; the outcome was not delivered to ";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct EventRecord {
    /// Does not change between attempts.
    pub request_id: String,
    pub function: Name,
    /// Keeps the event from going to a later function of the same name.
    pub function_id: String,
    pub qualifier: Option<String>,
    /// The caller's JSON text, unchanged.
    pub event: String,
    pub tenant_id: Option<String>,
    pub trace_id: Option<String>,
    pub depth: u32,
    pub received: Timestamp,
    /// How many runs ended in the function's error or the loss of an instance.
    pub attempts: u32,
    /// The time of the next attempt; `None` once the event has failed for good.
    pub due: Option<Timestamp>,
    pub last_error: Option<String>,
    /// The schedule that made the event. The event waits until the schedule has recorded that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub schedule: Option<Name>,
    /// Set once the function is done with the event, while the outcome has yet to be delivered.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ending: Option<Ending>,
}

/// Why an event ended, by Lambda's names.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Condition {
    Success,
    RetriesExhausted,
    EventAgeExceeded,
    ZeroReservedConcurrency,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Ending {
    pub condition: Condition,
    pub time: Timestamp,
    /// `None` if the function did not answer the last attempt.
    pub answer: Option<LastAnswer>,
    /// The destination that has yet to get Lambda's record of the event.
    pub destination: Option<Destination>,
    /// The queue or topic that has yet to get the event itself.
    pub dead_letters: Option<Destination>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct LastAnswer {
    pub version: VersionId,
    /// The function's result or error.
    pub payload: String,
}

/// The part of an event that an attempt changes.
#[derive(Debug, Clone)]
pub struct Progress {
    attempts: u32,
    due: Option<Timestamp>,
    last_error: Option<String>,
    ending: Option<Ending>,
}

impl Record for EventRecord {
    const TABLE: Table = Table::Events;

    fn blobs(&self) -> Vec<Digest> {
        Vec::new()
    }
}

impl EventRecord {
    /// The record's approximate size on disk.
    pub fn bytes(&self) -> u64 {
        let answer = self.ending.as_ref().and_then(|it| it.answer.as_ref());
        (self.event.len() + answer.map_or(0, |it| it.payload.len())) as u64 + 4096
    }

    pub fn progress(&self) -> Progress {
        Progress {
            attempts: self.attempts,
            due: self.due,
            last_error: self.last_error.clone(),
            ending: self.ending.clone(),
        }
    }

    pub fn with_progress(
        self,
        Progress {
            attempts,
            due,
            last_error,
            ending,
        }: Progress,
    ) -> Self {
        Self {
            attempts,
            due,
            last_error,
            ending,
            ..self
        }
    }

    pub fn is_too_old(&self, config: &EventConfig, now: Timestamp) -> bool {
        let limit = config.max_age_seconds.unwrap_or(MAX_AGE_SECONDS);
        now.duration_since(self.received).as_secs() >= limit.into()
    }

    /// Counts a failed attempt. Each wait for a retry is `pause` longer than the last.
    pub fn count_failure(
        &mut self,
        error: String,
        config: &EventConfig,
        pause: Duration,
        now: Timestamp,
    ) {
        self.attempts += 1;
        let has_retries = self.attempts <= config.retries.unwrap_or(RETRIES);
        self.due = has_retries.then(|| later(now, pause * self.attempts));
        self.last_error = Some(error);
    }

    /// Delays an event that could not start, at no cost in attempts. Older events wait longer.
    pub fn postpone(&mut self, reason: String, now: Timestamp) {
        let age = now.duration_since(self.received).unsigned_abs();
        let wait = (age / 2).clamp(SHORTEST_BACK_OFF, LONGEST_BACK_OFF);
        self.due = Some(later(now, wait));
        self.last_error = Some(reason);
    }

    /// Schedules another attempt to deliver the outcome, if it `may_pass` and there is time left.
    pub fn count_failed_delivery(&mut self, reason: &str, may_pass: bool, now: Timestamp) {
        let ended = self.ending.as_ref().map_or(now, |it| it.time);
        let age = now.duration_since(ended).unsigned_abs();
        let wait = (age / 2).clamp(SHORTEST_BACK_OFF, LONGEST_BACK_OFF);
        let has_time = age.as_secs() < MAX_AGE_SECONDS.into();
        self.due = (may_pass && has_time).then(|| later(now, wait));
        self.last_error = Some(match self.own_error() {
            Some(own) => format!("{own}{UNDELIVERED}{reason}"),
            None => format!("the function succeeded{UNDELIVERED}{reason}"),
        });
    }

    /// The last error, without what was added to it about a delivery.
    pub fn own_error(&self) -> Option<&str> {
        let error = self
            .last_error
            .as_deref()
            .filter(|_| !self.has_succeeded())?;
        Some(error.rsplit_once(UNDELIVERED).map_or(error, |(own, _)| own))
    }

    pub fn has_succeeded(&self) -> bool {
        (self.ending.as_ref()).is_some_and(|it| it.condition == Condition::Success)
    }

    /// The event as if it had just arrived. If it has succeeded, only its delivery is repeated.
    pub fn renewed(self, function_id: String, now: Timestamp) -> Self {
        let has_succeeded = self.has_succeeded();
        let ending = self.ending.filter(|_| has_succeeded);
        Self {
            ending: ending.map(|it| Ending { time: now, ..it }),
            attempts: if has_succeeded { self.attempts } else { 0 },
            received: now,
            due: Some(now),
            function_id,
            ..self
        }
    }

    pub fn give_up(&mut self, reason: &str) {
        self.due = None;
        self.last_error = Some(match self.last_error.take() {
            Some(earlier) => format!("{reason}; before that, {earlier}"),
            None => reason.to_owned(),
        });
    }
}

fn later(now: Timestamp, wait: Duration) -> Timestamp {
    now.checked_add(wait).unwrap_or(Timestamp::MAX)
}
