//! The index, which is the bucket's only mutable object, and the rule that makes collection safe.
//!
//! A pack's name contains the *epoch* in which its upload began. An index *admits* a pack if an
//! entry already refers to it, or if it is from the current or the previous epoch. A new entry may
//! refer only to admitted packs, and every change is a conditional write of the whole index. So
//! once an index does not admit a pack, no later index does, and any host may delete the pack at
//! any time. Clocks decide only when an epoch ends.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::Digest;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Index {
    /// A random id, which tells this store from another that is later created in its place.
    pub id: String,
    pub epoch: u64,
    pub epoch_began: SystemTime,
    /// By `TABLE/KEY`, and for an offer `TABLE/KEY/VARIANT`.
    pub entries: BTreeMap<String, Entry>,
    pub documents: BTreeMap<String, String>,
}

/// The index's entry for one record.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Entry {
    /// The digest of the record's file. That file lists the locations of the record's blobs.
    pub digest: Digest,
    pub place: Place,
    /// The packs that hold the record's file and its blobs.
    pub packs: BTreeSet<PackName>,
    /// The epoch in which the entry was written or renewed.
    pub epoch: u64,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub label: String,
}

/// The pack and byte range of an encrypted blob.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Place {
    pub pack: PackName,
    pub offset: usize,
    pub len: usize,
}

/// A pack's name, in the form `EPOCH-DIGEST`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct PackName(Arc<str>);

impl PackName {
    pub fn of(epoch: u64, bytes: &[u8]) -> Self {
        Self(format!("{epoch}-{}", Digest::of(bytes)).into())
    }

    /// Returns `None` if `name` is not in the form of a pack's name.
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

/// An index as last read, with its ETag and the set of packs that it refers to.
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
