//! The strategies that are compared, and the costs under each.

use std::time::Duration;

use fcfaas_memory::policy;
use serde::Serialize;

use crate::replay::costs::{Figures, MIB};

/// The size of a function's `/tmp`, which it may fill.
const TMP_MIB: f64 = 512.0;
/// The daemon charges a guest for what it holds, plus this fraction of that and these MiB.
const MARGIN: (f64, f64) = (1.0 / 32.0, 2.0);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(in crate::replay) enum Strategy {
    /// Boots VMs, and keeps each for ten minutes.
    FixedKeepAlive,
    /// Boots VMs, and keeps or pre-warms them by a histogram of idle times.
    AdaptiveKeepAlive,
    /// Clones snapshots under the policy, but has whole files on disk in place of patches.
    Snapshots,
    Fcfaas,
}

impl Strategy {
    pub const ALL: [Self; 4] = [
        Self::FixedKeepAlive,
        Self::AdaptiveKeepAlive,
        Self::Snapshots,
        Self::Fcfaas,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::FixedKeepAlive => "fixed keep-alive",
            Self::AdaptiveKeepAlive => "adaptive keep-alive",
            Self::Snapshots => "snapshots, no dedup",
            Self::Fcfaas => "fcfaas",
        }
    }

    pub fn has_snapshots(self) -> bool {
        matches!(self, Self::Snapshots | Self::Fcfaas)
    }

    /// The memory kept back so that a request, and one that it calls, can reach their limits. The
    /// strategies that reserve a running VM's whole RAM need none.
    pub(super) fn claim_bytes(self, it: &Figures, budget: u64) -> u64 {
        let (plain, full) = (bytes(it.running_mib()), bytes(it.running_mib() + TMP_MIB));
        let claim = full.max(2 * plain).max((2 * full).min(budget / 4));
        u64::from(self.has_snapshots()) * claim
    }

    pub(super) fn costs(self, it: &Figures, disk_ms_per_mib: f64) -> policy::Costs {
        let warm_mib = it.vmm_mib + it.private_mib;
        let charged = bytes(warm_mib * (1.0 + MARGIN.0) + MARGIN.1);
        let fcfaas = policy::Costs {
            pooled: time(it.pooled_ms),
            clone: time(it.clone_ms),
            wake: time(it.wake_ms),
            unpack: time(it.unpack_ms),
            load: time(it.unpack_ms + it.patches_mib * disk_ms_per_mib),
            running_bytes: charged,
            warm_bytes: charged,
            pooled_bytes: bytes(it.pooled_mib),
            deduplicated_bytes: bytes(it.deduplicated_mib.min(warm_mib)),
            merged_bytes: bytes(it.merged_mib),
            patches_bytes: bytes(it.patches_mib),
        };
        match self {
            Self::Fcfaas => fcfaas,
            Self::Snapshots => {
                // A restore is charged only for reading the pages that differ from the base.
                let restore = time(it.clone_ms + it.diff_mib * disk_ms_per_mib);
                policy::Costs {
                    unpack: restore,
                    load: restore,
                    patches_bytes: 0,
                    ..fcfaas
                }
            }
            Self::FixedKeepAlive | Self::AdaptiveKeepAlive => policy::Costs {
                clone: time(it.boot_ms),
                load: time(it.boot_ms),
                running_bytes: bytes(it.running_mib()),
                // A VM that was booted has its own copy of all that a snapshot would hold.
                warm_bytes: bytes((warm_mib + it.merged_mib).min(it.running_mib())),
                ..policy::Costs::default()
            },
        }
    }
}

pub(super) fn time(milliseconds: f64) -> Duration {
    Duration::try_from_secs_f64(milliseconds / 1e3).unwrap_or_default()
}

#[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss)]
pub(super) fn bytes(mib: f64) -> u64 {
    (mib * MIB) as u64
}
