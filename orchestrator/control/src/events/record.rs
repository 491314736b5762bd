//! An event on disk, and Lambda's rules for trying it again.

use std::time::Duration;

use fcfaas_model::catalog::{EventConfig, Name};
use fcfaas_store::{Digest, Record, Table};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

const RETRIES: u32 = 2;
const MAX_AGE_SECONDS: u32 = 6 * 3600;
const LONGEST_BACK_OFF: Duration = Duration::from_secs(300);
const SHORTEST_BACK_OFF: Duration = Duration::from_secs(1);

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
}

/// The part of an event that an attempt changes.
#[derive(Debug, Clone)]
pub struct Progress {
    attempts: u32,
    due: Option<Timestamp>,
    last_error: Option<String>,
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
        self.event.len() as u64 + 4096
    }

    pub fn progress(&self) -> Progress {
        Progress {
            attempts: self.attempts,
            due: self.due,
            last_error: self.last_error.clone(),
        }
    }

    pub fn with_progress(
        self,
        Progress {
            attempts,
            due,
            last_error,
        }: Progress,
    ) -> Self {
        Self {
            attempts,
            due,
            last_error,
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
