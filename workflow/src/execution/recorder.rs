//! Numbers events, and keeps them within the limits.

use super::runner::Runner;
use super::saving::Counts;
use crate::Environment;
use crate::history::{Data, Event, Kind, Limits};
use crate::value::{Str, Value};

pub struct Recorder {
    last_id: u64,
    events: usize,
    limits: Limits,
    bytes: usize,
    records_data: bool,
}

impl Recorder {
    pub fn new(records_data: bool, limits: Limits) -> Self {
        Self {
            last_id: 1,
            events: 0,
            limits,
            bytes: 0,
            records_data,
        }
    }

    /// Goes on from saved `counts`, in a history to which the host may have added events.
    pub fn resume(&mut self, counts: &Counts, last_id: u64) {
        self.last_id = self.last_id.max(counts.last_event).max(last_id);
        (self.events, self.bytes) = (counts.events, counts.event_bytes);
    }

    pub fn counts(&self, transitions: u64) -> Counts {
        Counts {
            last_event: self.last_id,
            events: self.events,
            event_bytes: self.bytes,
            transitions,
        }
    }

    pub fn next_id(&self) -> u64 {
        self.last_id + 1
    }

    /// Records an event and returns its id. `kind` is not called once the history is full.
    pub fn record(
        &mut self,
        env: &mut dyn Environment,
        runner: &Runner,
        kind: impl FnOnce(&Self) -> Kind,
    ) -> u64 {
        self.last_id += 1;
        if self.events < self.limits.events {
            let event = Event {
                id: self.last_id,
                previous_id: runner.last_event,
                visit: runner.visit.entered_event,
                at_us: env.elapsed().as_micros().try_into().unwrap_or(u64::MAX),
                kind: kind(self),
            };
            self.bytes += event.size();
            if self.bytes <= self.limits.bytes {
                self.events += 1;
                env.record(event);
            } else {
                self.events = self.limits.events;
            }
        }
        self.last_id
    }

    /// Whether data of `size` bytes is recorded. Only the size is used, so a large payload stays
    /// unread.
    fn takes(&self, size: usize) -> bool {
        self.records_data
            && self.events < self.limits.events
            && size <= self.limits.data_bytes
            && self.bytes <= self.limits.bytes / 2
    }

    pub fn data(&self, value: &Value) -> Data {
        self.takes(value.size()).then(|| value.to_text().ok())?
    }

    /// The assigned variables as JSON text, or `None` if they are left out of the history.
    pub fn variables(&self, assigned: &[(Str, Value)]) -> Option<Vec<(String, String)>> {
        let sizes = assigned.iter().map(|(name, it)| name.len() + it.size());
        if !assigned.is_empty() && !self.takes(sizes.sum()) {
            return None;
        }
        let text = |(name, value): &(Str, Value)| Some((name.to_string(), self.data(value)?));
        assigned.iter().map(text).collect()
    }
}
