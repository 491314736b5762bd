//! A booted guest with no function: one for each set of root images, memory size and vCPU count.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::{Context, Result};
use fcfaas_dedup::{Image, Pages, Zeros};
use fcfaas_rootfs::Root;
use fcfaas_store::{Digest, Lease, Record, Table};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{Workshop, decode};
use crate::backend::{Blueprint, MemoryFile, Restore, Saved, Shape};
use crate::background::blocking;
use crate::bucket::is_outage;
use crate::guest::Guest;
use crate::launcher::{Booted, CODE_DRIVE_BYTES, Program, log_step, new_instance_id};
use crate::logs::FunctionLog;
use crate::phases::{self, Phase};
use crate::uplink::Outlet;
use crate::workload::Workload;

/// About what a boot uses and frees again: the initramfs twice, and the kernel's init code.
const FREED_BY_BOOT_BYTES: u64 = 32 << 20;

#[derive(Debug, Serialize, Deserialize)]
struct BaseRecord {
    /// Of all that the snapshot depends on.
    fingerprint: Digest,
    device_state: Digest,
    image: Digest,
    boot: Duration,
}

impl Record for BaseRecord {
    const TABLE: Table = Table::Bases;

    fn blobs(&self) -> Vec<Digest> {
        vec![self.device_state, self.image]
    }
}

#[derive(Debug)]
pub struct Base {
    /// Its record's key.
    pub key: String,
    /// Tells this boot from every other.
    pub id: Digest,
    pub memory: Arc<MemoryFile>,
    pub device_state: Vec<u8>,
    /// How long the boot took.
    pub boot: Duration,
}

type Slot = Arc<tokio::sync::Mutex<Weak<Base>>>;

/// The bases that are in memory: those in use, and the last one asked for.
#[derive(Debug, Default)]
pub struct Bases {
    slots: Mutex<HashMap<String, Slot>>,
    latest: Mutex<Option<Arc<Base>>>,
}

impl Workshop {
    /// The base for a workload's guests, with their root images.
    pub(super) async fn base_of(
        self: &Arc<Self>,
        workload: &Workload,
    ) -> Result<(Arc<Base>, Vec<Arc<Root>>)> {
        let (this, runtimes) = (self.clone(), workload.runtimes());
        let roots = blocking(move || this.launcher.roots(&runtimes, &log_step)).await?;
        Ok((self.base(workload.shape(), &roots).await?, roots))
    }

    /// The base for such guests: from memory, from the store, or from a boot.
    pub(super) async fn base(
        self: &Arc<Self>,
        shape: Shape,
        roots: &[Arc<Root>],
    ) -> Result<Arc<Base>> {
        let kind = self.launcher.backend.kind();
        let ids: Vec<_> = roots.iter().map(|root| root.id.as_str()).collect();
        let digest = Digest::of(ids.join(" ").as_bytes()).to_string();
        let key = format!(
            "{kind}-{}-{}-{}",
            &digest[..16],
            shape.ram_mib(),
            shape.vcpus
        );
        let slot = self
            .bases
            .slots
            .lock()
            .entry(key.clone())
            .or_default()
            .clone();
        let mut slot = slot.lock().await;
        if let Some(base) = slot.upgrade() {
            return Ok(base);
        }
        let blueprint = &Blueprint {
            code: Arc::new(self.launcher.code_drive_of(&[])?),
            roots: roots.to_vec(),
            users: 0,
            charge: None,
            shape,
        };
        let base = Arc::new(self.find_base(key, blueprint).await?);
        *slot = Arc::downgrade(&base);
        *self.bases.latest.lock() = Some(base.clone());
        Ok(base)
    }

    /// Hosts can use each other's snapshots only on the same base, so the bucket's comes first.
    async fn find_base(self: &Arc<Self>, key: String, blueprint: &Blueprint) -> Result<Base> {
        let warn = |error: &anyhow::Error| {
            tracing::warn!("the base snapshot {key} is unusable: {error:#}")
        };
        let stored = |is_offered| self.stored_base(key.clone(), blueprint, is_offered);
        let replaces = match stored(true).await.inspect_err(warn) {
            Ok(Some(offered)) => return Ok(offered),
            Ok(None) => false,
            Err(error) => !is_outage(&error),
        };
        let own = match stored(false).await.inspect_err(warn) {
            Ok(Some(own)) => own,
            _ => (self.build_base(key.clone(), blueprint).await)
                .context("cannot build the base snapshot")?,
        };
        // Every host would lose its snapshots, so it must fail again now that VMs are known to run.
        if replaces && let Ok(Some(offered)) = stored(true).await {
            return Ok(offered);
        }
        let (this, name, own_id) = (self.clone(), key.clone(), own.id);
        let offer = blocking(move || {
            let record = this
                .store
                .get::<BaseRecord>(&name)?
                .filter(|record| record.image == own_id)
                .context("it is not stored")?;
            let (variant, id) = (record.fingerprint.to_string(), record.image.to_string());
            Ok(this
                .store
                .offer((&name, &variant), &id, &record, replaces)?)
        });
        match offer.await {
            Ok(true) => {}
            // Another host may have been quicker.
            Ok(false) => return Ok(stored(true).await.ok().flatten().unwrap_or(own)),
            Err(error) => tracing::warn!("cannot share the base snapshot {key}: {error:#}"),
        }
        Ok(own)
    }

    /// The bucket's, or else this host's. No fingerprint covers all that a snapshot depends on,
    /// so it is tried as well.
    async fn stored_base(
        self: &Arc<Self>,
        key: String,
        blueprint: &Blueprint,
        is_offered: bool,
    ) -> Result<Option<Base>> {
        let (this, ram_bytes) = (self.clone(), blueprint.shape.ram_bytes());
        let stored = blocking(move || this.load_base(key, ram_bytes, is_offered)).await?;
        let Some((base, record, _leases)) = stored else {
            return Ok(None);
        };
        let trial = self
            .clone_base(
                &new_instance_id(),
                &base,
                blueprint,
                &FunctionLog::default(),
            )
            .await?;
        trial.end().await;
        if is_offered {
            let (this, key) = (self.clone(), base.key.clone());
            blocking(move || Ok(this.store.put(&key, &record)?)).await?;
        }
        Ok(Some(base))
    }

    /// The id of the base that this host has stored under `key`. It blocks.
    pub(super) fn stored_base_id(&self, key: &str) -> Option<Digest> {
        Some(self.store.get::<BaseRecord>(key).ok()??.image)
    }

    /// A guest with no function yet, whose agent has answered.
    async fn clone_base(
        &self,
        id: &str,
        base: &Base,
        blueprint: &Blueprint,
        log: &FunctionLog,
    ) -> Result<Guest> {
        let from = Restore::plain(base.memory.clone(), base.device_state.clone());
        let machine = self.launcher.backend.load(id, blueprint, from).await?;
        let mut guest = Guest::resume(machine, log.writer(id)).await?;
        guest.welcome().await?;
        phases::ended(Phase::Guest);
        Ok(guest)
    }

    /// Loads `program` in a clone of its base.
    pub async fn initialise_on_base(
        self: &Arc<Self>,
        id: &str,
        program: &Program,
        outlet: &Outlet,
    ) -> Result<(Arc<Base>, Booted)> {
        let blueprint = &program.blueprint;
        let base = self.base(blueprint.shape, &blueprint.roots).await?;
        let mut guest = self.clone_base(id, &base, blueprint, &outlet.log).await?;
        guest.machine.child().keep(base.clone());
        let booted = Booted::initialise(guest, base.boot, id, program, outlet).await?;
        Ok((base, booted))
    }

    fn base_fingerprint(&self) -> Digest {
        let backend = self.launcher.backend.fingerprint();
        Digest::of(format!("{backend} {CODE_DRIVE_BYTES}").as_bytes())
    }

    fn load_base(
        &self,
        key: String,
        ram_bytes: u64,
        is_offered: bool,
    ) -> Result<Option<(Base, BaseRecord, Vec<Lease>)>> {
        let record: Option<BaseRecord> = match is_offered {
            true => self
                .store
                .offered((&key, &self.base_fingerprint().to_string()))?,
            false => self.store.get(&key)?,
        };
        let Some(record) = record.filter(|it| it.fingerprint == self.base_fingerprint()) else {
            return Ok(None);
        };
        let leases = self.store.lease_all(&record.blobs());
        self.store.prefetch(&record.blobs())?;
        let pages = decode(
            &Image::from_bytes(&self.store.blob(record.image)?, None)?,
            &Zeros,
        )?;
        let device_state = self.store.blob(record.device_state)?;
        let base = self.stage_base(key, &record, device_state, &pages, ram_bytes)?;
        Ok(Some((base, record, leases)))
    }

    async fn build_base(self: &Arc<Self>, key: String, blueprint: &Blueprint) -> Result<Base> {
        tracing::info!(
            ram_mib = blueprint.shape.ram_mib(),
            vcpus = blueprint.shape.vcpus,
            "booting a base"
        );
        let (id, log) = (new_instance_id(), FunctionLog::default());
        let (mut guest, boot) = self.launcher.boot_empty(&id, blueprint, &log).await?;
        guest.scrub(FREED_BY_BOOT_BYTES)?;
        let saved = guest.save().await?;
        guest.end().await;
        let (this, ram_bytes) = (self.clone(), blueprint.shape.ram_bytes());
        blocking(move || this.keep_base(key, saved, ram_bytes, boot)).await
    }

    fn keep_base(&self, key: String, saved: Saved, ram_bytes: u64, boot: Duration) -> Result<Base> {
        let Saved {
            device_state,
            mut pages,
        } = saved;
        pages.retain(|_, page| page != &[0; fcfaas_dedup::PAGE_SIZE]);
        let image = Image::encode(&pages, &Zeros, None).to_bytes();
        let record = BaseRecord {
            fingerprint: self.base_fingerprint(),
            device_state: Digest::of(&device_state),
            image: Digest::of(&image),
            boot,
        };
        let keep = || {
            let _leases = [
                self.store.put_blob(&image)?,
                self.store.put_blob(&device_state)?,
            ];
            anyhow::Ok(self.store.put(&key, &record)?)
        };
        // It is a cache, so a full disk costs only another boot.
        if let Err(error) = keep() {
            tracing::warn!("cannot store the base snapshot {key}: {error:#}");
        }
        self.stage_base(key, &record, device_state, &pages, ram_bytes)
    }

    fn stage_base(
        &self,
        key: String,
        record: &BaseRecord,
        device_state: Vec<u8>,
        pages: &Pages,
        ram_bytes: u64,
    ) -> Result<Base> {
        let memory = MemoryFile::new(&self.launcher.host.scratch, ram_bytes, pages)?;
        Ok(Base {
            key,
            id: record.image,
            memory: Arc::new(memory.keeping_filled_holes()),
            device_state,
            boot: record.boot,
        })
    }
}
