//! Stock Firecracker, always under its jailer.

mod api;
mod binaries;
mod jail;
mod vm;

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use fcfaas_network::{Link, TAP_NAME};
use fcfaas_rootfs::{FirecrackerBinaries, Root};
use parking_lot::Mutex;

use super::memory_file::MEMORY_FILE_NAME;
use super::trimmer::MappedFile;
use super::{
    Backend, BackendKind, Blueprint, BootFiles, CODE_DRIVE, Child, Machine, Restore, Saved,
    Started, root_drive,
};
use crate::background::blocking;
use crate::host::{Host, Staged};
use crate::phases::{self, Phase};
pub use binaries::{check_version, find_binaries};
use jail::{Cell, Jail, Jailer};
use vm::Vm;

pub struct Firecracker(Arc<Shared>);

struct Shared {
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
            version,
            host,
            boot,
        })))
    }

    /// Starts an unconfigured VMM in a jail that has the drives and what `furnish` adds.
    async fn launch(
        &self,
        id: &str,
        blueprint: &Blueprint,
        furnish: impl FnOnce(&Shared, &mut Cell) -> Result<()> + Send + 'static,
    ) -> Result<Vm> {
        let (shared, id, blueprint) = (self.0.clone(), id.to_owned(), blueprint.clone());
        let ram_bytes = blueprint.shape.ram_bytes();
        let launch = move || -> Result<(Child, Jail, Link)> {
            let (mut cell, link) = shared.jailer.prepare(&id)?;
            let jail = cell.jail();
            for (index, root) in blueprint.roots.iter().enumerate() {
                jail.link(&shared.staged_root(root)?, &root_drive(index))?;
            }
            jail.link(&blueprint.code, CODE_DRIVE)?;
            furnish(&shared, &mut cell)?;
            let mut child = shared.jailer.start(cell, blueprint.shape)?;
            child.keep(blueprint.code);
            Ok((child, jail, link))
        };
        let (child, jail, link) = blocking(launch).await.context("cannot prepare a jail")?;
        phases::ended(Phase::Prepare);
        let vm = Vm::attach(child, jail, link, ram_bytes).await?;
        phases::ended(Phase::Vmm);
        Ok(vm)
    }

    async fn power_on(&self, id: &str, blueprint: &Blueprint) -> Result<Vm> {
        let furnish = |shared: &Shared, cell: &mut Cell| {
            let jail = cell.jail();
            jail.copy(&shared.boot.kernel.vmlinux, vm::KERNEL)?;
            jail.link(&shared.boot.initramfs, vm::INITRAMFS)
        };
        let vm = self.launch(id, blueprint, furnish).await?;
        vm.power_on(blueprint, &self.0.boot.kernel_args).await?;
        Ok(vm)
    }
}

impl Shared {
    fn staged_root(&self, root: &Root) -> Result<Arc<Staged>> {
        let mut roots = self.roots.lock();
        if let Some(staged) = roots.get(&root.id) {
            return Ok(staged.clone());
        }
        let staged = Arc::new(self.host.scratch.stage("root.img"));
        std::fs::copy(&root.image, &*staged)?;
        roots.insert(root.id.clone(), staged.clone());
        Ok(staged)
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

    fn prepare(&self, root: &Root) -> Result<()> {
        self.0.staged_root(root).map(drop)
    }

    async fn boot(&self, id: &str, blueprint: &Blueprint) -> Result<Started> {
        let vm = self.power_on(id, blueprint).await?;
        Ok(Started {
            channel: vm.connect().await?,
            machine: Box::new(vm),
        })
    }

    async fn save_unbooted(&self, id: &str, blueprint: &Blueprint) -> Result<Saved> {
        self.power_on(id, blueprint).await?.save().await
    }

    async fn load(
        &self,
        id: &str,
        blueprint: &Blueprint,
        from: Restore,
    ) -> Result<Box<dyn Machine>> {
        let (memory, device_state) = (from.memory, from.device_state);
        let furnish = move |_: &Shared, cell: &mut Cell| {
            let jail = cell.jail();
            jail.link(memory.path(), MEMORY_FILE_NAME)?;
            cell.memory = Some(MappedFile::new(&memory));
            jail.write(&device_state, vm::LOADED_STATE)
        };
        let vm = self.launch(id, blueprint, furnish).await?;
        Ok(Box::new(vm.load(from.layers).await?))
    }
}
