//! Snapshots that one host offers to the others. A record has a variant for each kind of host,
//! and a host takes only what it needs, when it needs it.

use std::path::Path;

use crate::bucket::{Edit, Entry};
use crate::records::Envelope;
use crate::sharing::Replacing;
use crate::{Bucket, Error, Record, Store, Table};

/// The index's description of an offered record.
#[derive(Debug, Clone, Copy)]
pub struct Offer<'i> {
    /// The record's table.
    pub table: Table,
    /// The record's key.
    pub key: &'i str,
    /// The kind of host that can use it.
    pub variant: &'i str,
    /// Free text from the host that offered it.
    pub label: &'i str,
    /// The number of epochs since it was offered or renewed.
    pub idle_epochs: u64,
}

/// The decision about an offer during a review.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    /// Leave it unchanged.
    Keep,
    /// Reset its idle epochs to zero.
    Renew,
    /// Remove it from the index. Its packs are collected later.
    Withdraw,
}

impl Store {
    /// Offers a record with its blobs. Returns false if no bucket is reachable, or if the offer
    /// already exists and `replaces` is false.
    pub fn offer<R: Record>(
        &self,
        (key, variant): (&str, &str),
        label: &str,
        record: &R,
        replaces: bool,
    ) -> Result<bool, Error> {
        let Some(bucket) = self.reachable_bucket() else {
            return Ok(false);
        };
        let replacing = if replaces {
            Replacing::Anything
        } else {
            Replacing::Only(None)
        };
        let name = name_of(R::TABLE, key, variant);
        match self.publish(bucket, (&name, label), Envelope::of(record), replacing) {
            Err(Error::Overtaken) => Ok(false),
            outcome => outcome.map(|_| true),
        }
    }

    /// Fetches an offered record, if a bucket is reachable. Its blobs can then be read.
    pub fn offered<R: Record>(&self, (key, variant): (&str, &str)) -> Result<Option<R>, Error> {
        let Some(bucket) = self.reachable_bucket() else {
            return Ok(None);
        };
        let (name, view) = (name_of(R::TABLE, key, variant), bucket.refresh()?);
        let Some(entry) = view.index.entries.get(&name) else {
            return Ok(None);
        };
        let json = bucket.fetch_file(entry)?;
        let envelope = Envelope::<R>::from_json(&json, Path::new(&name))?;
        self.note_places(&envelope);
        Ok(Some(envelope.value))
    }

    /// Applies the verdicts that `judge` returns, one for each offer. `judge` runs again if another
    /// host changes the index first.
    pub fn review_offers(&self, judge: impl Fn(&[Offer]) -> Vec<Verdict>) -> Result<(), Error> {
        let Some(bucket) = self.bucket() else {
            return Ok(());
        };
        bucket.change(|view| {
            let mut offers = Vec::new();
            for (name, entry) in &view.index.entries {
                if let Some((table, rest)) = Table::of_entry(name)
                    && let Some((key, variant)) = rest.split_once('/')
                {
                    let idle_epochs = view.index.epoch.saturating_sub(entry.epoch);
                    offers.push(Offer {
                        table,
                        key,
                        variant,
                        label: &entry.label,
                        idle_epochs,
                    });
                }
            }
            let edit = |(offer, verdict): (&Offer, Verdict)| {
                let name = name_of(offer.table, offer.key, offer.variant);
                let entry = match verdict {
                    Verdict::Keep => return None,
                    Verdict::Renew => Some(Entry {
                        epoch: view.index.epoch,
                        ..view.index.entries.get(&name)?.clone()
                    }),
                    Verdict::Withdraw => None,
                };
                Some(Edit::Entry(name, entry))
            };
            Ok(offers.iter().zip(judge(&offers)).filter_map(edit).collect())
        })
    }

    /// A host can build a snapshot itself, so offers never wait for a bucket that is down.
    fn reachable_bucket(&self) -> Option<&Bucket> {
        self.bucket().filter(|bucket| bucket.is_reachable())
    }
}

fn name_of(table: Table, key: &str, variant: &str) -> String {
    format!("{}/{variant}", table.entry(key))
}
