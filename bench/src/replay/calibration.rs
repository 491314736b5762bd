//! Measures the costs on this host, with a small function and a large one.

use std::io::{Read, Seek, Write};
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{Advice, fadvise};

use super::costs::{Costs, Figures, MIB};
use super::outcome::Kind;
use super::probe::{Probe, Size};
use crate::client::{Client, Instance};
use crate::daemon::Daemon;
use crate::processes::{Holdings, descendants};
use crate::stats::median;

const SAMPLES: usize = 5;
/// For what the daemon does in the background, such as merging a file or ending a VMM.
const SETTLING: Duration = Duration::from_millis(300);
const PATIENCE: Duration = Duration::from_secs(60);

struct Bench {
    daemon: Daemon,
    client: Client,
}

pub(super) fn measure(fcfaas: Option<&Path>, backend: &str) -> Result<Costs> {
    let start = |settings| {
        let daemon = Daemon::start(fcfaas, backend, settings)?;
        let client = Client::new(&daemon.endpoint);
        anyhow::Ok(Bench { daemon, client })
    };
    let bench = start("max_pooled = 0\n")?;
    let host = bench.client.host()?;
    ensure!(
        host.backend != "process",
        "the process backend has no snapshots; choose another with --backend"
    );
    let (mut small, mut large) = (bench.figures(Size::Small)?, bench.figures(Size::Large)?);
    drop(bench);

    // A pool saves the same work whatever the function holds.
    let (round_trip, pooled_mib) = start("max_pooled = 1\n")?.pooled()?;
    let saved = small.clone_ms - (round_trip - small.warm_ms);
    for figures in [&mut small, &mut large] {
        figures.pooled_ms = (figures.clone_ms - saved).max(0.0);
        figures.pooled_mib = pooled_mib;
    }
    Ok(Costs {
        host,
        disk_ms_per_mib: disk_ms_per_mib().context("cannot time the disk")?,
        small,
        large,
    })
}

impl Bench {
    fn figures(&self, size: Size) -> Result<Figures> {
        let client = &self.client;
        // It goes first, so that its patches cannot lean on a twin's.
        let fresh = Probe::deploy(client, format!("fresh-{size:?}"), size, "vm")?;
        let clone = time(&fresh, Kind::Clone, || Ok(()))?;
        let merged = fresh.listing()?;
        let unpack = time(&fresh, Kind::Wake, || client.dedup(&fresh.name))?;
        sleep(SETTLING);
        client.dedup(&fresh.name)?;
        sleep(SETTLING);
        let patches = fresh.listing()?;
        client.delete(&fresh.name)?;

        let kept = Probe::deploy(client, format!("kept-{size:?}"), size, "rewind")?;
        let memory_mib = kept.call(Duration::ZERO)?.memory_mib;
        let warm = time(&kept, Kind::Warm, || Ok(()))?;
        let private_mib = self.instance(&kept, "warm")?.private_bytes as f64 / MIB;
        let vmm_mib = (self.vmms_mib()? - private_mib).max(0.0);
        let (mut deduplications, mut deduplicated_bytes) = (Vec::new(), 0);
        let wake = time(&kept, Kind::Wake, || {
            let start = Instant::now();
            client.dedup_instances(&kept.name)?;
            deduplications.push(start.elapsed().as_secs_f64() * 1e3);
            deduplicated_bytes = self.instance(&kept, "deduplicated")?.stored_bytes;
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
    fn pooled(&self) -> Result<(f64, f64)> {
        let probe = Probe::deploy(&self.client, "pooled".into(), Size::Small, "vm")?;
        probe.call(Duration::ZERO)?;
        let mut sizes = Vec::new();
        let round_trip = time(&probe, Kind::Pooled, || {
            self.instance(&probe, "pooled")?;
            sizes.push(self.vmms_mib()?);
            Ok(())
        })?;
        Ok((round_trip, median(sizes)))
    }

    /// Waits until `probe` has an instance in `state`.
    fn instance(&self, probe: &Probe, state: &str) -> Result<Instance> {
        let start = Instant::now();
        while start.elapsed() < PATIENCE {
            let mut instances = self.client.instances()?.into_iter();
            if let Some(found) = instances.find(|it| it.function == probe.name && it.state == state)
            {
                return Ok(found);
            }
            sleep(SETTLING);
        }
        bail!(
            "{} has no {state} instance: {}",
            probe.name,
            self.daemon.log()
        )
    }

    /// By the kernel's account, with the pages that their guests have written.
    fn vmms_mib(&self) -> Result<f64> {
        let processes = descendants(self.daemon.pid()).into_iter();
        // One that has just ended holds nothing.
        let holdings = processes.filter_map(|pid| Holdings::of(pid).ok());
        let bytes: u64 = holdings.map(|it| it.bytes).sum();
        ensure!(bytes > 0, "cannot see the memory of the daemon's VMMs");
        Ok(bytes as f64 / MIB)
    }
}

/// The median round trip, in milliseconds, of requests that `prepare` makes start as `kind`.
fn time(probe: &Probe, kind: Kind, mut prepare: impl FnMut() -> Result<()>) -> Result<f64> {
    let mut samples = Vec::new();
    for _ in 0..2 * SAMPLES {
        sleep(SETTLING);
        prepare()?;
        let answer = probe.call(Duration::ZERO)?;
        samples.extend((answer.kind == kind).then_some(answer.delay.as_secs_f64() * 1e3));
        if samples.len() == SAMPLES {
            return Ok(median(samples));
        }
    }
    bail!(
        "too few requests to {} started as {}",
        probe.name,
        kind.name()
    )
}

/// Reads a file past the page cache, in the folder where the benchmarks' daemons keep state.
fn disk_ms_per_mib() -> Result<f64> {
    let mut bytes = vec![0; 32 << 20];
    fastrand::Rng::with_seed(0).fill(&mut bytes);
    let mut file = tempfile::tempfile()?;
    file.write_all(&bytes)?;
    file.sync_all()?;
    let mut samples = Vec::new();
    for _ in 0..SAMPLES {
        fadvise(&file, 0, None, Advice::DontNeed)?;
        file.rewind()?;
        let start = Instant::now();
        file.read_exact(&mut bytes)?;
        samples.push(start.elapsed().as_secs_f64() * 1e3);
    }
    Ok(median(samples) / (bytes.len() as f64 / MIB))
}
