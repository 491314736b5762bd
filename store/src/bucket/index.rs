//! The one object of a bucket that changes, and the rule that makes collection safe.
//!
//! A pack's name has the *epoch* in which its upload began. A new entry may refer to a pack only
//! if an entry does so already, or the pack is of this epoch or the last. Every change is a
//! conditional write of the whole index. So a pack that an index does not admit, no later one
//! does, and any host may delete it at any time. Clocks decide only when an epoch ends.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::Digest;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Index {
    /// Tells this store from one that is made in its place.
    pub id: String,
    pub epoch: u64,
    pub epoch_began: SystemTime,
    /// By `TABLE/KEY`, and for an offer `TABLE/KEY/VARIANT`.
    pub entries: BTreeMap<String, Entry>,
    pub documents: BTreeMap<String, String>,
}

/// A record.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Entry {
    /// Of its file, which says where its blobs are.
    pub digest: Digest,
    pub place: Place,
    /// Those that hold that file and those blobs.
    pub packs: BTreeSet<PackName>,
    /// In which it was written or renewed.
    pub epoch: u64,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub label: String,
}

/// Where a sealed blob is.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Place {
    pub pack: PackName,
    pub offset: usize,
    pub len: usize,
}

/// `EPOCH-DIGEST`
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct PackName(Arc<str>);

impl PackName {
    pub fn of(epoch: u64, bytes: &[u8]) -> Self {
        Self(format!("{epoch}-{}", Digest::of(bytes)).into())
    }

    /// `None` for an object that is not ours.
    pub fn parse(name: &str) -> Option<Self> {
        Digest::try_from(name.split_once('-')?.1.to_owned()).ok()?;
        Some(Self(name.into())).filter(|it| it.epoch().is_some())
    }

    pub fn object(&self) -> String {
        format!("{}{}", super::PACKS, self.0)
    }

    fn epoch(&self) -> Option<u64> {
        self.0.split_once('-')?.0.parse().ok()
    }
}

/// An index, with what is worked out from it.
#[derive(Debug)]
pub(crate) struct View {
    pub index: Index,
    pub etag: String,
    referenced: HashSet<PackName>,
}

impl View {
    pub fn new(index: Index, etag: String) -> Self {
        let packs = index.entries.values().flat_map(|entry| &entry.packs);
        Self {
            referenced: packs.cloned().collect(),
            index,
            etag,
        }
    }

    pub fn refers_to(&self, pack: &PackName) -> bool {
        self.referenced.contains(pack)
    }

    /// Whether a new entry may refer to `pack`. If not, it is garbage.
    pub fn admits(&self, pack: &PackName) -> bool {
        let is_recent = |epoch: u64| epoch.saturating_add(1) >= self.index.epoch;
        self.refers_to(pack) || pack.epoch().is_some_and(is_recent)
    }
}
