//! A version on its way from the store's archives to a proved deployment.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use fcfaas_protocol::Loaded;
use fcfaas_snapshots::Lease;

use super::{Deployment, Source};
use crate::background::blocking;
use crate::budget::Charge;
use crate::function::{Function, Isolation};
use crate::launcher::{Archives, Program, Timings, Unpacked, log_step, new_instance_id};
use crate::logs::FunctionLog;
use crate::refusal::Rejected;
use crate::snapshot::{FunctionSnapshot, Workshop};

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
        charge: &Charge,
    ) -> Result<Self> {
        ensure!(
            function.settings().isolation != Isolation::None
                || !function.version.shown.contains_key("TenancyConfig"),
            Rejected::because(
                "a TenancyConfig keeps tenants apart, which `none` isolation does not"
            )
        );
        let (code, held) = (lease(workshop, &function), charge.bytes());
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
                    .context("the code is lost; deploy it again")
            };
            let archives = Archives {
                code: read(version.code.digest)?,
                layers: version.blobs().skip(1).map(read).collect::<Result<_>>()?,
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
        let unpacked = blocking(unpack).await?;
        charge.shrink_to(held);
        let (version, spec) = (&mut function.version, &unpacked.spec);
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

    pub(super) async fn stage(self, charge: &Charge) -> Result<Program> {
        // The image is as large as the files, and no guest runs yet.
        let held = charge.bytes();
        charge.grow_further_to(self.unpacked_bytes).await?;
        let Self {
            workshop, unpacked, ..
        } = self;
        let program = blocking(move || workshop.launcher.stage(unpacked, &log_step)).await;
        charge.shrink_to(held);
        program
    }

    /// Runs init. The deployment is not yet recorded.
    pub async fn prove(
        mut self,
        log: FunctionLog,
        charge: &Charge,
    ) -> Result<(Deployment, Loaded, Timings)> {
        let deployment = Deployment::new(self.workshop.clone(), self.function.clone(), log);
        let Deployment {
            workshop,
            function,
            outlet,
            ..
        } = &deployment;
        let warnings = std::mem::take(&mut self.unpacked.warnings);
        let program = self.stage(charge).await?;
        let (source, mut loaded, timings) = if workshop.launcher.backend.kind().is_vm() {
            let (snapshot, timings) =
                FunctionSnapshot::build(workshop, function, program, outlet, charge).await?;
            let loaded = snapshot.loaded.clone();
            (Source::Snapshot(snapshot), loaded, timings)
        } else {
            let trial = workshop
                .launcher
                .boot(&new_instance_id(), &program, outlet)
                .await?;
            trial.guest.end().await;
            (Source::code(program), trial.loaded, trial.timings)
        };
        loaded.warnings.splice(..0, warnings);
        *deployment.source.lock() = Some(source);
        Ok((deployment, loaded, timings))
    }
}

pub(super) fn lease(workshop: &Workshop, function: &Function) -> Vec<Lease> {
    let blobs = function.version.blobs();
    blobs.map(|digest| workshop.store.lease(digest)).collect()
}
