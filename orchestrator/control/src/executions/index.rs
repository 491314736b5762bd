//! The in-memory index of one workflow's executions, and their expiry. No I/O and no clock.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::record::{ExecutionId, ExecutionRecord, Status};

/// The fields of an execution that a listing shows.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Summary {
    pub id: ExecutionId,
    pub status: Status,
    pub accepted: Timestamp,
    pub ended: Option<Timestamp>,
    bytes: u64,
}

impl From<&ExecutionRecord> for Summary {
    fn from(record: &ExecutionRecord) -> Self {
        Self {
            id: record.id.clone(),
            status: record.status(),
            accepted: record.accepted,
            ended: record.end.as_ref().map(|end| end.time),
            bytes: record.bytes(),
        }
    }
}

/// Executions are known by their keys in the store, which sort in order of arrival.
#[derive(Debug, Default)]
pub struct ExecutionIndex {
    summaries: BTreeMap<String, Summary>,
    keys: HashMap<ExecutionId, String>,
    ended: BTreeSet<(Timestamp, String)>,
    running_bytes: u64,
    ended_bytes: u64,
}

impl ExecutionIndex {
    /// Adds or replaces an execution's summary.
    pub fn put(&mut self, key: &str, summary: Summary) {
        self.forget(key);
        *self.total_for(&summary) += summary.bytes;
        self.ended
            .extend(summary.ended.map(|time| (time, key.to_owned())));
        self.keys.insert(summary.id.clone(), key.to_owned());
        self.summaries.insert(key.to_owned(), summary);
    }

    pub fn forget(&mut self, key: &str) {
        let Some(summary) = self.summaries.remove(key) else {
            return;
        };
        *self.total_for(&summary) -= summary.bytes;
        if let Some(time) = summary.ended {
            self.ended.remove(&(time, key.to_owned()));
        }
        // A crash can bring back an expired execution whose name a later execution has taken.
        if self.key_of(&summary.id) == Some(key) {
            self.keys.remove(&summary.id);
        }
    }

    /// Forgets the executions that ended before `horizon`, then the oldest ended executions while
    /// they total over `most_bytes`. The size limit spares the latest. Returns their keys.
    pub fn expire(&mut self, horizon: Timestamp, most_bytes: u64) -> Vec<String> {
        let mut expired = Vec::new();
        while let Some((time, key)) = self.ended.first().cloned()
            && (time < horizon || self.ended_bytes > most_bytes && self.ended.len() > 1)
        {
            self.forget(&key);
            expired.push(key);
        }
        expired
    }

    pub fn key_of(&self, id: &ExecutionId) -> Option<&str> {
        self.keys.get(id).map(String::as_str)
    }

    pub fn keys(&self) -> Vec<String> {
        self.summaries.keys().rev().cloned().collect()
    }

    pub fn running_bytes(&self) -> u64 {
        self.running_bytes
    }

    pub fn newest_first(&self) -> impl Iterator<Item = (&String, &Summary)> {
        self.summaries.iter().rev()
    }

    fn total_for(&mut self, summary: &Summary) -> &mut u64 {
        match summary.ended {
            Some(_) => &mut self.ended_bytes,
            None => &mut self.running_bytes,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn id(name: &str) -> ExecutionId {
        ExecutionId(name.to_owned())
    }

    fn summary(name: &str, ended: Option<i64>) -> Summary {
        Summary {
            id: id(name),
            status: ended.map_or(Status::Running, |_| Status::Succeeded),
            accepted: at(0),
            ended: ended.map(at),
            bytes: 10,
        }
    }

    #[test]
    fn only_ended_executions_expire_by_age_or_by_size() {
        let mut index = ExecutionIndex::default();
        for key in ["a", "b", "c", "d"] {
            index.put(key, summary(key, None));
        }
        for (key, ended) in [("b", 9), ("c", 1), ("d", 5)] {
            index.put(key, summary(key, Some(ended)));
        }
        assert_eq!(index.running_bytes(), 10);
        assert_eq!(index.expire(at(2), 30), ["c"]);
        assert_eq!(index.expire(at(2), 0), ["d"]);
        assert_eq!(index.expire(at(99), 30), ["b"]);
        assert_eq!(index.key_of(&id("b")), None);
        assert_eq!(index.key_of(&id("a")), Some("a"));
    }

    #[test]
    fn a_name_stays_with_its_latest_execution() {
        let mut index = ExecutionIndex::default();
        index.put("1", summary("same", Some(1)));
        index.put("2", summary("same", None));
        assert_eq!(index.expire(at(2), 99), ["1"]);
        assert_eq!(index.key_of(&id("same")), Some("2"));
    }
}
