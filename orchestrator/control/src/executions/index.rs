//! The in-memory index of one workflow's executions: their names, turns and expiry. No I/O and no clock.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use fcfaas_model::catalog::Qualifiers;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::record::{ExecutionId, ExecutionRecord, Status};
use super::storage::Extent;

/// An execution's key in the store. Keys sort in order of arrival.
pub type Key = Arc<str>;

/// The fields of an execution that a listing shows.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Summary {
    pub id: ExecutionId,
    pub status: Status,
    pub accepted: Timestamp,
    pub ended: Option<Timestamp>,
    pub qualifiers: Qualifiers,
    /// How often it has been redriven, and when last.
    pub redriven: Option<(u32, Timestamp)>,
}

impl From<&ExecutionRecord> for Summary {
    fn from(record: &ExecutionRecord) -> Self {
        Self {
            id: record.id.clone(),
            status: record.status(),
            accepted: record.accepted,
            ended: record.end.as_ref().map(|end| end.time),
            qualifiers: record.qualifiers.clone(),
            redriven: record.redriven(),
        }
    }
}

/// All that stays in memory of an execution.
#[derive(Debug)]
pub struct Row {
    pub summary: Summary,
    /// `None` while the execution is being accepted.
    pub extent: Option<Extent>,
    bytes: u64,
    /// When it needs its next turn.
    pub due: Option<Timestamp>,
}

impl Row {
    pub fn new(summary: Summary, bytes: u64, extent: Option<Extent>) -> Self {
        Self {
            summary,
            extent,
            bytes,
            due: None,
        }
    }
}

#[derive(Debug, Default)]
pub struct ExecutionIndex {
    /// Boxed, since a tree that grows at its end has half-empty nodes.
    rows: BTreeMap<Key, Box<Row>>,
    keys: HashMap<ExecutionId, Key>,
    due: BTreeSet<(Timestamp, Key)>,
    ended: BTreeSet<(Timestamp, Key)>,
    running_bytes: u64,
    ended_bytes: u64,
}

impl ExecutionIndex {
    /// Adds or replaces an execution's row. It is then due at no time.
    pub fn put(&mut self, key: &Key, row: Row) {
        self.forget(key);
        *self.total_for(&row) += row.bytes;
        (self.ended).extend(row.summary.ended.map(|time| (time, key.clone())));
        let named = self.keys.entry(row.summary.id.clone());
        let latest = named.or_insert_with(|| key.clone());
        *latest = key.max(latest).clone();
        self.rows.insert(key.clone(), row.into());
    }

    pub fn forget(&mut self, key: &Key) -> Option<Box<Row>> {
        self.set_due(key, None);
        let row = self.rows.remove(key)?;
        *self.total_for(&row) -= row.bytes;
        if let Some(time) = row.summary.ended {
            self.ended.remove(&(time, key.clone()));
        }
        // A crash can bring back an expired execution whose name a later execution has taken.
        if self.key_of(&row.summary.id) == Some(key) {
            self.keys.remove(&row.summary.id);
        }
        Some(row)
    }

    pub fn set_due(&mut self, key: &Key, due: Option<Timestamp>) {
        let Some(row) = self.rows.get_mut(key) else {
            return;
        };
        if let Some(old) = std::mem::replace(&mut row.due, due) {
            self.due.remove(&(old, key.clone()));
        }
        self.due.extend(due.map(|time| (time, key.clone())));
    }

    /// The execution that is due first.
    pub fn first_due(&self) -> Option<&(Timestamp, Key)> {
        self.due.first()
    }

    /// Forgets the executions that ended before `horizon`, then the oldest ended executions while
    /// they total over `most_bytes`. The size limit spares the latest, and it stops at one that
    /// `is_in_use`. Returns the keys of all their records.
    pub fn expire(
        &mut self,
        horizon: Timestamp,
        most_bytes: u64,
        is_in_use: impl Fn(&Key) -> bool,
    ) -> Vec<String> {
        let mut expired = Vec::new();
        while let Some((time, key)) = self.ended.first().cloned()
            && (time < horizon || self.ended_bytes > most_bytes && self.ended.len() > 1)
            && !is_in_use(&key)
        {
            let extent = self.forget(&key).and_then(|row| row.extent);
            expired.extend(extent.unwrap_or_default().keys(&key));
        }
        expired
    }

    pub fn key_of(&self, id: &ExecutionId) -> Option<&Key> {
        self.keys.get(id)
    }

    pub fn row(&self, key: &str) -> Option<&Row> {
        self.rows.get(key).map(|it| &**it)
    }

    /// The keys of all records of all executions.
    pub fn stored_keys(&self) -> Vec<String> {
        let keys = |(key, row): (&Key, &Row)| row.extent.clone().unwrap_or_default().keys(key);
        self.newest_first().flat_map(keys).collect()
    }

    pub fn running_bytes(&self) -> u64 {
        self.running_bytes
    }

    pub fn running_count(&self) -> usize {
        self.rows.len() - self.ended.len()
    }

    pub fn newest_first(&self) -> impl Iterator<Item = (&Key, &Row)> {
        self.rows.iter().rev().map(|(key, row)| (key, &**row))
    }

    fn total_for(&mut self, row: &Row) -> &mut u64 {
        match row.summary.ended {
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

    fn summary(name: &str, ended: Option<i64>) -> Row {
        let summary = Summary {
            id: id(name),
            status: ended.map_or(Status::Running, |_| Status::Succeeded),
            accepted: at(0),
            ended: ended.map(at),
            qualifiers: Qualifiers::default(),
            redriven: None,
        };
        Row::new(summary, 10, Some(Extent::default()))
    }

    #[test]
    fn only_ended_executions_expire_by_age_or_by_size() {
        let mut index = ExecutionIndex::default();
        for key in ["a", "b", "c", "d"] {
            index.put(&key.into(), summary(key, None));
        }
        for (key, ended) in [("b", 9), ("c", 1), ("d", 5)] {
            index.put(&key.into(), summary(key, Some(ended)));
        }
        assert_eq!(index.running_bytes(), 10);
        assert_eq!(index.expire(at(2), 30, |_| false), ["c"]);
        assert_eq!(index.expire(at(2), 0, |_| false), ["d"]);
        assert_eq!(index.expire(at(99), 30, |_| false), ["b"]);
        assert_eq!(index.key_of(&id("b")), None);
        assert_eq!(index.key_of(&id("a")), Some(&"a".into()));
    }

    #[test]
    fn a_name_stays_with_its_latest_execution() {
        let mut index = ExecutionIndex::default();
        index.put(&"2".into(), summary("same", None));
        index.put(&"1".into(), summary("same", Some(1)));
        assert_eq!(index.expire(at(2), 99, |_| false), ["1"]);
        assert_eq!(index.key_of(&id("same")), Some(&"2".into()));
    }
}
