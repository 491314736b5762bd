//! Changes a function's record, first in the store and then in the registry.

use std::sync::Arc;

use fcfaas_engine::deployment::Deployment;
use fcfaas_model::catalog::{FunctionRecord, Name};
use fcfaas_model::error::{Conflict, NotFound};
use fcfaas_model::{ErrorKind, Result, ensure};
use fcfaas_store::{Error as StoreError, Table};
use futures_util::future::OptionFuture;

use super::Deployer;
use crate::quotas::{Holder, Stake};
use crate::registry::FunctionEntry;

/// How many times a change is tried while other hosts change the same function.
const ATTEMPTS: u32 = 5;
const LOST: &str = "its record in the S3 bucket is damaged; run `fcfaas deploy`, or delete it";

impl Deployer {
    /// Applies `edit` to a function's record, whole or not at all. Not to be cancelled.
    pub async fn change<T>(
        &self,
        name: &Name,
        edit: impl FnOnce(&mut FunctionRecord) -> Result<T>,
    ) -> Result<(Arc<FunctionEntry>, T)> {
        let mut edit = Some(edit);
        self.commit(name, None, |record| {
            let (mut record, edit) = (record?, edit.take().ok_or(StoreError::Overtaken)?);
            let store = &self.records.store;
            let is_lost = store.is_lost(Table::Functions, &name.to_string());
            ensure!(!is_lost, Conflict(LOST.to_owned()));
            let outcome = edit(&mut record)?;
            Ok((record, outcome))
        })
        .await
    }

    /// Stores and installs the record that `make` returns, and calls `make` again if another host
    /// changes the record first. The `proved` deployment serves if the record has its revision.
    pub(super) async fn commit<T>(
        &self,
        name: &Name,
        proved: Option<Deployment>,
        mut make: impl FnMut(Result<FunctionRecord, NotFound>) -> Result<(FunctionRecord, T)>,
    ) -> Result<(Arc<FunctionEntry>, T)> {
        // Before the record, so that no host finds the version without its snapshot.
        OptionFuture::from(proved.as_ref().map(Deployment::offer)).await;
        let mut attempts = 1..ATTEMPTS;
        let (changing, record, outcome) = loop {
            let changing = self.installer.begin_change(name).await?;
            let (record, outcome) = self.revise(name, &mut make)?;
            let (quotas, holder) = (&self.installer.quotas, Holder::Function(name.clone()));
            let old_stake = quotas.try_set(&holder, Stake::of_function(&record))?;
            match (self.records.put(name, record).await)
                .inspect_err(|_| quotas.set(&holder, old_stake))
            {
                Err(error) if error.kind == ErrorKind::Conflict && attempts.next().is_some() => {}
                record => break (changing, record?, outcome),
            }
        };
        let changing = changing.lock_registry().await;
        let (entry, changes) = self.installer.install_function(record, proved);
        drop(changing);
        self.lifecycle.clone().complete(changes).await;
        Ok((entry, outcome))
    }

    fn revise<T>(
        &self,
        name: &Name,
        make: impl FnOnce(Result<FunctionRecord, NotFound>) -> Result<(FunctionRecord, T)>,
    ) -> Result<(FunctionRecord, T)> {
        let old = self
            .registry
            .function(name)
            .map(|entry| entry.record.clone());
        let concurrency = |it: &FunctionRecord| it.check_concurrency(self.max_instances());
        // A lowered limit must not stand in the way of other changes.
        let was_within_limits = old.as_ref().ok().is_none_or(|old| concurrency(old).is_ok());
        let (record, outcome) = make(old)?;
        if was_within_limits {
            concurrency(&record)?;
        }
        Ok((record, outcome))
    }

    /// Deletes a function. Requests in flight still finish. Not to be cancelled.
    pub async fn delete(&self, name: &Name) -> Result<()> {
        let changing = self.installer.begin_change(name).await?;
        // Asks the store, so that a function with a damaged record can be deleted too.
        ensure!(
            self.records.has(Table::Functions, name).await?,
            NotFound::named(name)
        );
        self.records.remove(Table::Functions, name).await?;
        let changing = changing.lock_registry().await;
        let (changes, events_removed) = self.installer.remove_function(name);
        drop(changing);
        self.lifecycle.clone().complete(changes).await;
        events_removed.await
    }
}
