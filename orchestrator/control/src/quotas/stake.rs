//! What a tenant's functions and layers take of its quotas while they exist.

use std::collections::HashMap;

use fcfaas_model::catalog::{FunctionRecord, LayerRecord, Name};
use fcfaas_store::Digest;
use serde::{Deserialize, Serialize};

/// A number of requests, and the sum of their memory settings.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Load {
    pub requests: u64,
    pub memory_mib: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Holder {
    Function(Name),
    Layer(Name),
}

/// One function's or layer's part.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Stake {
    /// The zips and images that it keeps in the store, with their sizes.
    codes: Vec<(Digest, u64)>,
    versions: u64,
    reserved: Load,
    committed: Load,
}

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Totals {
    /// Equal code counts once.
    pub code_bytes: u64,
    /// Each may have a snapshot.
    pub versions: u64,
    pub reserved: Load,
    /// Each function's reserved concurrency or its minimum of warm instances, whichever is more.
    pub committed: Load,
}

/// One tenant's stakes.
#[derive(Default)]
pub(super) struct Stakes {
    pub totals: Totals,
    by_holder: HashMap<Holder, Stake>,
    code_users: HashMap<Digest, u32>,
}

impl Stakes {
    /// Returns the holder's earlier stake.
    pub fn set(&mut self, holder: &Holder, new: Stake) -> Stake {
        let (old, totals) = (self.by_holder.remove(holder), &mut self.totals);
        let old = old.unwrap_or_default();
        for (digest, bytes) in &new.codes {
            let users = self.code_users.entry(*digest).or_default();
            totals.code_bytes += bytes * u64::from(*users == 0);
            *users += 1;
        }
        for (digest, bytes) in &old.codes {
            match self.code_users.remove(digest) {
                Some(users @ 2..) => drop(self.code_users.insert(*digest, users - 1)),
                _ => totals.code_bytes -= bytes,
            }
        }
        totals.versions = totals.versions + new.versions - old.versions;
        totals.reserved = totals.reserved.plus(new.reserved).minus(old.reserved);
        totals.committed = totals.committed.plus(new.committed).minus(old.committed);
        if new != Stake::default() {
            self.by_holder.insert(holder.clone(), new);
        }
        old
    }
}

impl Load {
    pub(super) fn of(requests: u32, memory_mib: u32) -> Self {
        Self {
            requests: requests.into(),
            memory_mib: u64::from(requests) * u64::from(memory_mib),
        }
    }

    pub(super) fn plus(self, other: Self) -> Self {
        Self {
            requests: self.requests + other.requests,
            memory_mib: self.memory_mib + other.memory_mib,
        }
    }

    pub(super) fn minus(self, other: Self) -> Self {
        Self {
            requests: self.requests - other.requests,
            memory_mib: self.memory_mib - other.memory_mib,
        }
    }
}

impl Holder {
    pub(super) fn tenant(&self) -> &str {
        let (Self::Function(name) | Self::Layer(name)) = self;
        &name.tenant
    }
}

impl Stake {
    pub fn of_function(record: &FunctionRecord) -> Self {
        let versions = || record.all_versions();
        let memory_mib = versions().map(|(_, it)| it.settings.memory_mb).max();
        let memory_mib = memory_mib.unwrap_or(0);
        let warm = versions().fold(0, |sum: u32, (id, _)| {
            sum.saturating_add(record.min_warm(id))
        });
        let reserved = record.reserved_concurrency.unwrap_or(0);
        Self {
            codes: record.codes().map(|it| (it.digest, it.bytes)).collect(),
            versions: versions().count() as u64,
            reserved: Load::of(reserved, memory_mib),
            committed: Load::of(reserved.max(warm), memory_mib),
        }
    }

    pub fn of_layer(record: &LayerRecord) -> Self {
        let codes = record.versions.values().map(|it| &it.code);
        Self {
            codes: codes.map(|it| (it.digest, it.bytes)).collect(),
            ..Self::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn code_counts_once_and_for_as_long_as_anything_keeps_it() {
        let stake = |codes: &[&str]| Stake {
            codes: Vec::from_iter(
                codes
                    .iter()
                    .map(|it| (Digest::of(it.as_bytes()), it.len() as u64)),
            ),
            ..Stake::default()
        };
        let name = || Name::from("same".to_owned());
        let (function, layer) = (Holder::Function(name()), Holder::Layer(name()));
        let mut stakes = Stakes::default();
        for (holder, codes, total) in [
            (&layer, &["four"][..], 4),
            (&function, &["a", "four", "a", "four"], 5),
            (&layer, &[], 5),
            (&function, &["a"], 1),
            (&function, &[], 0),
        ] {
            stakes.set(holder, stake(codes));
            assert_eq!(stakes.totals.code_bytes, total);
        }
    }
}
