//! Measures the costs on this host, with a small function and a large one.

use std::io::{Read, Seek, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{Advice, fadvise, statfs};

use super::costs::{Costs, Figures, MIB};
use super::outcome::Kind;
use super::probe::{Probe, Size};
use crate::client::Instance;
use crate::daemon::disk_folder;
use crate::guest_memory::Mapping;
use crate::processes::{Resources, descendants};
use crate::rig::{Rig, Setup, wait_until};
use crate::stats::{median, millis};

const SAMPLES: usize = 5;

pub(super) fn measure(setup: &Setup) -> Result<Costs> {
    let rig = Rig::with_vms(setup, "")?;
    let (mut small, mut large) = (figures(&rig, Size::Small)?, figures(&rig, Size::Large)?);
    drop(rig);

    let rig = Rig::start(setup, "max_pooled = 1")?;
    let (round_trip, pooled_mib) = pooled(&rig)?;
    // Assume that a pool saves the same time whatever the function's size.
    let saved = small.clone_ms - (round_trip - small.warm_ms);
    for figures in [&mut small, &mut large] {
        figures.pooled_ms = (figures.clone_ms - saved).max(0.0);
        figures.pooled_mib = pooled_mib;
    }
    let disk = disk_ms_per_mib(&rig.daemon.state_dir());
    Ok(Costs {
        disk_ms_per_mib: disk.context("cannot time the disk")?,
        host: rig.host,
        small,
        large,
    })
}

/// Measures all of a function's figures except those of a pooled VM.
fn figures(rig: &Rig, size: Size) -> Result<Figures> {
    let client = &rig.client;
    // Deploy this first, so that its patches cannot refer to an identical function's pages.
    let fresh = Probe::deploy(rig, format!("fresh-{size:?}"), size, "vm")?;
    let clone = time(rig, &fresh, Kind::Clone, || Ok(()))?;
    let merged = fresh.listing()?;
    let unpack = time(rig, &fresh, Kind::Wake, || client.dedup(&fresh.name))?;
    client.dedup(&fresh.name)?;
    rig.settle();
    let patches = fresh.listing()?;
    client.delete(&fresh.name)?;

    let kept = Probe::deploy(rig, format!("kept-{size:?}"), size, "rewind")?;
    let memory_mib = kept.call(Duration::ZERO)?.memory_mib;
    let warm = time(rig, &kept, Kind::Warm, || Ok(()))?;
    let private_mib = instance(rig, &kept)?.private_bytes as f64 / MIB;
    let vmm_mib = (vmms_mib(rig)? - private_mib).max(0.0);
    let (mut deduplications, mut deduplicated_bytes) = (Vec::new(), 0);
    let wake = time(rig, &kept, Kind::Wake, || {
        deduplications.push(rig.time(|| client.dedup_instances(&kept.name))?.0);
        deduplicated_bytes = instance(rig, &kept)?.stored_bytes;
        Ok(())
    })?;
    client.delete(&kept.name)?;

    let added = |round_trip: f64| (round_trip - warm).max(0.0);
    Ok(Figures {
        memory_mib,
        warm_ms: warm,
        clone_ms: added(clone),
        wake_ms: added(wake),
        unpack_ms: added(unpack),
        boot_ms: kept.deployed.boot_ms + kept.deployed.init_ms.min(fresh.deployed.init_ms),
        deduplicate_ms: median(deduplications),
        vmm_mib,
        private_mib,
        deduplicated_mib: deduplicated_bytes as f64 / MIB,
        merged_mib: merged.stored_bytes.saturating_sub(patches.stored_bytes) as f64 / MIB,
        diff_mib: patches.snapshot_bytes as f64 / MIB,
        patches_mib: (patches.stored_bytes + patches.code_bytes) as f64 / MIB,
        ..Figures::default()
    })
}

/// The round trip in milliseconds from a pooled VM, and the MiB that one holds.
fn pooled(rig: &Rig) -> Result<(f64, f64)> {
    let probe = Probe::deploy(rig, "pooled".into(), Size::Small, "vm")?;
    probe.call(Duration::ZERO)?;
    let mut sizes = Vec::new();
    let round_trip = time(rig, &probe, Kind::Pooled, || {
        wait_until("a VM is pooled", || {
            let instances = rig.instances_of(&probe.name)?;
            Ok(matches!(&instances[..], [only] if only.state == "pooled"))
        })?;
        rig.settle();
        sizes.push(vmms_mib(rig)?);
        Ok(())
    })?;
    Ok((round_trip, median(sizes)))
}

fn instance(rig: &Rig, probe: &Probe) -> Result<Instance> {
    let instance = rig.instances_of(&probe.name)?.pop();
    instance.with_context(|| format!("{} has lost its instance", probe.name))
}

/// The MiB that the kernel counts for the VMMs, including the pages that their guests have written.
fn vmms_mib(rig: &Rig) -> Result<f64> {
    let mut processes = descendants(rig.daemon.pid());
    // Skip spare VMMs, which have no guest memory.
    processes.retain(|&pid| !Mapping::all_in(pid).is_empty());
    // Skip processes that have just ended.
    let resources = processes.into_iter().flat_map(Resources::of);
    let bytes: u64 = resources.map(|it| it.bytes).sum();
    ensure!(bytes > 0, "cannot see the memory of the daemon's VMMs");
    Ok(bytes as f64 / MIB)
}

/// The median round trip, in milliseconds, of requests that start as `kind` after `prepare`. It
/// leaves the daemon idle.
fn time(
    rig: &Rig,
    probe: &Probe,
    kind: Kind,
    mut prepare: impl FnMut() -> Result<()>,
) -> Result<f64> {
    let mut samples = Vec::new();
    let wanted = if rig.is_quick { 2 } else { SAMPLES };
    for _ in 0..2 * SAMPLES {
        prepare()?;
        let (round_trip, answer) = rig.time(|| probe.call(Duration::ZERO))?;
        rig.settle();
        samples.extend((answer.kind == kind).then_some(round_trip));
        if samples.len() == wanted {
            return Ok(median(samples));
        }
    }
    let (name, kind) = (&probe.name, kind.name());
    bail!("too few requests to {name} started as {kind}")
}

pub(super) fn disk_warning() -> Option<String> {
    let folder = disk_folder();
    (statfs(&folder).ok()?.f_type == libc::TMPFS_MAGIC).then(|| {
        let folder = folder.display();
        format!("{folder} is in memory, which favours snapshots on disk; set TMPDIR to a disk.")
    })
}

/// Times reads of a file that is not in the page cache.
fn disk_ms_per_mib(folder: &Path) -> Result<f64> {
    let mut bytes = vec![0; 32 << 20];
    fastrand::Rng::with_seed(0).fill(&mut bytes);
    let mut file = tempfile::tempfile_in(folder)?;
    file.write_all(&bytes)?;
    file.sync_all()?;
    let mut samples = Vec::new();
    for _ in 0..SAMPLES {
        fadvise(&file, 0, None, Advice::DontNeed)?;
        file.rewind()?;
        let start = Instant::now();
        file.read_exact(&mut bytes)?;
        samples.push(millis(start.elapsed()));
    }
    Ok(median(samples) / (bytes.len() as f64 / MIB))
}
