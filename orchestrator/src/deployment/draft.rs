//! A version on its way from the store's archives to a proved deployment.

use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};
use fcfaas_package::Earlier;
use fcfaas_protocol::Loaded;
use fcfaas_store::Lease;

use super::Deployment;
use crate::background::blocking;
use crate::function::{Function, Isolation};
use crate::launcher::{Archives, Program, Timings, Unpacked, log_step};
use crate::logs::FunctionLog;
use crate::refusal::Rejected;
use crate::snapshot::Workshop;
use crate::workload::Workload;
use fcfaas_memory::budget::Charge;

/// A version whose package has been opened, and whose init has not run.
pub struct Draft {
    /// With its runtime and handler filled in.
    pub function: Function,
    unpacked: Unpacked,
    unpacked_bytes: u64,
    workshop: Arc<Workshop>,
    _code: Vec<Lease>,
}

impl Draft {
    /// `charge`, which no guest may be using, grows for as long as this takes.
    pub async fn open(
        workshop: &Arc<Workshop>,
        mut function: Function,
        earlier: Option<Earlier>,
        charge: &Charge,
    ) -> Result<Self> {
        ensure!(
            function.settings().isolation != Isolation::None
                || !function.version.shown.contains_key("TenancyConfig"),
            Rejected::because(
                "a TenancyConfig keeps tenants apart, which `none` isolation does not"
            )
        );
        let (code, held) = (function.lease(&workshop.store), charge.bytes());
        let version = &function.version;
        let layers = version.layers.iter().map(|layer| layer.code.bytes);
        let archived = version.code.bytes + layers.sum::<u64>();
        charge.grow_further_to(archived).await?;
        let (reader, version) = (workshop.clone(), version.clone());
        let (archives, unpacked_bytes) = blocking(move || {
            let read = |digest| {
                reader
                    .store
                    .blob(digest)
                    .map_err(|error| match error.is_outage() {
                        true => anyhow!(error),
                        false => anyhow!(error).context("the code is lost; deploy it again"),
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

        charge.grow_further_to(archived + unpacked_bytes).await?;
        let (opener, it) = (workshop.clone(), function.clone());
        let unpack = move || {
            opener
                .launcher
                .unpack(&it.name.short, it.id, it.settings(), &archives)
        };
        let mut unpacked = blocking(unpack).await?;
        charge.shrink_to(held);
        let (version, spec) = (&mut function.version, &mut unpacked.spec);
        (spec.snap_start, spec.logging) =
            (version.has_snap_start(), version.logging().for_runtime());
        version.settings.runtime = Some(spec.runtime).filter(|_| !version.code.is_image);
        // An image names its own, and the next image may name another.
        if !version.code.is_image {
            version.settings.handler = Some(spec.handler.clone());
        }
        Ok(Self {
            workshop: workshop.clone(),
            _code: code,
            function,
            unpacked,
            unpacked_bytes,
        })
    }

    /// What [`Self::prove`] needs.
    pub fn running_bytes(&self) -> u64 {
        self.workshop
            .launcher
            .backend
            .running_bytes(self.function.shape())
    }

    async fn stage(self, charge: &Charge) -> Result<Program> {
        let Self {
            workshop, unpacked, ..
        } = self;
        let stage = move || workshop.launcher.stage(unpacked, &log_step);
        with_room_for_image(self.unpacked_bytes, charge, stage).await
    }

    /// Runs init. The deployment is not yet recorded.
    pub async fn prove(
        mut self,
        log: FunctionLog,
        charge: &Charge,
    ) -> Result<(Deployment, Loaded, Timings)> {
        let deployment = Deployment::new(self.workshop.clone(), self.function.clone().into(), log);
        let warnings = std::mem::take(&mut self.unpacked.warnings);
        let program = self.stage(charge).await?;
        let (mut loaded, timings) = deployment.prove_staged(program, charge).await?;
        loaded.warnings.splice(..0, warnings);
        Ok((deployment, loaded, timings))
    }
}

/// Opens a workload's packages, and readies them for its guest.
pub(super) async fn stage(
    workshop: &Arc<Workshop>,
    workload: &Workload,
    charge: &Charge,
) -> Result<Program> {
    let open = |function: &Function| Draft::open(workshop, function.clone(), None, charge);
    let workflow = match workload {
        Workload::Function(function) => return open(function).await?.stage(charge).await,
        Workload::Workflow(workflow) => workflow.clone(),
    };
    let (mut packages, mut bytes) = (Vec::new(), 0);
    for member in &workflow.members {
        let draft = open(&member.function).await?;
        bytes += draft.unpacked_bytes;
        packages.push(draft.unpacked);
    }
    let workshop = workshop.clone();
    let stage = move || {
        workshop
            .launcher
            .stage_workflow(&workflow, packages, &log_step)
    };
    with_room_for_image(bytes, charge, stage).await
}

/// The image is as large as the files, and no guest runs yet.
async fn with_room_for_image(
    bytes: u64,
    charge: &Charge,
    stage: impl FnOnce() -> Result<Program> + Send + 'static,
) -> Result<Program> {
    let held = charge.bytes();
    charge.grow_further_to(bytes).await?;
    let program = blocking(stage).await;
    charge.shrink_to(held);
    program
}
