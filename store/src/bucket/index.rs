//! The index, which lists what a bucket holds, and the rule that makes collection safe.
//!
//! A pack's name contains the *epoch* in which its upload began. An index *admits* a pack if an
//! entry already refers to it, or if it is from the current or the previous epoch. A new entry may
//! refer only to admitted packs, and every change is conditional on the index that it was made
//! for. So once an index does not admit a pack, no later index does, and any host may delete the
//! pack at any time. Clocks decide only when an epoch ends.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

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
    /// By the id of the member's session.
    #[serde(default)]
    pub members: BTreeMap<String, Member>,
}

/// One run of a daemon, from when it joins the bucket until another has taken over its work.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    /// Where it answers other members.
    pub address: SocketAddr,
    /// How long its lease lasts after each renewal.
    pub lease: Duration,
    /// Whether it has stopped in good order.
    pub has_left: bool,
    /// The member that is taking over its work.
    pub heir: Option<String>,
}

impl Member {
    /// Whether it may still begin work.
    pub fn is_active(&self) -> bool {
        !self.has_left && self.heir.is_none()
    }
}

/// One step of a change. `None` removes what has that name.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Edit {
    Entry(String, Option<Entry>),
    Document(String, String),
    Member(String, Option<Member>),
    Epoch(u64, SystemTime),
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

/// An index, with the number of entries that refer to each pack.
#[derive(Debug, Clone)]
pub(crate) struct View {
    pub index: Index,
    references: HashMap<PackName, usize>,
}

impl View {
    pub fn new(mut index: Index) -> Self {
        let entries = std::mem::take(&mut index.entries);
        let references = HashMap::new();
        let mut view = Self { index, references };
        for (name, entry) in entries {
            view.apply(Edit::Entry(name, Some(entry)));
        }
        view
    }

    pub fn apply(&mut self, edit: Edit) {
        let index = &mut self.index;
        match edit {
            Edit::Entry(name, entry) => {
                let old = index.entries.remove(&name);
                for pack in old.into_iter().flat_map(|it| it.packs) {
                    if let Some(count @ 2..) = self.references.remove(&pack) {
                        self.references.insert(pack, count - 1);
                    }
                }
                for pack in entry.iter().flat_map(|it| &it.packs) {
                    *self.references.entry(pack.clone()).or_default() += 1;
                }
                index.entries.extend(entry.map(|it| (name, it)));
            }
            Edit::Document(name, text) => drop(index.documents.insert(name, text)),
            Edit::Member(id, Some(member)) => drop(index.members.insert(id, member)),
            Edit::Member(id, None) => drop(index.members.remove(&id)),
            Edit::Epoch(epoch, began) => (index.epoch, index.epoch_began) = (epoch, began),
        }
    }

    pub fn refers_to(&self, pack: &PackName) -> bool {
        self.references.contains_key(pack)
    }

    /// Whether a new entry may refer to `pack`. If not, it is garbage.
    pub fn admits(&self, pack: &PackName) -> bool {
        let is_recent = |epoch: u64| epoch.saturating_add(1) >= self.index.epoch;
        self.refers_to(pack) || pack.epoch().is_some_and(is_recent)
    }
}
