//! How an execution lies in the store: its main record, the journal entries since that record was
//! written, and pages of earlier history. No step needs two writes to be atomic. Its calls block.

use std::ops::Range;
use std::time::Duration;

use fcfaas_model::{Context, Error, ErrorKind, Result, ensure};
use fcfaas_store::{Digest, Record, Store, Table};
use fcfaas_workflow::MAX_SAVED_BYTES;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::record::{ExecutionRecord, JOURNAL_VERSION};
use super::standing::{Entry, Standing, after, bytes_of};

/// Above this size, a Standard execution's history moves from its main record to a page.
const PAGE_BYTES: u64 = 256 << 10;
/// The most entries before they are folded into the main record.
const MAX_ENTRIES: usize = 512;
/// Entries may be as large as the main record, or this large, before they are folded into it.
const ENTRY_SLACK_BYTES: u64 = 1 << 20;
/// A main record up to this size is rewritten whenever its execution is parked.
const SMALL_RECORD_BYTES: u64 = 64 << 10;
/// No honest guest's state, callbacks and deliveries come to more.
const MAX_RECORD_BYTES: u64 = 4 * MAX_SAVED_BYTES as u64;
/// How often a task looks at the execution that it waits for, in case word of its end was lost.
const CHILD_CHECK_PERIOD: Duration = Duration::from_secs(600);

#[derive(Serialize, Deserialize)]
struct Page(Vec<Box<RawValue>>);

impl Record for Page {
    const TABLE: Table = Table::Executions;

    fn blobs(&self) -> Vec<Digest> {
        Vec::new()
    }
}

impl Record for Entry {
    const TABLE: Table = Table::Executions;

    fn blobs(&self) -> Vec<Digest> {
        Vec::new()
    }
}

/// Which records an execution has besides its main one.
#[derive(Debug, Clone, Default)]
pub struct Extent {
    pages: u32,
    entries: Range<u32>,
}

impl Extent {
    /// The keys of all its records. The main one is first, as without it the rest are only waste.
    pub fn keys(self, key: &str) -> Vec<String> {
        let pages = (0..self.pages).map(|number| page_key(key, number));
        let entries = self.entries.map(|number| entry_key(key, number));
        [key.to_owned()]
            .into_iter()
            .chain(pages)
            .chain(entries)
            .collect()
    }

    /// Whether one of `keys` is an entry past a gap. To go on without it would repeat its tasks.
    pub fn lacks_entries_before(&self, keys: &[String]) -> bool {
        let number = |key: &String| key.rsplit_once(".e")?.1.parse::<u32>().ok();
        keys.iter()
            .filter_map(number)
            .any(|it| it > self.entries.end)
    }

    pub fn entry_keys(&self, key: &str) -> Vec<String> {
        self.entries.clone().map(|it| entry_key(key, it)).collect()
    }
}

fn page_key(key: &str, number: u32) -> String {
    format!("{key}.h{number}")
}

fn entry_key(key: &str, number: u32) -> String {
    format!("{key}.e{number}")
}

/// What it takes to add to an execution's records without reading them.
#[derive(Debug)]
pub struct Stored {
    pub accepted: Timestamp,
    pub has_ended: bool,
    /// Set if the execution is Standard.
    pub standing: Option<Standing>,
    pub extent: Extent,
    record_bytes: u64,
    entry_bytes: u64,
    page_bytes: u64,
}

impl Stored {
    /// For an execution whose main record is `record`, with no entry after it.
    pub fn of(record: &ExecutionRecord) -> Self {
        let journal = record.journal.as_ref();
        let next = journal.map_or(0, |it| it.next_entry);
        let pages = journal.map_or(0, |it| it.pages.len());
        Self {
            accepted: record.accepted,
            has_ended: record.end.is_some(),
            standing: journal.map(|it| it.standing.clone()),
            extent: Extent {
                pages: pages.try_into().unwrap_or(u32::MAX),
                entries: next..next,
            },
            record_bytes: record.bytes(),
            entry_bytes: 0,
            page_bytes: journal.map_or(0, |it| it.page_bytes),
        }
    }

    pub fn bytes(&self) -> u64 {
        self.record_bytes + self.entry_bytes + self.page_bytes
    }

    /// When it needs its next turn.
    pub fn due(&self) -> Option<Timestamp> {
        let now = Timestamp::now();
        let due = self
            .standing
            .as_ref()
            .map_or(self.accepted.min(now), |standing| {
                let has_child = standing
                    .callbacks
                    .values()
                    .any(|it| it.awaited_child().is_some());
                let check = has_child.then(|| after(now, CHILD_CHECK_PERIOD));
                let others = standing.first_deadline().into_iter().chain(check);
                let due = others.fold(standing.interpreter_due(self.accepted), Timestamp::min);
                // Those that are overdue go in the order of their last turns.
                due.max(standing.changed.min(now))
            });
        (!self.has_ended).then_some(due)
    }

    /// Whether the next entry should be written as a new main record. Rewriting it only once the
    /// entries are as large keeps the cost of all writes in proportion to the entries.
    pub fn wants_folding(&self, is_parking: bool) -> bool {
        self.extent.entries.len() >= MAX_ENTRIES
            || self.entry_bytes >= self.record_bytes.max(ENTRY_SLACK_BYTES)
            || is_parking && self.record_bytes <= SMALL_RECORD_BYTES
    }

    pub fn is_slow_to_read(&self) -> bool {
        self.record_bytes + self.entry_bytes > SMALL_RECORD_BYTES
    }

    pub fn next_entry_key(&self, key: &str) -> String {
        entry_key(key, self.extent.entries.end)
    }

    /// Takes note of an entry that has been stored.
    pub fn add(&mut self, entry: &Entry) {
        self.standing.iter_mut().for_each(|it| it.apply(entry));
        self.extent.entries.end += 1;
        self.entry_bytes += entry.bytes();
    }
}

/// Reads only the main record, which has the execution's end but may lack its latest steps.
pub fn read_record(store: &Store, key: &str) -> Result<Option<ExecutionRecord>> {
    check_version(key, store.get(key)?)
}

/// Like [`read_record`] for each of `keys`.
pub fn read_records(store: &Store, keys: &[&str]) -> Vec<Result<Option<ExecutionRecord>>> {
    let found = keys.iter().zip(store.get_many(keys));
    found.map(|(key, it)| check_version(key, it?)).collect()
}

fn check_version(key: &str, record: Option<ExecutionRecord>) -> Result<Option<ExecutionRecord>> {
    let version = record
        .iter()
        .flat_map(|it| &it.journal)
        .map(|it| it.version)
        .next();
    ensure!(
        version.is_none_or(|it| it <= JOURNAL_VERSION),
        "the execution {key} has a journal from a later fcfaas; upgrade this host"
    );
    Ok(record)
}

/// Reads the main record, and applies the entries after it.
pub fn read(store: &Store, key: &str) -> Result<Option<(ExecutionRecord, Stored)>> {
    let record = read_record(store, key)?;
    record.map(|it| with_entries(store, key, it)).transpose()
}

pub fn with_entries(
    store: &Store,
    key: &str,
    mut record: ExecutionRecord,
) -> Result<(ExecutionRecord, Stored)> {
    let mut stored = Stored::of(&record);
    while stored.standing.is_some()
        && !stored.has_ended
        && let Some(entry) = store.get::<Entry>(&stored.next_entry_key(key))?
    {
        stored.add(&entry);
        record.apply(entry);
    }
    Ok((record, stored))
}

pub fn read_page(store: &Store, key: &str, number: usize) -> Result<Vec<Box<RawValue>>> {
    let page = store.get::<Page>(&page_key(key, number.try_into()?))?;
    Ok(page
        .context("a page of the execution's history is missing")?
        .0)
}

/// Replaces the main record. The entries that it has taken in are then waste.
pub fn write(store: &Store, key: &str, record: &mut ExecutionRecord) -> Result<Stored> {
    let history_bytes = bytes_of(&record.history);
    if let Some(journal) = record
        .journal
        .as_mut()
        .filter(|_| history_bytes > PAGE_BYTES)
    {
        let page = Page(std::mem::take(&mut record.history));
        store.put(&page_key(key, journal.pages.len().try_into()?), &page)?;
        journal.pages.push(page.0.len());
        journal.page_bytes += history_bytes;
    }
    let stored = Stored::of(record);
    ensure!(
        stored.record_bytes <= MAX_RECORD_BYTES || stored.has_ended,
        Error::new(
            ErrorKind::TooLarge,
            "the execution's journal has grown too large"
        )
    );
    store.put(key, record)?;
    Ok(stored)
}
