//! Keeps the totals of usage in the store, so that they survive a restart.

use std::sync::Arc;
use std::time::Duration;

use fcfaas_engine::scheduler::Scheduler;
use fcfaas_model::{Error, Result};
use fcfaas_store::Table;

use crate::records::Records;

/// A crash loses the usage of at most this long.
const SAVING_PERIOD: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct UsageFiles {
    pub records: Records,
    pub scheduler: Arc<Scheduler>,
}

impl UsageFiles {
    /// It blocks.
    pub fn restore(&self) -> Result<()> {
        let store = &self.records.store;
        for tenant in store.keys(Table::Usage)? {
            match store.get(&tenant) {
                Ok(record) => self
                    .scheduler
                    .usage
                    .restore(tenant, record.unwrap_or_default()),
                Err(error) => tracing::error!(
                    tenant,
                    "its usage starts again at 0: {}",
                    Error::from(error)
                ),
            }
        }
        Ok(())
    }

    /// It blocks.
    pub fn save(&self) {
        for (tenant, record) in self.scheduler.usage.take_unsaved() {
            if let Err(error) = self.records.store.put(&tenant, &record) {
                tracing::warn!(tenant, "cannot store the usage: {}", Error::from(error));
                self.scheduler.usage.mark_unsaved(tenant);
            }
        }
    }

    pub async fn keep_saving(self) {
        loop {
            tokio::time::sleep(SAVING_PERIOD).await;
            let this = self.clone();
            let _ = tokio::task::spawn_blocking(move || this.save()).await;
        }
    }
}
