//! Creating, finding and deleting activities.

use std::sync::Arc;

use fcfaas_model::catalog::{ActivityRecord, Name};
use fcfaas_model::{Error, ErrorKind, Result, ensure};
use fcfaas_store::Table;

use crate::installer::Installer;
use crate::records::Records;

/// The limit for one tenant.
const MAX_ACTIVITIES: usize = 10_000;

pub struct Activities {
    pub(crate) records: Records,
    pub(crate) installer: Arc<Installer>,
}

impl Activities {
    pub async fn get(&self, name: &Name) -> Result<Option<ActivityRecord>> {
        self.records.get(name).await
    }

    /// One tenant's activities, sorted.
    pub async fn names(&self, tenant: &str) -> Result<Vec<Name>> {
        let keys = self
            .records
            .with_store(|it| Ok(it.keys(Table::Activities)?));
        let names = keys.await?.into_iter().map(Name::from);
        let mut names = Vec::from_iter(names.filter(|it| it.tenant == tenant));
        names.sort();
        Ok(names)
    }

    /// Stores the record that `make` returns. Not to be cancelled.
    pub async fn change<E: From<Error>>(
        &self,
        name: &Name,
        make: impl FnOnce(Option<ActivityRecord>) -> Result<ActivityRecord, E>,
    ) -> Result<ActivityRecord, E> {
        let _changing = self.installer.begin_change(name).await?;
        let old = self.get(name).await?;
        let limit = format!("a tenant can have at most {MAX_ACTIVITIES} activities");
        ensure!(
            old.is_some() || self.names(&name.tenant).await?.len() < MAX_ACTIVITIES,
            Error::new(ErrorKind::StorageFull, limit)
        );
        let record = make(old)?;
        let counted = self.installer.quotas.count_deploy(&name.tenant);
        counted.map_err(Error::from)?;
        Ok(self.records.put(name, record).await?)
    }

    /// Tasks that wait for its workers go on waiting. Not to be cancelled.
    pub async fn delete(&self, name: &Name) -> Result<()> {
        let _changing = self.installer.begin_change(name).await?;
        match self.records.has(Table::Activities, name).await? {
            true => self.records.remove(Table::Activities, name).await,
            false => Ok(()),
        }
    }
}
