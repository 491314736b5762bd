//! Writes a deployment's snapshot to the store and the bucket, and reads it back.

use std::sync::Arc;

use fcfaas_memory::budget::Reservation;
use fcfaas_model::Result;
use fcfaas_model::start::Start;
use fcfaas_snapshots::{FunctionSnapshot, SnapshotRecord};
use fcfaas_store::Table;
use fcfaas_vmm::background::blocking;

use super::{Adoptions, Deployment, EARLY_RENEWAL, MAX_ADOPTIONS, Source};

impl Deployment {
    /// Writes the snapshot to the store, if this is still the recorded version.
    /// A failure costs only a rebuild.
    pub async fn persist(&self, snapshot: Arc<FunctionSnapshot>) {
        let revision = self.workload.revision().to_owned();
        self.record_snapshot(move |key| snapshot.persist(key, &revision))
            .await;
    }

    /// Uploads the snapshot for the other hosts on the bucket. A failure costs each a rebuild.
    pub fn offer(&self) -> impl Future<Output = ()> + use<> {
        self.offer_snapshot(self.snapshot())
    }

    fn offer_snapshot(
        &self,
        snapshot: Option<Arc<FunctionSnapshot>>,
    ) -> impl Future<Output = ()> + use<> {
        let snapshot = snapshot.filter(|_| self.factory.store.bucket().is_some());
        let (workload, function) = (self.workload.clone(), self.workload.name().clone());
        async move {
            if let Some(snapshot) = snapshot
                && let Err(error) =
                    blocking(move || snapshot.offer(&workload.key(), workload.revision())).await
            {
                tracing::warn!(%function, "cannot share the snapshot: {error}");
            }
        }
    }

    async fn record_snapshot(
        &self,
        put: impl FnOnce(&str) -> Result<SnapshotRecord> + Send + 'static,
    ) {
        let (store, workload) = (self.factory.store.clone(), self.workload.clone());
        let persist = move || {
            let (key, store) = (workload.key(), &*store);
            if workload.is_recorded(store)? != Some(true) {
                return Ok(None);
            }
            let record = put(&key)?;
            if workload.is_recorded(store)?.is_none() {
                // The version or workflow was deleted meanwhile.
                store.remove(Table::Snapshots, &key)?;
            }
            Ok(Some(record))
        };
        match blocking(persist).await {
            Ok(record) => self.set_stored(record),
            Err(error) => {
                let function = self.workload.name();
                tracing::warn!(%function, "cannot store the snapshot: {error}");
            }
        }
    }

    pub(super) async fn recover_source(
        &self,
        reservation: &Arc<Reservation>,
        adoptions: &mut Adoptions,
    ) -> Result<(Source, Start)> {
        let (workload, factory) = (&self.workload, &self.factory);
        if !self.is_cloned() {
            let program = factory.stage(workload, reservation).await?;
            return Ok((Source::code(program), Start::Boot));
        }
        let warn =
            |error| tracing::warn!(function = %workload.name(), "rebuilding the snapshot: {error}");
        let mut snapshot = self.read_stored().await.map_err(warn).ok().flatten();
        if snapshot.is_none() && factory.store.bucket().is_some() && *adoptions < MAX_ADOPTIONS {
            snapshot = self.fetch_offered().await.map_err(warn).ok().flatten();
            *adoptions += Adoptions::from(snapshot.is_some());
        }
        if let Some(snapshot) = snapshot {
            return Ok((Source::Snapshot(snapshot), Start::Load));
        }
        let program = factory.stage(workload, reservation).await?;
        let (snapshot, _) = factory
            .builder
            .build(&workload.name().tenant, program, &self.network, reservation)
            .await?;
        self.persist(snapshot.clone()).await;
        let is_recorded = self.stored_snapshot().is_some();
        tokio::spawn(self.offer_snapshot(is_recorded.then(|| snapshot.clone())));
        Ok((Source::Snapshot(snapshot), Start::Boot))
    }

    async fn read_stored(&self) -> Result<Option<Arc<FunctionSnapshot>>> {
        match self.stored_snapshot() {
            Some(it) if self.snapshot_staleness(it.initialised, &it.loaded) < 1.0 => {
                Ok(Some(self.factory.builder.read(&self.workload, it).await?))
            }
            _ => Ok(None),
        }
    }

    /// Takes another host's snapshot, unless that snapshot is due for renewal.
    async fn fetch_offered(&self) -> Result<Option<Arc<FunctionSnapshot>>> {
        let offered = self.factory.builder.offered(&self.workload).await?;
        let Some(record) = offered
            .filter(|it| self.snapshot_staleness(it.initialised, &it.loaded) < EARLY_RENEWAL)
        else {
            return Ok(None);
        };
        let store = self.factory.store.clone();
        self.record_snapshot(move |key| Ok(store.put(key, &record).map(|()| record)?))
            .await;
        self.read_stored().await
    }
}
