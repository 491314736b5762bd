//! Functions' snapshots in the bucket, and how long they and their bases stay there.

use std::collections::HashSet;

use fcfaas_model::Result;
use fcfaas_store::{Offer, Table, Verdict};

use crate::{Base, FunctionSnapshot, SnapshotRecord, Snapshots};

/// A snapshot is offered before its version is recorded, so it is kept for this many epochs.
const YOUNG: u64 = 2;
/// A host renews the offer of a base that it has after this many epochs.
const RENEWED: u64 = 24;
/// The offer of a base is withdrawn after this many epochs without a renewal.
const ABANDONED: u64 = 7 * 24;

impl FunctionSnapshot {
    /// Uploads the parts that the bucket lacks, for hosts that have the same base. It blocks.
    pub fn offer(&self, key: &str, revision: &str) -> Result<()> {
        let (record, _leases) = self.put_blobs(revision)?;
        let base = self.footing.base.id.to_string();
        let store = &self.snapshots.store;
        store.offer((key, &variant(&base, revision)), &base, &record, true)?;
        Ok(())
    }
}

impl Snapshots {
    /// The snapshot that another host has made on `base`. It blocks.
    pub fn offered(
        &self,
        base: &Base,
        key: &str,
        revision: &str,
    ) -> Result<Option<SnapshotRecord>> {
        let variant = variant(&base.id.to_string(), revision);
        Ok(self.store.offered((key, &variant))?)
    }

    /// Withdraws the offers that no host can use. `deployed` has keys and revisions. It blocks.
    pub fn review_offers(&self, deployed: &HashSet<(String, String)>) -> Result<()> {
        let has_base = |it: &Offer| {
            self.stored_base_id(it.key)
                .is_some_and(|id| id.to_string() == it.label)
        };
        Ok(self
            .store
            .review_offers(|offers| judge(offers, deployed, has_base))?)
    }
}

fn variant(base_id: &str, revision: &str) -> String {
    format!("{base_id:.16}-{revision}")
}

/// Each offer's label is its base's id.
fn judge(
    offers: &[Offer],
    deployed: &HashSet<(String, String)>,
    has_base: impl Fn(&Offer) -> bool,
) -> Vec<Verdict> {
    let bases = offers.iter().filter(|it| it.table == Table::Bases);
    let bases: HashSet<_> = bases.map(|it| it.label).collect();
    let is_useful = |offer: &Offer| {
        let (_, revision) = offer.variant.split_once('-').unwrap_or_default();
        bases.contains(offer.label)
            && deployed.contains(&(offer.key.to_owned(), revision.to_owned()))
    };
    let verdict = |offer: &Offer| match (offer.table, offer.idle_epochs) {
        (Table::Bases, RENEWED..) if has_base(offer) => Verdict::Renew,
        (Table::Bases, ABANDONED..) => Verdict::Withdraw,
        (Table::Snapshots, YOUNG..) if !is_useful(offer) => Verdict::Withdraw,
        _ => Verdict::Keep,
    };
    offers.iter().map(verdict).collect()
}

#[cfg(test)]
mod tests {
    use Table::{Bases, Snapshots};
    use Verdict::{Keep, Renew, Withdraw};

    use super::*;

    #[test]
    fn an_offer_stays_while_its_version_and_its_base_are_in_use() {
        let cases = [
            (Bases, "ours", "cpu", "a", 1, Keep),
            (Bases, "ours", "cpu", "a", 1000, Renew),
            (Bases, "theirs", "cpu", "b", 100, Keep),
            (Bases, "theirs", "cpu", "c", 1000, Withdraw),
            (Snapshots, "f", "a-new-1", "a", 1000, Keep),
            (Snapshots, "f", "b-new-1", "b", 1000, Keep),
            (Snapshots, "f", "d-new-1", "d", 2, Withdraw),
            (Snapshots, "f", "a-old-1", "a", 2, Withdraw),
            (Snapshots, "deleted", "a-new-1", "a", 2, Withdraw),
            (Snapshots, "unrecorded", "a-new-1", "a", 1, Keep),
        ];
        let offers = cases.map(|(table, key, variant, label, idle_epochs, _)| Offer {
            table,
            key,
            variant,
            label,
            idle_epochs,
        });
        let deployed = [("f".to_owned(), "new-1".to_owned())].into();
        assert_eq!(
            judge(&offers, &deployed, |it| it.key == "ours"),
            cases.map(|it| it.5)
        );
    }
}
