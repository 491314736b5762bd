//! Which of one function's events runs next. No I/O and no clock.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use jiff::Timestamp;

use super::record::Progress;

/// How many of a function's events may wait for an instance at once. The rest stay on disk.
pub const QUEUE_PLACES: usize = 4;

/// While this many of a function's outcomes are being delivered, no further event starts.
const MAX_DELIVERIES: usize = 32;

/// Events are known by their keys, which sort in order of arrival.
#[derive(Debug, Default)]
pub struct Schedule {
    waiting: BTreeSet<(Timestamp, String)>,
    running: HashSet<String>,
    pub failed: BTreeSet<String>,
    /// The outcomes of attempts that could not be stored, as when the disk is full.
    pub unwritten: HashMap<String, Progress>,
    /// How many of the running events have no instance yet.
    pub queued: usize,
    /// How many of the running events are having their outcomes delivered.
    pub delivering: usize,
    /// The most events that may run, if there is a limit.
    pub limit: Option<usize>,
    /// No event starts before this time.
    pub held_until: Option<Timestamp>,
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

    /// Starts the event that has been due for longest, if it may start.
    pub fn start(&mut self, now: Timestamp) -> Option<String> {
        self.next_start().filter(|&due| due <= now)?;
        let (_, key) = self.waiting.pop_first()?;
        self.running.insert(key.clone());
        self.queued += 1;
        Some(key)
    }

    /// When the next event may start; `None` if no event waits, or others must move on first.
    pub fn next_start(&self) -> Option<Timestamp> {
        let (due, _) = self.waiting.first()?;
        let has_room = self.queued < QUEUE_PLACES
            && self.delivering < MAX_DELIVERIES
            && self.limit.is_none_or(|it| self.running.len() < it);
        has_room.then(|| self.held_until.map_or(*due, |it| it.max(*due)))
    }

    /// Refiles a running event as `next` says, or forgets it. False if it had been discarded.
    pub fn end(&mut self, key: &str, next: Option<Option<Timestamp>>) -> bool {
        let is_wanted = self.running.remove(key) && self.has(key);
        match next.filter(|_| is_wanted) {
            Some(due) => self.file(key.to_owned(), due),
            None => self.forget(key),
        }
        is_wanted
    }

    /// Counts an event's size, until it is forgotten.
    pub fn count(&mut self, key: String, bytes: u64) {
        self.bytes += bytes;
        self.bytes -= self.sizes.insert(key, bytes).unwrap_or(0);
    }

    pub fn forget(&mut self, key: &str) {
        self.bytes -= self.sizes.remove(key).unwrap_or(0);
        self.unwritten.remove(key);
    }

    /// Forgets the failed events, or all events, and returns their keys. A running event finishes
    /// its attempt.
    pub fn discard(&mut self, only_failed: bool) -> Vec<String> {
        let failed = std::mem::take(&mut self.failed);
        let keys = match only_failed {
            true => Vec::from_iter(failed),
            false => {
                self.waiting.clear();
                self.keys()
            }
        };
        keys.iter().for_each(|key| self.forget(key));
        keys
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// How many events there are, in any state.
    pub fn len(&self) -> usize {
        self.sizes.len()
    }

    pub fn size_of(&self, key: &str) -> u64 {
        self.sizes.get(key).copied().unwrap_or(0)
    }

    pub fn is_empty(&self) -> bool {
        self.sizes.is_empty() && self.running.is_empty() && self.queued + self.delivering == 0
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
    fn events_start_in_turn_when_due_and_within_the_limits() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let mut schedule = Schedule::default();
        for (key, due) in [
            ("retry", 60),
            ("b", 1),
            ("a", 1),
            ("c", 2),
            ("d", 2),
            ("e", 2),
        ] {
            schedule.count(key.to_owned(), 1);
            schedule.file(key.to_owned(), Some(at(due)));
        }
        let start = |schedule: &mut Schedule, limit| {
            schedule.limit = limit;
            Vec::from_iter(std::iter::from_fn(|| schedule.start(at(5))))
        };
        assert_eq!(start(&mut schedule, Some(2)), ["a", "b"]);
        assert_eq!(start(&mut schedule, None), ["c", "d"]);
        schedule.queued = 0;
        assert_eq!(start(&mut schedule, Some(5)), ["e"]);
        assert_eq!(schedule.next_start(), None);
        assert!(schedule.end("a", None));
        assert_eq!(schedule.next_start(), Some(at(60)));
        assert_eq!(schedule.discard(false), ["b", "c", "d", "e", "retry"]);
        assert!(!schedule.end("b", Some(Some(at(9)))) && schedule.next_start().is_none());
    }
}
