//! Unpacks a version's archives, and runs its first init.

use std::sync::Arc;

use fcfaas_memory::budget::Reservation;
use fcfaas_model::catalog::{FunctionVersion, Isolation};
use fcfaas_model::{Error, Result, require};
use fcfaas_package::Earlier;
use fcfaas_protocol::Loaded;
use fcfaas_store::Lease;
use fcfaas_vmm::background::blocking;

use super::{Deployment, DeploymentFactory};
use crate::launcher::{Archives, Timings, Unpacked, log_step};
use crate::logs::FunctionLog;
use crate::program::Program;
use crate::workload::Workload;

/// A version whose package has been opened, and whose init has not run.
pub struct OpenPackage {
    /// The version, with its runtime and handler filled in.
    pub function: FunctionVersion,
    unpacked: Unpacked,
    unpacked_bytes: u64,
    factory: DeploymentFactory,
    _code: Vec<Lease>,
}

impl OpenPackage {
    /// `reservation` grows while the package is unpacked, and must not be in use by a guest.
    pub async fn open(
        factory: &DeploymentFactory,
        mut function: FunctionVersion,
        earlier: Option<Earlier>,
        reservation: &Reservation,
    ) -> Result<Self> {
        require!(
            function.settings().isolation != Isolation::None
                || !function.version.shown.contains_key("TenancyConfig"),
            "a TenancyConfig keeps tenants apart, which `none` isolation does not"
        );
        let code = factory
            .store
            .lease_all(&Vec::from_iter(function.version.blobs()));
        let held = reservation.bytes();
        let version = &function.version;
        let layers = version.layers.iter().map(|layer| layer.code.bytes);
        let archived = version.code.bytes + layers.sum::<u64>();
        reservation.grow_to(archived).await?;
        let (store, version) = (factory.store.clone(), version.clone());
        let (archives, unpacked_bytes) = blocking(move || {
            let read = |digest| {
                store.blob(digest).map_err(|error| match error.is_outage() {
                    true => Error::from(error),
                    false => Error::from(error).context("the code is lost; deploy it again"),
                })
            };
            let archives = Archives {
                code: read(version.code.digest)?,
                layers: version.blobs().skip(1).map(read).collect::<Result<_>>()?,
                earlier,
            };
            let bytes = archives.with(&version.settings, |package| package.unpacked_bytes())?;
            Ok((archives, bytes))
        })
        .await?;

        reservation.grow_to(archived + unpacked_bytes).await?;
        let (launcher, it) = (factory.launcher.clone(), function.clone());
        let unpack = move || launcher.unpack(&it.name.short, it.id, it.settings(), &archives);
        let mut unpacked = blocking(unpack).await?;
        reservation.shrink_to(held);
        let (version, spec) = (&mut function.version, &mut unpacked.spec);
        (spec.snap_start, spec.logging) =
            (version.has_snap_start(), version.logging().for_runtime());
        version.settings.runtime = Some(spec.runtime).filter(|_| !version.code.is_image);
        // An image names its own handler, and the next image may name another.
        if !version.code.is_image {
            version.settings.handler = Some(spec.handler.clone());
        }
        Ok(Self {
            factory: factory.clone(),
            _code: code,
            function,
            unpacked,
            unpacked_bytes,
        })
    }

    /// Waits until the budget has room for [`Self::prove`].
    pub async fn admit(&self) -> Result<Arc<Reservation>> {
        let footprint = self.factory.footprints.of(&self.function.clone().into());
        Ok(footprint.admit(footprint.empty_bytes).await?)
    }

    async fn stage(self, reservation: &Reservation) -> Result<Program> {
        let stage = move || self.factory.launcher.stage(self.unpacked, &log_step);
        with_room_for_image(self.unpacked_bytes, reservation, stage).await
    }

    /// Runs init. The deployment is not yet recorded.
    pub async fn prove(
        mut self,
        log: FunctionLog,
        reservation: &Arc<Reservation>,
    ) -> Result<(Deployment, Loaded, Timings)> {
        let deployment = self.factory.create(self.function.clone().into(), log);
        let warnings = std::mem::take(&mut self.unpacked.warnings);
        let program = self.stage(reservation).await?;
        let (mut loaded, timings) = deployment.prove_staged(program, reservation).await?;
        loaded.warnings.splice(..0, warnings);
        Ok((deployment, loaded, timings))
    }
}

impl DeploymentFactory {
    /// Opens a workload's packages, and readies them for its guest.
    pub(super) async fn stage(
        &self,
        workload: &Workload,
        reservation: &Reservation,
    ) -> Result<Program> {
        let open = |function: &FunctionVersion| {
            OpenPackage::open(self, function.clone(), None, reservation)
        };
        let workflow = match workload {
            Workload::Function(function) => return open(function).await?.stage(reservation).await,
            Workload::Workflow(workflow) => workflow.clone(),
        };
        let (mut packages, mut bytes) = (Vec::new(), 0);
        for member in &workflow.members {
            let package = open(&member.function).await?;
            bytes += package.unpacked_bytes;
            packages.push(package.unpacked);
        }
        let launcher = self.launcher.clone();
        let stage = move || launcher.stage_workflow(&workflow, packages, &log_step);
        with_room_for_image(bytes, reservation, stage).await
    }
}

/// Runs `stage` with `bytes` reserved for the code image. No guest uses `reservation` yet.
async fn with_room_for_image(
    bytes: u64,
    reservation: &Reservation,
    stage: impl FnOnce() -> Result<Program> + Send + 'static,
) -> Result<Program> {
    let held = reservation.bytes();
    reservation.grow_to(bytes).await?;
    let program = blocking(stage).await;
    reservation.shrink_to(held);
    program.map(|it| Program {
        code_bytes: bytes,
        ..it
    })
}
