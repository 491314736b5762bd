//! Keeps the folder's copies of deployed records in step with the bucket, which is authoritative.

use std::collections::BTreeMap;

use serde::Serialize;
use serde::de::IgnoredAny;

use crate::bucket::{Edit, Entry, View};
use crate::records::Envelope;
use crate::sharing::Replacing;
use crate::store::Sharing;
use crate::{Digest, Error, Store, Table, lock};

/// A record that another host has written or removed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Change {
    /// The record's table.
    pub table: Table,
    /// The record's key.
    pub key: String,
    /// Whether the bucket's copy is damaged. The folder's copy is then left unchanged.
    pub is_lost: bool,
}

impl Store {
    /// Writes a record to the bucket and then the folder. Fails with [`Error::Overtaken`] if the
    /// bucket's current record differs from the folder's.
    pub(crate) fn put_shared(
        &self,
        sharing: &Sharing,
        table: Table,
        key: &str,
        envelope: Envelope<impl Serialize>,
    ) -> Result<(), Error> {
        let (name, blobs) = (table.entry(key), envelope.blobs.clone());
        let replacing = Replacing::Only(lock(&sharing.mirrored).get(&name).copied());
        let json = self.publish(&sharing.bucket, (&name, ""), envelope, replacing)?;
        self.write_file(&self.record_path(table, key)?, &json, &blobs)?;
        lock(&sharing.mirrored).insert(name, Digest::of(&json));
        Ok(())
    }

    pub(crate) fn remove_shared(
        &self,
        sharing: &Sharing,
        table: Table,
        key: &str,
    ) -> Result<(), Error> {
        let name = table.entry(key);
        let known = lock(&sharing.mirrored).get(&name).copied();
        sharing.bucket.change(|view| {
            let entry = view.index.entries.get(&name);
            // A schedule may remove itself, which must not undo a user's change on another host.
            if table == Table::Schedules && entry.is_some_and(|it| Some(it.digest) != known) {
                return Err(Error::Overtaken);
            }
            Ok(Vec::from_iter(
                entry.map(|_| Edit::Entry(name.clone(), None)),
            ))
        })?;
        self.remove_file(&self.record_path(table, key)?)?;
        lock(&sharing.mirrored).remove(&name);
        Ok(())
    }

    /// Whether the bucket had a newer version of the record, which is now missing or damaged.
    /// Editing the folder's older copy would undo that version on every host, so only replace it
    /// whole.
    pub fn is_lost(&self, table: Table, key: &str) -> bool {
        self.sharing.as_ref().is_some_and(|sharing| {
            let seen = lock(&sharing.mirrored).get(&table.entry(key)).copied();
            seen.is_some_and(|digest| lock(&sharing.lost).contains(&digest))
        })
    }

    /// Whether the last poll showed a change that the folder lacks.
    pub fn is_behind(&self) -> bool {
        let Some(sharing) = &self.sharing else {
            return false;
        };
        let mark = sharing.bucket.mark();
        let differs = |view: &View| !differences(view, &lock(&sharing.mirrored)).is_empty();
        let is_behind = *lock(&sharing.in_step_at) != mark
            && sharing.bucket.view().is_some_and(|view| differs(&view));
        if !is_behind {
            *lock(&sharing.in_step_at) = mark;
        }
        is_behind
    }

    /// Applies the changes seen by the last poll to the folder, and calls `changed` for each
    /// record. It must not run concurrently with a write or removal of a record.
    pub fn catch_up(&self, mut changed: impl FnMut(Change)) -> Result<(), Error> {
        let Some(sharing) = &self.sharing else {
            return Ok(());
        };
        let Some(view) = sharing.bucket.view() else {
            return Ok(());
        };
        let differences = differences(&view, &lock(&sharing.mirrored));
        let entries = differences.iter().filter_map(|(.., entry)| *entry);
        let files = sharing.bucket.fetch_files(entries)?;
        for (table, key, entry) in differences {
            let path = self.record_path(table, &key)?;
            let file = entry.and_then(|it| files.get(&it.digest));
            if let Some(json) = file {
                let envelope = Envelope::<IgnoredAny>::from_json(json, &path)?;
                self.note_places(&envelope);
                self.write_file(&path, json, &envelope.blobs)?;
            } else if entry.is_none() {
                self.remove_file(&path)?;
            }
            // A lost record also counts as mirrored, so that a deploy can replace it.
            match entry {
                Some(entry) => lock(&sharing.mirrored).insert(table.entry(&key), entry.digest),
                None => lock(&sharing.mirrored).remove(&table.entry(&key)),
            };
            let lost = entry.filter(|_| file.is_none());
            lock(&sharing.lost).extend(lost.map(|it| it.digest));
            changed(Change {
                table,
                key,
                is_lost: lost.is_some(),
            });
        }
        Ok(())
    }
}

/// Lists the records that differ between folder and bucket, with the bucket's entry if it has one.
fn differences<'v>(
    view: &'v View,
    mirrored: &BTreeMap<String, Digest>,
) -> Vec<(Table, String, Option<&'v Entry>)> {
    let entries = &view.index.entries;
    let written = entries
        .iter()
        .filter(|(name, it)| mirrored.get(*name) != Some(&it.digest));
    let removed = mirrored.keys().filter(|name| !entries.contains_key(*name));
    let describe = |(name, entry): (&String, _)| {
        let (table, key) = Table::of_entry(name).filter(|(table, _)| table.is_shared())?;
        Some((table, key.to_owned(), entry))
    };
    let written = written.map(|(name, entry)| (name, Some(entry)));
    let removed = removed.map(|name| (name, None));
    removed.chain(written).filter_map(describe).collect()
}
