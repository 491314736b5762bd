//! Stock Firecracker, always under its jailer.

mod api;
mod binaries;
mod jail;
mod spares;
mod vm;
mod vmm;

use std::collections::HashMap;
use std::fs::File;
use std::sync::Arc;
use std::time::Instant;

use async_trait::async_trait;
pub use binaries::{FirecrackerConfig, check_version, find_binaries};
use fcfaas_model::{Context, Result, ensure};
use fcfaas_network::TAP_NAME;
use fcfaas_rootfs::{FirecrackerBinaries, Root};
use jail::Jailer;
use parking_lot::Mutex;
use spares::Spares;
use vm::Vm;
use vmm::Vmm;

use super::{
    Backend, BackendKind, BootFiles, CODE_DRIVE, GuestProcess, GuestSpec, Machine, Restore, Saved,
    Started, root_drive,
};
use crate::background::blocking;
use crate::host::{Host, Staged};
use crate::phases::{self, Phase};

pub struct Firecracker(Arc<Shared>);

/// Fields are dropped in order: `spares` must end before `jailer` removes their parent cgroup.
struct Shared {
    spares: Arc<Spares>,
    host: Arc<Host>,
    jailer: Jailer,
    boot: BootFiles,
    version: String,
    fingerprint: String,
    /// Root images by id, copied to where jails can link to them.
    roots: Mutex<HashMap<String, Arc<Staged>>>,
}

impl Firecracker {
    pub(super) fn new(
        host: Arc<Host>,
        binaries: FirecrackerBinaries,
        boot: BootFiles,
        spare_vmms: usize,
    ) -> Result<Self> {
        ensure!(
            host.scratch.is_in_memory(),
            "cannot mount a tmpfs for the jails; run fcfaas as root, with CAP_SYS_ADMIN"
        );
        let version = check_version(&binaries)?;
        Ok(Self(Arc::new(Shared {
            fingerprint: format!("{version} {TAP_NAME} {}", boot.fingerprint),
            jailer: Jailer::new(host.clone(), &binaries)?,
            roots: Mutex::default(),
            spares: Spares::new(spare_vmms),
            version,
            host,
            boot,
        })))
    }

    /// Returns an unconfigured VMM, with the guest's drives linked into its jail.
    async fn launch(&self, id: &str, guest_spec: &GuestSpec) -> Result<Vmm> {
        let mut vmm = match self.0.spares.take() {
            Some(spare) => spare,
            None => self.0.clone().start_vmm().await?,
        };
        vmm.child.rename(id);
        vmm.child.keep(Box::new(guest_spec.resources()));
        // Done on this thread: the tmpfs and cgroup calls below are faster than waking another.
        let cgroup = vmm.cgroup.upgrade().context("the VMM has ended")?;
        self.0.jailer.make_room(&cgroup, guest_spec)?;
        for (index, root) in guest_spec.roots.iter().enumerate() {
            vmm.jail
                .link(&self.0.staged_root(root)?, &root_drive(index))?;
        }
        vmm.jail.link(&guest_spec.code, CODE_DRIVE)?;
        Ok(vmm)
    }

    async fn power_on(&self, id: &str, guest_spec: &GuestSpec) -> Result<Vm> {
        let mut vmm = self.launch(id, guest_spec).await?;
        self.0.jailer.share_processors(&mut vmm.child, guest_spec);
        let (shared, jail) = (self.0.clone(), vmm.jail.clone());
        let furnish = move || {
            jail.copy(&shared.boot.kernel.vmlinux, vmm::KERNEL)?;
            jail.link(&shared.boot.initramfs, vmm::INITRAMFS)
        };
        blocking(furnish).await?;
        phases::ended(Phase::Prepare);
        vmm.power_on(guest_spec, &self.0.boot.kernel_args).await
    }
}

impl Shared {
    async fn start_vmm(self: Arc<Self>) -> Result<Vmm> {
        let jailed = blocking(move || self.jailer.start()).await;
        phases::ended(Phase::Prepare);
        let vmm = Vmm::attach(jailed.context("cannot prepare a jail")?).await?;
        phases::ended(Phase::Vmm);
        Ok(vmm)
    }

    fn staged_root(&self, root: &Root) -> Result<Arc<Staged>> {
        let staged = self.roots.lock().get(&root.id).cloned();
        staged.context("a root image was not prepared")
    }
}

#[async_trait]
impl Backend for Firecracker {
    fn kind(&self) -> BackendKind {
        BackendKind::Firecracker
    }

    fn vmm(&self) -> Option<&str> {
        Some(&self.0.version)
    }

    fn fingerprint(&self) -> &str {
        &self.0.fingerprint
    }

    fn uses_kvm(&self) -> bool {
        true
    }

    fn is_refilling(&self) -> bool {
        self.0.spares.is_refilling()
    }

    fn slow_guests_above(&self, bytes: u64) {
        self.0.jailer.cgroups.slow_above(bytes);
    }

    fn prepare(&self, root: &Root) -> Result<()> {
        if self.0.staged_root(root).is_err() {
            let staged = Arc::new(self.0.host.scratch.stage("root.img"));
            std::fs::copy(&root.image, &*staged)?;
            self.0.roots.lock().entry(root.id.clone()).or_insert(staged);
        }
        Ok(())
    }

    fn open_root(&self, root: &Root) -> Result<File> {
        Ok(File::open(&*self.0.staged_root(root)?)?)
    }

    async fn boot(&self, id: &str, guest_spec: &GuestSpec) -> Result<Started> {
        let vm = self.power_on(id, guest_spec).await?;
        Ok(Started {
            channel: vm.connect().await?,
            machine: Box::new(vm),
        })
    }

    async fn save_unbooted(&self, id: &str, guest_spec: &GuestSpec) -> Result<Saved> {
        self.power_on(id, guest_spec).await?.save().await
    }

    async fn load(
        &self,
        id: &str,
        guest_spec: &GuestSpec,
        from: Restore,
    ) -> Result<Box<dyn Machine>> {
        let (vmm, began) = (self.launch(id, guest_spec).await?, Instant::now());
        let (vm, shared) = (vmm.load(guest_spec.shape, from).await, self.0.clone());
        (self.0.spares).refill(began.elapsed(), move || shared.clone().start_vmm());
        let mut vm = vm?;
        (self.0.jailer).share_processors(vm.child(), guest_spec);
        Ok(Box::new(vm))
    }
}
