//! Which of one function's events runs next. No I/O and no clock.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use jiff::Timestamp;

/// Events are known by their keys, which sort in order of arrival.
#[derive(Debug, Default)]
pub struct Schedule {
    waiting: BTreeSet<(Timestamp, String)>,
    running: HashSet<String>,
    pub failed: BTreeSet<String>,
    sizes: BTreeMap<String, u64>,
    bytes: u64,
}

impl Schedule {
    /// Queues an event for `due`, or lists it as failed for good if `due` is `None`.
    pub fn file(&mut self, key: String, due: Option<Timestamp>) {
        match due {
            Some(due) => self.waiting.insert((due, key)),
            None => self.failed.insert(key),
        };
    }

    /// Starts the event that has been due for longest, if fewer than `limit` run.
    pub fn start(&mut self, now: Timestamp, limit: usize) -> Option<String> {
        self.next_start(limit).filter(|&due| due <= now)?;
        let (_, key) = self.waiting.pop_first()?;
        self.running.insert(key.clone());
        Some(key)
    }

    /// When the next event is due; `None` if no event waits, or `limit` events run.
    pub fn next_start(&self, limit: usize) -> Option<Timestamp> {
        let (due, _) = self.waiting.first()?;
        (self.running.len() < limit).then_some(*due)
    }

    /// Refiles a running event as `next` says, or forgets it. False if it had been discarded.
    pub fn end(&mut self, key: &str, next: Option<Option<Timestamp>>) -> bool {
        let was_running = self.running.remove(key);
        match next.filter(|_| was_running) {
            Some(due) => self.file(key.to_owned(), due),
            None => self.forget(key),
        }
        was_running
    }

    /// Counts an event's size, until it is forgotten.
    pub fn count(&mut self, key: String, bytes: u64) {
        self.bytes += bytes;
        self.sizes.insert(key, bytes);
    }

    pub fn forget(&mut self, key: &str) {
        self.bytes -= self.sizes.remove(key).unwrap_or(0);
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn has(&self, key: &str) -> bool {
        self.sizes.contains_key(key)
    }

    pub fn is_running(&self, key: &str) -> bool {
        self.running.contains(key)
    }

    pub fn keys(&self) -> Vec<String> {
        self.sizes.keys().cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn events_start_in_turn_when_due_and_within_the_limit() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let mut schedule = Schedule::default();
        for (key, due) in [("retry", 60), ("b", 1), ("a", 1), ("c", 2)] {
            schedule.file(key.to_owned(), Some(at(due)));
        }
        let mut start =
            |limit| std::iter::from_fn(|| schedule.start(at(5), limit)).collect::<Vec<_>>();
        assert_eq!(start(2), ["a", "b"]);
        assert_eq!(start(9), ["c"]);
        assert_eq!(schedule.next_start(3), None);
        assert!(schedule.end("a", None));
        assert_eq!(schedule.next_start(3), Some(at(60)));
    }
}
