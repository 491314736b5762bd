//! The start times and memory sizes on one host, estimated for a function of any size.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::client::Host;

pub(super) const MIB: f64 = 1024.0 * 1024.0;

/// Declares [`Figures`], and a way to treat all its fields alike.
macro_rules! figures {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// One function's costs. A start's time is what it adds to a warm request's.
        #[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
        #[serde(deny_unknown_fields)]
        pub(super) struct Figures {
            $($(#[$doc])* pub $name: f64,)*
        }

        impl Figures {
            pub fn named(&self) -> Vec<(&'static str, f64)> {
                vec![$((stringify!($name), self.$name)),*]
            }

            fn combine(&self, other: &Self, combine: impl Fn(f64, f64) -> f64) -> Self {
                Self { $($name: combine(self.$name, other.$name)),* }
            }
        }
    };
}

figures! {
    /// The resident memory of the function's process.
    memory_mib,
    /// The round trip to a warm instance.
    warm_ms,
    pooled_ms,
    clone_ms,
    wake_ms,
    /// The start of a new instance from a snapshot that is held as patches.
    unpack_ms,
    /// The time of boot and init together.
    boot_ms,
    /// The time to deduplicate an instance.
    deduplicate_ms,
    /// A VMM, without its guest's memory.
    vmm_mib,
    /// The guest pages that a warm instance does not share.
    private_mib,
    pooled_mib,
    deduplicated_mib,
    /// The snapshot as a memory file.
    merged_mib,
    /// The part of the memory file that differs from its base.
    diff_mib,
    patches_mib,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Costs {
    pub host: Host,
    /// The time to read from the state folder's disk, uncached.
    pub disk_ms_per_mib: f64,
    pub small: Figures,
    pub large: Figures,
}

impl Costs {
    pub fn load(path: &Path) -> Result<Self> {
        let read = || {
            let costs: Self = serde_json::from_str(&fs::read_to_string(path)?)?;
            let disk = ("disk_ms_per_mib", costs.disk_ms_per_mib);
            for (name, value) in [costs.small.named(), costs.large.named(), vec![disk]].concat() {
                ensure!(
                    (0.0..=1e6).contains(&value),
                    "{name} is not between 0 and a million"
                );
            }
            ensure!(
                costs.large.memory_mib >= costs.small.memory_mib + 1.0,
                "the large function must have more memory than the small one"
            );
            Ok(costs)
        };
        read().with_context(|| format!("cannot use {}; delete it to measure again", path.display()))
    }

    pub fn save(&self, path: &Path) -> Result<()> {
        fs::write(path, serde_json::to_string_pretty(self)? + "\n")
            .with_context(|| format!("cannot write {}", path.display()))
    }

    /// Estimates the figures of a function with `memory_mib`, on the line through the two measured
    /// functions. No figure falls below the small function's.
    pub fn at(&self, memory_mib: f64) -> Figures {
        let (small, large) = (&self.small, &self.large);
        let steps = (memory_mib - small.memory_mib) / (large.memory_mib - small.memory_mib);
        small.combine(large, |small, large| {
            small + (large - small).max(0.0) * steps.max(0.0)
        })
    }
}

impl Figures {
    /// The least multiple of 128 MB that the function fits in.
    pub fn memory_setting(&self) -> f64 {
        (self.memory_mib / 128.0).ceil().max(1.0) * 128.0
    }

    /// The MiB that the daemon reserves for a busy instance: the guest's RAM, and the VMM.
    pub fn running_mib(&self) -> f64 {
        let kernel_and_agent = 128.0 + self.memory_setting() / 32.0;
        self.memory_setting() + kernel_and_agent + self.vmm_mib
    }

    pub fn base_mib(&self) -> f64 {
        (self.merged_mib - self.diff_mib).max(0.0)
    }
}

#[cfg(test)]
impl Costs {
    /// Round figures, which keep the arithmetic of tests simple.
    pub fn example() -> Self {
        let small = Figures {
            memory_mib: 10.0,
            warm_ms: 0.0,
            pooled_ms: 10.0,
            clone_ms: 50.0,
            wake_ms: 40.0,
            unpack_ms: 60.0,
            boot_ms: 2000.0,
            deduplicate_ms: 100.0,
            vmm_mib: 4.0,
            private_mib: 4.0,
            pooled_mib: 4.0,
            deduplicated_mib: 0.125,
            merged_mib: 60.0,
            diff_mib: 10.0,
            patches_mib: 1.0,
        };
        Self {
            host: Host {
                version: "0".into(),
                backend: "example".into(),
                emulated: false,
                commit: None,
                vmm: None,
            },
            disk_ms_per_mib: 2.0,
            small,
            large: Figures {
                memory_mib: 110.0,
                merged_mib: 160.0,
                diff_mib: 110.0,
                patches_mib: 21.0,
                wake_ms: 39.0,
                ..small
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_grow_with_memory_and_never_shrink() {
        let costs = Costs::example();
        assert_eq!(costs.at(3.0), costs.small);
        let figures = costs.at(210.0);
        assert_eq!((figures.patches_mib, figures.wake_ms), (41.0, 40.0));
        assert_eq!(figures.running_mib(), 256.0 + 136.0 + 4.0);
    }

    #[test]
    fn a_saved_file_loads_unless_a_figure_is_absurd() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut costs = Costs::example();
        costs.save(file.path()).unwrap();
        assert_eq!(Costs::load(file.path()).unwrap().large, costs.large);
        costs.large.boot_ms = -1.0;
        costs.save(file.path()).unwrap();
        let error = Costs::load(file.path()).unwrap_err();
        assert!(format!("{error:#}").contains("boot_ms is not between"));
    }
}
