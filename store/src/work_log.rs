//! A member's events and executions in the bucket, as a log of batches that only it writes.
//!
//! Each batch is an object with the next number, and is written only if that number is free. A
//! member that takes over the work first puts a *fence* at that number. So every write that the
//! owner acknowledges is one that its heir will read, however long the owner was paused.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::batching::BATCH_BYTES;
use crate::bucket::{Expected, WORK};
use crate::{Bucket, Error};

/// The bytes that an object counts as besides its content, so that small batches get merged.
const OBJECT_BYTES: u64 = 32 << 10;
/// A log may hold twice its records' bytes, and this much more, before it is rewritten.
const SLACK_BYTES: u64 = 4 << 20;
/// How many bytes of sealed batches an heir fetches at once.
const FETCHED_BYTES: u64 = 32 << 20;
/// How often a write may find its number taken.
const ATTEMPTS: usize = 20;

/// Records by `TABLE/KEY`, each with its file, or with `None` if it was removed.
pub(crate) type Writes = BTreeMap<String, Option<Box<RawValue>>>;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Object<W> {
    Fence,
    Batch {
        /// The last batch that the owner knew to be stored. Any between the two was reported as
        /// failed, and is void.
        follows: Option<u64>,
        /// No earlier batch has a record's latest version.
        floor: u64,
        writes: W,
    },
}

/// The owner's side of a log.
#[derive(Debug, Default)]
pub(crate) struct WorkLog {
    owner: String,
    next: u64,
    last_stored: Option<u64>,
    floor: u64,
    /// The batch that has each record's latest version, and the size of that version.
    records: HashMap<String, (u64, u64)>,
    by_batch: BTreeSet<(u64, String)>,
    record_bytes: u64,
    /// The size of each batch that has not been deleted.
    batches: BTreeMap<u64, u64>,
}

fn object(owner: &str, number: u64) -> String {
    format!("{WORK}{owner}/{number:012}")
}

impl WorkLog {
    pub fn of(owner: &str) -> Self {
        Self {
            owner: owner.to_owned(),
            ..Self::default()
        }
    }

    pub fn has(&self, name: &str) -> bool {
        self.records.contains_key(name)
    }

    /// Stores `writes` as one batch. After a failure they may yet arrive, until the next batch
    /// voids them.
    pub fn append(&mut self, bucket: &Bucket, writes: &Writes) -> Result<(), Error> {
        let mut kept = self.by_batch.iter();
        let oldest = kept.find(|(_, name)| !writes.contains_key(name));
        let floor = oldest.map_or(self.next, |(number, _)| *number);
        let batch = Object::Batch {
            follows: self.last_stored,
            floor,
            writes,
        };
        for _ in 0..ATTEMPTS {
            let name = object(&self.owner, self.next);
            if bucket
                .put_sealed(&name, &batch, Expected::Nothing)?
                .is_some()
            {
                self.note_stored(writes, floor);
                return Ok(());
            }
            match bucket.get_sealed::<Object<Writes>>(&name)? {
                Some(Object::Fence) => return Err(Error::Ousted),
                Some(Object::Batch { .. }) => {
                    self.batches.insert(self.next, OBJECT_BYTES);
                    self.next += 1;
                }
                None => {}
            }
        }
        Err(Error::unavailable("write to", "its objects keep changing"))
    }

    fn note_stored(&mut self, writes: &Writes, floor: u64) {
        let (number, mut batch_bytes) = (self.next, OBJECT_BYTES);
        for (name, file) in writes {
            if let Some((batch, bytes)) = self.records.remove(name) {
                self.by_batch.remove(&(batch, name.clone()));
                self.record_bytes -= bytes;
            }
            if let Some(bytes) = file.as_ref().map(|it| it.get().len() as u64) {
                self.records.insert(name.clone(), (number, bytes));
                self.by_batch.insert((number, name.clone()));
                self.record_bytes += bytes;
                batch_bytes += bytes;
            }
        }
        self.batches.insert(number, batch_bytes);
        (self.last_stored, self.next, self.floor) = (Some(number), number + 1, floor);
    }

    /// The oldest records, up to about `most_bytes`, if the log is mostly waste. Writing them again
    /// frees the batches that they are in.
    pub fn stragglers(&self, most_bytes: u64) -> Vec<String> {
        let held: u64 = self.batches.range(self.floor..).map(|(_, it)| it).sum();
        let is_wasteful = held > 2 * self.record_bytes + SLACK_BYTES;
        let mut bytes = 0;
        let has_room = |name: &&String| {
            let before = bytes;
            bytes += self.records.get(*name).map_or(0, |(_, size)| *size);
            is_wasteful && before < most_bytes
        };
        let oldest_first = self.by_batch.iter().map(|(_, name)| name);
        oldest_first.take_while(has_room).cloned().collect()
    }

    /// Forgets the batches that no heir would read, and returns their objects' names.
    pub fn take_obsolete(&mut self) -> Vec<String> {
        let needed = self.batches.split_off(&self.floor);
        let obsolete = std::mem::replace(&mut self.batches, needed).into_keys();
        obsolete.map(|it| object(&self.owner, it)).collect()
    }
}

/// An heir's side of a log, which its owner can no longer add to.
#[derive(Debug)]
pub(crate) struct FencedLog {
    owner: String,
    /// The number and the size of each object before the fence, in order.
    objects: Vec<(u64, u64)>,
}

impl FencedLog {
    pub fn fence(bucket: &Bucket, owner: &str) -> Result<Self, Error> {
        // The owner may fill and delete a number between the listing and the write. So a fence
        // counts only once a listing shows it as the last object.
        for _ in 0..ATTEMPTS {
            let listed = bucket.list(&format!("{WORK}{owner}/"))?.into_iter();
            let mut objects =
                Vec::from_iter(listed.filter_map(|it| Some((it.name.parse().ok()?, it.bytes))));
            objects.sort_unstable();
            let last: Option<u64> = objects.pop().map(|(number, _)| number);
            let found = last.map(|it| bucket.get_sealed::<Object<Writes>>(&object(owner, it)));
            if let Some(Some(Object::Fence)) = found.transpose()? {
                let owner = owner.to_owned();
                return Ok(Self { owner, objects });
            }
            let next = object(owner, last.map_or(0, |it| it + 1));
            bucket.put_sealed(&next, &Object::<()>::Fence, Expected::Nothing)?;
        }
        Err(Error::unavailable(
            "write to",
            "a host without a lease keeps writing",
        ))
    }

    /// Passes on the latest version of each record, some at a time. Returns the number of batches
    /// that are missing or damaged.
    pub fn read(
        &self,
        bucket: &Bucket,
        mut take: impl FnMut(Vec<(String, Box<RawValue>)>) -> Result<(), Error>,
    ) -> Result<u64, Error> {
        let (mut wanted, mut lowest) = (self.objects.last().map(|it| it.0), 0);
        let (mut seen, mut lost) = (HashSet::new(), 0);
        let (mut records, mut bytes) = (Vec::<(String, Box<RawValue>)>::new(), 0);
        let mut newest_first = self.objects.iter().rev().peekable();
        while newest_first.peek().is_some() {
            let (mut numbers, mut fetched) = (Vec::new(), 0);
            while let Some((number, size)) = newest_first.next_if(|_| fetched < FETCHED_BYTES) {
                numbers.push(*number);
                fetched += size + OBJECT_BYTES;
            }
            let names = numbers.iter().map(|it| object(&self.owner, *it));
            for (&number, found) in numbers
                .iter()
                .zip(bucket.get_all_sealed::<Object<Writes>>(names)?)
            {
                let is_next = |it: &u64| (lowest..=*it).contains(&number);
                let (
                    Some(expected),
                    Some(Object::Batch {
                        follows,
                        floor,
                        writes,
                    }),
                ) = (wanted.filter(is_next), found)
                else {
                    continue;
                };
                lost += expected - number;
                (wanted, lowest) = (follows, lowest.max(floor));
                for (name, file) in writes {
                    if let (true, Some(file)) = (seen.insert(name.clone()), file) {
                        bytes += file.get().len() as u64;
                        records.push((name, file));
                    }
                }
                if bytes >= BATCH_BYTES {
                    take(std::mem::take(&mut records))?;
                    bytes = 0;
                }
            }
        }
        take(records)?;
        Ok(lost + wanted.map_or(0, |it| (it + 1).saturating_sub(lowest)))
    }

    /// Deletes the batches. The last one becomes a second fence, as its owner may not know that it
    /// was stored, and may try that number again.
    pub fn delete(self, bucket: &Bucket) -> Result<(), Error> {
        let mut names = self.objects.iter().map(|it| object(&self.owner, it.0));
        if let Some(last) = names.next_back() {
            bucket.put_sealed(&last, &Object::<()>::Fence, Expected::Anything)?;
        }
        bucket.delete_all(names)
    }
}
