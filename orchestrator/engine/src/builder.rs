//! Makes snapshots: boots bases, starts runtimes in clones of them, and runs functions' inits.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use fcfaas_memory::budget::Reservation;
use fcfaas_model::catalog::Shape;
use fcfaas_model::{Context, Error, Result};
use fcfaas_protocol::FunctionSpec;
use fcfaas_rootfs::Root;
use fcfaas_snapshots::{
    Base, Footing, FunctionSnapshot, Holder, Initialised, RuntimeSnapshot, SnapshotRecord,
    Snapshots,
};
use fcfaas_store::Digest;
use fcfaas_vmm::backend::{GuestSpec, Restore};
use fcfaas_vmm::background::blocking;
use fcfaas_vmm::phases::{self, Phase};
use parking_lot::Mutex;

use crate::guest::Guest;
use crate::launcher::{Booted, Launcher, Timings, log_step, new_instance_id};
use crate::logs::FunctionLog;
use crate::network::WorkloadNetwork;
use crate::program::{Program, Spec};
use crate::workload::Workload;

/// Roughly the memory that a boot uses and frees: the initramfs twice, and the kernel's init code.
const FREED_BY_BOOT_BYTES: u64 = 32 << 20;

/// Locked while its base is read or booted, so that only one caller does the work.
type BaseSlot = Arc<tokio::sync::Mutex<Weak<Base>>>;

/// Locked while a tenant's runtime is started, for the same reason.
type RuntimeTurn = tokio::sync::Mutex<()>;

pub struct SnapshotBuilder {
    launcher: Arc<Launcher>,
    snapshots: Arc<Snapshots>,
    bases: Mutex<HashMap<String, BaseSlot>>,
    runtime_turns: Mutex<HashMap<(String, Digest), Weak<RuntimeTurn>>>,
    /// Keeps the most recently loaded base in memory, even while no snapshot uses it.
    latest_base: Mutex<Option<Arc<Base>>>,
}

impl SnapshotBuilder {
    pub fn new(launcher: Arc<Launcher>, snapshots: Arc<Snapshots>) -> Self {
        Self {
            launcher,
            snapshots,
            bases: Mutex::default(),
            runtime_turns: Mutex::default(),
            latest_base: Mutex::default(),
        }
    }

    /// Runs the program's init in a clone of its footing, and saves the result.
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
        let footing = self.footing(tenant, &program).await?;
        let booted = self.initialise_on(&footing, &id, &program, network).await?;
        let (mut guest, loaded, timings) = (booted.guest, booted.loaded, booted.timings);
        let (written, guest_spec) = (guest.private_bytes().await, program.guest_spec);
        guest.scrub(written)?;
        guest.park_disconnected().await?;
        // Room for a copy of the guest's pages, which the scrub may have doubled, and for the merge.
        let copy = guest.private_bytes().await + footing.merged_bytes();
        let _room = reservation.budget().reserve(copy).await?;
        let saved = guest.save_parked().await?;
        guest.end().await;

        let initialised = Initialised {
            footing,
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
    ) -> Result<Booted> {
        let guest_spec = &program.guest_spec;
        let base = self.base(guest_spec.shape, &guest_spec.roots).await?;
        (self.initialise_on(&Footing::of(base), id, program, network)).await
    }

    async fn initialise_on(
        &self,
        footing: &Footing,
        id: &str,
        program: &Program,
        network: &WorkloadNetwork,
    ) -> Result<Booted> {
        let kept = footing.clone();
        let from = blocking(move || kept.restore()).await?;
        let mut guest = self
            .clone_empty(id, from, &program.guest_spec, &network.log)
            .await?;
        guest.machine.process().keep(Box::new(footing.clone()));
        let boot = footing.base.boot;
        (self.launcher.initialise(guest, boot, id, program, network)).await
    }

    /// The base, and on it the tenant's started runtime if the program can use one.
    async fn footing(&self, tenant: &str, program: &Program) -> Result<Footing> {
        let GuestSpec { shape, roots, .. } = &program.guest_spec;
        let base = self.base(*shape, roots).await?;
        let spec = match &program.spec {
            // An operator's image may run code at its start that reads any variable.
            Spec::Function(spec) if roots.iter().all(|it| !it.is_own) => spec.anonymous(),
            _ => None,
        };
        let Some(spec) = spec else {
            return Ok(Footing::of(base));
        };
        let key = Digest::of(&serde_json::to_vec(&(base.id, &spec)).map_err(Error::host)?);
        let turn = self.runtime_turn(tenant, key);
        let _turn = turn.lock().await;
        let runtime = match self.snapshots.runtime(tenant, key) {
            Some(runtime) => runtime,
            None => {
                let guest_spec = GuestSpec {
                    reservation: program.guest_spec.reservation.clone(),
                    ..self.launcher.empty_guest(*shape, roots.clone())?
                };
                let started = self.start_runtime(tenant, key, &base, guest_spec, spec);
                started
                    .await
                    .context("cannot build the runtime's snapshot")?
            }
        };
        let runtime = Some(runtime);
        Ok(Footing { base, runtime })
    }

    fn runtime_turn(&self, tenant: &str, key: Digest) -> Arc<RuntimeTurn> {
        let mut turns = self.runtime_turns.lock();
        turns.retain(|_, turn| turn.strong_count() > 0);
        let slot = turns.entry((tenant.to_owned(), key)).or_default();
        let turn = slot.upgrade().unwrap_or_default();
        *slot = Arc::downgrade(&turn);
        turn
    }

    async fn start_runtime(
        &self,
        tenant: &str,
        key: Digest,
        base: &Arc<Base>,
        guest_spec: GuestSpec,
        spec: FunctionSpec,
    ) -> Result<Arc<RuntimeSnapshot>> {
        let (id, log) = (new_instance_id(), FunctionLog::default());
        let mut guest = self
            .clone_empty(&id, base.restore(), &guest_spec, &log)
            .await?;
        guest.start_runtime(spec).await?;
        guest.scrub(guest.private_bytes().await)?;
        let saved = guest.save().await?;
        guest.end().await;
        let (snapshots, tenant) = (self.snapshots.clone(), tenant.to_owned());
        let ground = (base.clone(), guest_spec.roots);
        blocking(move || snapshots.keep_runtime(&tenant, key, ground, saved)).await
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
        let trial = self
            .clone_empty(&id, stored.base.restore(), guest_spec, &log)
            .await?;
        trial.end().await;
        let snapshots = self.snapshots.clone();
        Ok(Some(match holder {
            Holder::ThisHost => stored.base,
            Holder::Bucket => blocking(move || snapshots.adopt_base(stored)).await?,
        }))
    }

    /// Starts a guest that has no function yet, and waits for its agent to answer.
    async fn clone_empty(
        &self,
        id: &str,
        from: Restore,
        guest_spec: &GuestSpec,
        log: &FunctionLog,
    ) -> Result<Guest> {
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
