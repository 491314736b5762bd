//! Snapshots that one host offers to the others. A record has a variant for each kind of host,
//! and a host takes only what it needs, when it needs it.

use std::path::Path;

use crate::records::Envelope;
use crate::sharing::Replacing;
use crate::{Bucket, Error, Record, Store, Table};

/// What the index says of an offered record.
#[derive(Debug, Clone, Copy)]
pub struct Offer<'i> {
    /// Its kind.
    pub table: Table,
    /// What it is called in a store.
    pub key: &'i str,
    /// What it is fit for.
    pub variant: &'i str,
    /// Whatever its maker said of it.
    pub label: &'i str,
    /// Since it was made or renewed.
    pub idle_epochs: u64,
}

/// What is to become of an offer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    /// Nothing.
    Keep,
    /// It counts as new.
    Renew,
    /// It goes, and so in time do its packs.
    Withdraw,
}

impl Store {
    /// Offers a record, with its blobs. False if no bucket is in reach, or if it has such an
    /// offer already and `replaces` is not set.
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

    /// The record that is on offer, if a bucket is in reach. Its blobs can then be read.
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
        self.learn(&envelope);
        Ok(Some(envelope.value))
    }

    /// Carries out the verdicts that `judge` gives, one for each offer. It runs again if another
    /// host comes between.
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
            let (verdicts, mut index) = (judge(&offers), view.index.clone());
            for (offer, verdict) in offers.iter().zip(&verdicts) {
                let name = name_of(offer.table, offer.key, offer.variant);
                match (verdict, index.entries.get_mut(&name)) {
                    (Verdict::Renew, Some(entry)) => entry.epoch = index.epoch,
                    (Verdict::Withdraw, _) => drop(index.entries.remove(&name)),
                    _ => {}
                }
            }
            Ok(verdicts
                .iter()
                .any(|it| *it != Verdict::Keep)
                .then_some(index))
        })
    }

    /// A snapshot can be built, so nobody should wait for a bucket that is down.
    fn reachable_bucket(&self) -> Option<&Bucket> {
        self.bucket().filter(|bucket| bucket.is_reachable())
    }
}

fn name_of(table: Table, key: &str, variant: &str) -> String {
    format!("{}/{variant}", table.entry(key))
}
