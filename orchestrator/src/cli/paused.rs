//! Times the host's part of a start, for `bench paused`. Guests are loaded but never resumed, so
//! this works even on a KVM that cannot run a guest.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use fcfaas_dedup::{PageIndex, Pages};
use fcfaas_engine::launcher::{Launcher, new_instance_id};
use fcfaas_model::catalog::Settings;
use fcfaas_protocol::Runtime;
use fcfaas_vmm::backend::{BackendKind, Filling, MemoryFile, Restore};
use fcfaas_vmm::phases;

use super::output::{self, Steps};
use super::standalone::Standalone;
use fcfaas_config::Config;

/// A pause for the last VMM's cgroup and namespace to be removed, and the next namespace made.
const REST: Duration = Duration::from_millis(100);

/// Prints, for each load, whether the host is emulated and then the load's phases.
pub fn run(config: &Config, page_counts: &[u16], samples: u32) -> Result<()> {
    let steps = Steps::new();
    let mut standalone = Standalone::start_on(BackendKind::Firecracker, config, &steps)?;
    let roots = vec![standalone.launcher.root(Runtime::Python3.into(), &steps)?];
    let guest_spec = (standalone.launcher).empty_guest(Settings::default().shape(), roots)?;
    drop(steps);
    standalone.run(async |Launcher { backend, host, .. }| {
        let saved = (backend.save_unbooted(&new_instance_id(), &guest_spec)).await?;
        let memory = MemoryFile::new(&host.scratch, guest_spec.shape.ram_bytes(), &saved.pages);
        let memory = Arc::new(memory?);
        for (turn, &count) in (0..).zip((0..samples).flat_map(|_| page_counts)) {
            let from = Restore {
                filling: Filling::of(vec![scattered(count)]),
                ..Restore::plain(memory.clone(), saved.device_state.clone())
            };
            tokio::time::sleep(REST).await;
            while backend.is_refilling() {
                tokio::time::sleep(REST).await;
            }
            std::thread::sleep(offset(turn));
            let load = phases::with_stopwatch(async {
                phases::begin(Instant::now());
                let machine = backend.load(&new_instance_id(), &guest_spec, from).await?;
                anyhow::Ok((machine, phases::finish().unwrap_or_default()))
            });
            let (mut machine, phases) = load.await?;
            machine.process().end().await;
            output::result(format!("{} {phases}", backend.is_emulated()))?;
        }
        Ok(())
    })
}

/// Spreads loads evenly over the kernel's tick. A load waits for ticks, and so does the end of the
/// VMM before it, so all would otherwise begin at the same point of one.
fn offset(turn: u32) -> Duration {
    const GOLDEN_RATIO: f64 = 1.618_034;
    Duration::from_millis(20).mul_f64((f64::from(turn) * GOLDEN_RATIO).fract())
}

/// `count` pages in runs of four, starting at 16 MiB, where the guest's kernel is loaded.
fn scattered(count: u16) -> Arc<Pages> {
    let indexes = (0..u32::from(count)).map(|it| PageIndex(4096 + it / 4 * 8 + it % 4));
    let mut pages = Pages::with_indexes(indexes.collect());
    pages.iter_mut().for_each(|(_, page)| page.fill(1));
    Arc::new(pages)
}
