//! Moves a VMM, or an agent that has no VM, to its function's share of the processors.

use std::sync::{Arc, OnceLock};

use super::{Child, GuestProcess, GuestSpec};
use crate::host::{Cgroups, Limits};

/// The move happens in the background, as it waits for one of the kernel's grace periods. It cannot
/// be made earlier, because a spare VMM starts before its function is known.
pub(super) fn share_processors(
    vmm: &mut Child,
    cgroups: Arc<Cgroups>,
    guest_spec: &GuestSpec,
    limits: Option<Limits>,
) {
    let Some(owner) = guest_spec.owner() else {
        return;
    };
    let (id, kept) = (vmm.id.clone(), Arc::new(OnceLock::new()));
    let place = Arc::downgrade(&kept);
    vmm.keep(Box::new(kept));
    tokio::task::spawn_blocking(move || {
        // The VMM cannot be reaped meanwhile, so the cgroup is removed with its other resources.
        let moved = id.with(|pid| {
            let cgroup = cgroups.adopt(pid, &owner, limits);
            Ok(cgroup.map(|cgroup| place.upgrade().map(|place| place.set(cgroup))))
        });
        if let Ok(Err(error)) = moved {
            tracing::debug!("a VMM stays outside its function's cgroup: {error}");
        }
    });
}
