//! Makes snapshots: boots bases, and runs functions' inits in clones of them.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use fcfaas_memory::budget::Reservation;
use fcfaas_model::catalog::Shape;
use fcfaas_model::{Context, Error, Result};
use fcfaas_rootfs::Root;
use fcfaas_snapshots::{Base, FunctionSnapshot, Holder, Initialised, SnapshotRecord, Snapshots};
use fcfaas_vmm::backend::{GuestSpec, Restore};
use fcfaas_vmm::background::blocking;
use fcfaas_vmm::phases::{self, Phase};
use parking_lot::Mutex;

use crate::guest::Guest;
use crate::launcher::{Booted, Launcher, Timings, log_step, new_instance_id};
use crate::logs::FunctionLog;
use crate::network::WorkloadNetwork;
use crate::program::Program;
use crate::workload::Workload;

/// Roughly the memory that a boot uses and frees: the initramfs twice, and the kernel's init code.
const FREED_BY_BOOT_BYTES: u64 = 32 << 20;

/// Locked while its base is read or booted, so that only one caller does the work.
type BaseSlot = Arc<tokio::sync::Mutex<Weak<Base>>>;

pub struct SnapshotBuilder {
    launcher: Arc<Launcher>,
    snapshots: Arc<Snapshots>,
    bases: Mutex<HashMap<String, BaseSlot>>,
    /// Keeps the most recently loaded base in memory, even while no snapshot uses it.
    latest_base: Mutex<Option<Arc<Base>>>,
}

impl SnapshotBuilder {
    pub fn new(launcher: Arc<Launcher>, snapshots: Arc<Snapshots>) -> Self {
        Self {
            launcher,
            snapshots,
            bases: Mutex::default(),
            latest_base: Mutex::default(),
        }
    }

    /// Runs the program's init in a clone of its base, and saves the result.
    pub async fn build(
        &self,
        tenant: &str,
        mut program: Program,
        network: &WorkloadNetwork,
        reservation: &Arc<Reservation>,
    ) -> Result<(Arc<FunctionSnapshot>, Timings)> {
        for function in program.spec.functions() {
            function.is_cloned = true;
        }
        program.guest_spec.reservation = Some(reservation.clone());
        let id = new_instance_id();
        let (base, booted) = self.initialise_on_base(&id, &program, network).await?;
        let (mut guest, loaded, timings) = (booted.guest, booted.loaded, booted.timings);
        let (written, guest_spec) = (guest.private_bytes().await, program.guest_spec);
        guest.scrub(written)?;
        guest.park_disconnected().await?;
        // Room for a copy of the guest's pages, which the scrub may have doubled, and for the merge.
        let copy = guest.private_bytes().await + base.memory.written_bytes();
        let _room = reservation.budget().reserve(copy).await?;
        let saved = guest.save_parked().await?;
        guest.end().await;

        let initialised = Initialised {
            base,
            guest_spec,
            loaded,
            saved,
        };
        let (snapshots, tenant) = (self.snapshots.clone(), tenant.to_owned());
        let snapshot = blocking(move || FunctionSnapshot::encode(snapshots, &tenant, initialised));
        Ok((Arc::new(snapshot.await?), timings))
    }

    /// Reads a stored snapshot. Fails if it is damaged, or unfit for this host.
    pub async fn read(
        &self,
        workload: &Workload,
        record: Arc<SnapshotRecord>,
    ) -> Result<Arc<FunctionSnapshot>> {
        let (base, roots) = self.base_of(workload).await?;
        let (snapshots, tenant) = (self.snapshots.clone(), workload.name().tenant.clone());
        let guest = (base, workload.shape(), roots);
        let read = blocking(move || FunctionSnapshot::read(snapshots, &tenant, &record, guest));
        read.await.map(Arc::new)
    }

    /// The snapshot that another host has made on this host's base.
    pub async fn offered(&self, workload: &Workload) -> Result<Option<SnapshotRecord>> {
        let (base, _) = self.base_of(workload).await?;
        let (snapshots, workload) = (self.snapshots.clone(), workload.clone());
        blocking(move || snapshots.offered(&base, &workload.key(), workload.revision())).await
    }

    /// Loads `program` in a clone of its base.
    pub async fn initialise_on_base(
        &self,
        id: &str,
        program: &Program,
        network: &WorkloadNetwork,
    ) -> Result<(Arc<Base>, Booted)> {
        let guest_spec = &program.guest_spec;
        let base = self.base(guest_spec.shape, &guest_spec.roots).await?;
        let mut guest = self.clone_base(id, &base, guest_spec, &network.log).await?;
        guest.machine.process().keep(Box::new(base.clone()));
        let booted = self
            .launcher
            .initialise(guest, base.boot, id, program, network)
            .await?;
        Ok((base, booted))
    }

    async fn base_of(&self, workload: &Workload) -> Result<(Arc<Base>, Vec<Arc<Root>>)> {
        let (launcher, runtimes) = (self.launcher.clone(), workload.runtimes());
        let roots = blocking(move || launcher.roots(&runtimes, &log_step)).await?;
        Ok((self.base(workload.shape(), &roots).await?, roots))
    }

    /// Takes the base from memory, from the store, or from a boot.
    async fn base(&self, shape: Shape, roots: &[Arc<Root>]) -> Result<Arc<Base>> {
        let key = self.snapshots.base_key(shape, roots);
        let slot = self.bases.lock().entry(key.clone()).or_default().clone();
        let mut slot = slot.lock().await;
        if let Some(base) = slot.upgrade() {
            return Ok(base);
        }
        let guest_spec = self.launcher.empty_guest(shape, roots.to_vec())?;
        let base = Arc::new(self.find_base(&key, &guest_spec).await?);
        *slot = Arc::downgrade(&base);
        *self.latest_base.lock() = Some(base.clone());
        Ok(base)
    }

    /// Prefers the bucket's base, as hosts can share snapshots only if they have the same base.
    async fn find_base(&self, key: &str, guest_spec: &GuestSpec) -> Result<Base> {
        let warn = |error: &Error| tracing::warn!("the base snapshot {key} is unusable: {error}");
        let stored = |holder| self.stored_base(key, guest_spec, holder);
        let replaces = match stored(Holder::Bucket).await.inspect_err(warn) {
            Ok(Some(offered)) => return Ok(offered),
            Ok(None) => false,
            Err(error) => !error.is_outage(),
        };
        let own = match stored(Holder::ThisHost).await.inspect_err(warn) {
            Ok(Some(own)) => own,
            _ => {
                (self.boot_base(key, guest_spec).await).context("cannot build the base snapshot")?
            }
        };
        // Replacing the bucket's base costs every host its snapshots. So try that base again, now
        // that VMs are known to run here.
        if replaces && let Ok(Some(offered)) = stored(Holder::Bucket).await {
            return Ok(offered);
        }
        let (snapshots, own_key, id) = (self.snapshots.clone(), key.to_owned(), own.id);
        match blocking(move || snapshots.offer_base(&own_key, id, replaces)).await {
            Ok(true) => {}
            // Another host may have been quicker.
            Ok(false) => return Ok(stored(Holder::Bucket).await.ok().flatten().unwrap_or(own)),
            Err(error) => tracing::warn!("cannot share the base snapshot {key}: {error}"),
        }
        Ok(own)
    }

    /// Reads a base and test-runs a clone, as no fingerprint covers all that a base depends on.
    async fn stored_base(
        &self,
        key: &str,
        guest_spec: &GuestSpec,
        holder: Holder,
    ) -> Result<Option<Base>> {
        let (snapshots, key, shape) = (self.snapshots.clone(), key.to_owned(), guest_spec.shape);
        let Some(stored) = blocking(move || snapshots.read_base(key, shape, holder)).await? else {
            return Ok(None);
        };
        let (id, log) = (new_instance_id(), FunctionLog::default());
        let trial = self.clone_base(&id, &stored.base, guest_spec, &log).await?;
        trial.end().await;
        let snapshots = self.snapshots.clone();
        Ok(Some(match holder {
            Holder::ThisHost => stored.base,
            Holder::Bucket => blocking(move || snapshots.adopt_base(stored)).await?,
        }))
    }

    /// Starts a guest that has no function yet, and waits for its agent to answer.
    async fn clone_base(
        &self,
        id: &str,
        base: &Base,
        guest_spec: &GuestSpec,
        log: &FunctionLog,
    ) -> Result<Guest> {
        let from = Restore::plain(base.memory.clone(), base.device_state.clone());
        let machine = self.launcher.backend.load(id, guest_spec, from).await?;
        let mut guest = Guest::resume(machine, log.writer(id)).await?;
        guest.welcome().await?;
        phases::ended(Phase::Guest);
        Ok(guest)
    }

    async fn boot_base(&self, key: &str, guest_spec: &GuestSpec) -> Result<Base> {
        let shape = guest_spec.shape;
        tracing::info!(
            ram_mib = shape.ram_mib(),
            vcpus = shape.vcpus,
            "booting a base"
        );
        let (id, log) = (new_instance_id(), FunctionLog::default());
        let (mut guest, boot) = self.launcher.boot_empty(&id, guest_spec, &log).await?;
        guest.scrub(FREED_BY_BOOT_BYTES)?;
        let saved = guest.save().await?;
        guest.end().await;
        let (snapshots, key) = (self.snapshots.clone(), key.to_owned());
        blocking(move || snapshots.keep_base(key, saved, shape, boot)).await
    }
}
