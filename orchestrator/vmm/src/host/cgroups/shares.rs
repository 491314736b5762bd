//! A cgroup for each tenant, and within it for each function, while it has instances.
//!
//! All have the same weight. So when processors are short, the kernel divides them equally among
//! tenants, and a tenant's part equally among its functions, however many instances each has.

use std::collections::HashMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use fcfaas_memory::budget::Owner;
use fcfaas_model::Result;
use parking_lot::Mutex;

use super::folder::Folder;

#[derive(Debug)]
pub(super) struct Share {
    pub folder: Folder,
    /// Dropped after `folder`, which is inside it.
    _tenant: Option<Arc<Share>>,
}

/// A tenant, and perhaps one of its functions.
type Key = (Arc<str>, Option<Arc<str>>);

#[derive(Debug, Default)]
pub(super) struct Shares {
    live: Mutex<HashMap<Key, Weak<Share>>>,
    last_number: AtomicU64,
}

impl Shares {
    /// Finds or makes `owner`'s cgroup below `parent`. `controllers` is for version 2 of cgroups.
    pub fn of(
        &self,
        owner: &Owner,
        parent: &Folder,
        controllers: Option<&str>,
    ) -> Result<Arc<Share>> {
        let mut live = self.live.lock();
        if live.len() == live.capacity() {
            live.retain(|_, share| share.strong_count() > 0);
        }
        let mut find = |key: Key, kind: &str, tenant: Option<Arc<Share>>| -> Result<_> {
            if let Some(share) = live.get(&key).and_then(Weak::upgrade) {
                return Ok(share);
            }
            let folder =
                (tenant.as_ref().map_or(parent, |it| &it.folder)).child(&self.name(kind))?;
            controllers.map_or(Ok(()), |it| folder.set("cgroup.subtree_control", it))?;
            let share = Arc::new(Share {
                folder,
                _tenant: tenant,
            });
            live.insert(key, Arc::downgrade(&share));
            Ok(share)
        };
        let tenant = find((owner.tenant.clone(), None), "tenant", None)?;
        let key = (owner.tenant.clone(), Some(owner.function.clone()));
        find(key, "function", Some(tenant))
    }

    /// A name that is never used again, as a cgroup's removal may still be under way.
    pub fn name(&self, kind: &str) -> String {
        format!("{kind}-{}", self.last_number.fetch_add(1, Relaxed))
    }
}
