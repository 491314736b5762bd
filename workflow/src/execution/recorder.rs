//! Numbers events, and keeps them within the limits.

use super::runner::Runner;
use crate::Environment;
use crate::history::{Data, Event, Kind, MAX_BYTES, MAX_DATA_BYTES, MAX_EVENTS};
use crate::value::{Str, Value};

pub struct Recorder {
    last_id: u64,
    events_left: usize,
    bytes: usize,
    records_data: bool,
}

impl Recorder {
    pub fn new(records_data: bool) -> Self {
        Self {
            last_id: 1,
            events_left: MAX_EVENTS,
            bytes: 0,
            records_data,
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
        if self.events_left > 0 {
            let event = Event {
                id: self.last_id,
                previous_id: runner.last_event,
                visit: runner.visit.entered_event,
                at_us: env.elapsed().as_micros().try_into().unwrap_or(u64::MAX),
                kind: kind(self),
            };
            self.bytes += event.size();
            if self.bytes <= MAX_BYTES {
                self.events_left -= 1;
                env.record(event);
            } else {
                self.events_left = 0;
            }
        }
        self.last_id
    }

    /// Whether data of `size` bytes is recorded. Only the size is used, so a large payload stays
    /// unread.
    fn takes(&self, size: usize) -> bool {
        self.records_data
            && self.events_left > 0
            && size <= MAX_DATA_BYTES
            && self.bytes <= MAX_BYTES / 2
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
