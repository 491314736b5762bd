//! An initialised function, as a diff on its base.
//!
//! A VMM maps one memory file. So while a function is busy, base and diff are
//! merged into one that its clones share. An idle function holds only the diff.

use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use fcfaas_dedup::{Catalog, Image, Overlay, PAGE_SIZE, Pages, Parent, delta};
use fcfaas_protocol::Loaded;
use fcfaas_snapshots::{Digest, Record, Table};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Workshop;
use super::base::Base;
use super::merged::MergedFile;
use crate::backend::{Blueprint, MemoryFile, Restore, Saved};
use crate::blocking;
use crate::function::Function;
use crate::guest::Guest;
use crate::launcher::{Timings, log_step, read_code_image};
use crate::logs::FunctionLog;

/// Kept under the function's name.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SnapshotRecord {
    /// The deploy that it was made for.
    pub revision: String,
    pub base_key: String,
    base_id: Digest,
    /// The guest has it mounted, so it must come back byte for byte.
    code_image: Digest,
    /// A delta on the base's.
    device_state: Digest,
    image: Digest,
    pub initialised: Timestamp,
    pub diff_bytes: u64,
    pub patch_bytes: u64,
    pub loaded: Loaded,
}

impl Record for SnapshotRecord {
    const TABLE: Table = Table::Snapshots;

    fn blobs(&self) -> Vec<Digest> {
        vec![self.code_image, self.device_state, self.image]
    }
}

pub struct FunctionSnapshot {
    pub blueprint: Blueprint,
    pub initialised: Timestamp,
    pub loaded: Loaded,
    pub(super) workshop: Arc<Workshop>,
    base: Arc<Base>,
    device_state: Vec<u8>,
    image: Image,
    merged: Arc<MergedFile>,
}

/// The function's memory, in whichever form is at hand.
pub(super) enum Memory {
    Merged(Arc<MemoryFile>),
    Layered {
        base: Arc<MemoryFile>,
        diff: Arc<Pages>,
    },
}

impl Memory {
    pub(super) fn as_parent<T>(&self, read: impl FnOnce(&dyn Parent) -> T) -> T {
        match self {
            Self::Merged(file) => read(&**file),
            Self::Layered { base, diff } => read(&Overlay {
                pages: diff,
                below: &**base,
            }),
        }
    }
}

impl FunctionSnapshot {
    /// Runs the function's init in a clone of the base, and saves the result.
    pub async fn build(
        workshop: &Arc<Workshop>,
        function: &Function,
        blueprint: Blueprint,
        log: &FunctionLog,
    ) -> Result<(Arc<Self>, Timings)> {
        let base = workshop.base(&blueprint).await?;
        let mut guest = workshop.clone_base(&base, &blueprint, log).await?;
        let start = Instant::now();
        let loaded = guest.load(function.spec()).await?;
        let timings = Timings {
            boot: base.boot,
            init: start.elapsed(),
        };
        let Saved {
            device_state,
            pages,
        } = guest.save().await?;
        guest.end().await;

        let workshop = workshop.clone();
        let snapshot = blocking(move || {
            let snapshot = Arc::new(Self {
                device_state: delta::encode(&device_state, &base.device_state),
                image: Image::encode(&pages, &*base.memory, Some(&workshop.function_pages)),
                merged: MergedFile::absent(workshop.idle),
                initialised: Timestamp::now(),
                blueprint,
                loaded,
                workshop,
                base,
            });
            if snapshot.merged.claim() {
                snapshot.merge(&pages)?;
            }
            Ok(snapshot)
        });
        Ok((snapshot.await?, timings))
    }

    /// Reads a stored snapshot; fails if it is damaged or unfit for this host.
    pub async fn load(
        workshop: &Arc<Workshop>,
        function: &Function,
        record: SnapshotRecord,
    ) -> Result<Arc<Self>> {
        let (this, function) = (workshop.clone(), function.clone());
        let blueprint = blocking(move || {
            let code = this
                .launcher
                .code_drive_of(&this.store.blob(record.code_image)?)?;
            this.launcher.blueprint(&function, code, &log_step)
        });
        let blueprint = blueprint.await?;
        let base = workshop.base(&blueprint).await?;
        ensure!(base.id == record.base_id, "its base has changed");
        let workshop = workshop.clone();
        blocking(move || {
            let image = workshop.store.blob(record.image)?;
            Ok(Arc::new(Self {
                image: Image::from_bytes(&image, Some(&workshop.function_pages))?,
                device_state: workshop.store.blob(record.device_state)?,
                merged: MergedFile::absent(workshop.idle),
                loaded: record.loaded,
                initialised: record.initialised,
                blueprint,
                workshop,
                base,
            }))
        })
        .await
    }

    /// Writes this snapshot to the store. It blocks.
    pub fn persist(&self, name: &str, revision: &str) -> Result<()> {
        let store = &self.workshop.store;
        let code_image = store.put_blob(&read_code_image(&self.blueprint.code)?)?;
        let device_state = store.put_blob(&self.device_state)?;
        let patches = self.image.to_bytes();
        let image = store.put_blob(&patches)?;
        let record = SnapshotRecord {
            revision: revision.to_owned(),
            base_key: self.base.key.clone(),
            base_id: self.base.id,
            code_image: code_image.digest(),
            device_state: device_state.digest(),
            image: image.digest(),
            initialised: self.initialised,
            diff_bytes: self.diff_bytes(),
            patch_bytes: (patches.len() + self.device_state.len()) as u64,
            loaded: self.loaded.clone(),
        };
        Ok(store.put(name, &record)?)
    }

    /// The size of the diff on the base.
    pub fn diff_bytes(&self) -> u64 {
        (self.image.page_count() * PAGE_SIZE) as u64
    }

    /// What is held for this snapshot now: its patches, and the merged file if any.
    pub fn stored_bytes(&self) -> u64 {
        (self.image.stored_bytes() + self.device_state.len()) as u64 + self.merged.allocated_bytes()
    }

    /// The room that its code image takes up.
    pub fn code_bytes(&self) -> u64 {
        self.blueprint
            .code
            .metadata()
            .map_or(0, |image| image.blocks() * 512)
    }

    /// Lets go of the merged file. It is freed when no VM maps it.
    pub fn deduplicate(&self) {
        self.merged.release();
    }

    /// Starts a new instance. Returns whether the function had to be woken for it.
    pub async fn start(self: &Arc<Self>, id: &str, log: &FunctionLog) -> Result<(Guest, bool)> {
        let this = self.clone();
        let decode = move || Ok((this.memory()?, this.device_state()?));
        let (memory, device_state) = blocking(decode).await?;
        let woken = matches!(memory, Memory::Layered { .. });
        Ok((
            self.restore(id, log, memory, None, device_state).await?,
            woken,
        ))
    }

    /// Lets an instance's pages be found in the diff at other addresses, where the
    /// guest's own copy-on-write puts them. It is larger than an idle instance, so
    /// it is made for the occasion. It blocks.
    pub(super) fn catalog(&self, memory: &Memory) -> Result<Catalog> {
        Ok(match memory {
            Memory::Layered { diff, .. } => Catalog::new(diff.iter()),
            Memory::Merged(_) => Catalog::new(self.image.decode(&*self.base.memory)?.iter()),
        })
    }

    /// It blocks if the function is deduplicated.
    pub(super) fn memory(&self) -> Result<Memory> {
        if let Some(file) = self.merged.get() {
            return Ok(Memory::Merged(file));
        }
        let base = self.base.memory.clone();
        let diff = self
            .image
            .decode(&*base)
            .context("the function's snapshot is damaged")?;
        Ok(Memory::Layered {
            base,
            diff: Arc::new(diff),
        })
    }

    pub(super) fn device_state(&self) -> Result<Vec<u8>> {
        Ok(delta::decode(&self.device_state, &self.base.device_state)?)
    }

    /// Runs a guest whose RAM is `memory` with `changed` on top.
    pub(super) async fn restore(
        self: &Arc<Self>,
        id: &str,
        log: &FunctionLog,
        memory: Memory,
        changed: Option<Pages>,
        device_state: Vec<u8>,
    ) -> Result<Guest> {
        let (memory, diff) = match memory {
            Memory::Merged(file) => (file, None),
            Memory::Layered { base, diff } => (base, Some(diff)),
        };
        let layers = diff.iter().cloned().chain(changed.map(Arc::new)).collect();
        let from = Restore {
            memory,
            layers,
            device_state,
        };
        let started = self
            .workshop
            .launcher
            .backend
            .restore(id, &self.blueprint, from)
            .await?;
        if let Some(diff) = diff.filter(|_| self.merged.claim()) {
            let this = self.clone();
            tokio::task::spawn_blocking(move || {
                this.merge(&diff)
                    .map_err(|error| tracing::warn!("{error:#}"))
            });
        }
        Guest::greet(started, log.writer(id))
    }

    fn merge(&self, diff: &Pages) -> Result<()> {
        self.merged.fill(
            self.base
                .memory
                .merged(&self.workshop.launcher.host.scratch, diff),
        )
    }
}
