//! Publishing, finding and deleting layers.

use std::sync::Arc;

use fcfaas_model::catalog::{Layer, LayerRecord, LayerVersion, Name, parse_layer};
use fcfaas_model::error::{NotFound, Rejected};
use fcfaas_model::{ErrorKind, Result, bail, ensure};
use fcfaas_store::{Error, Lease, Store, Table};
use serde_json::Value;

use crate::installer::Installer;
use crate::quotas::{Holder, Stake};
use crate::records::Records;

/// The limit for one function, as on Lambda.
pub const MAX_LAYERS: usize = 5;

pub fn too_many() -> Rejected {
    Rejected::because(format!("a function can have at most {MAX_LAYERS} layers"))
}

pub struct Layers {
    pub(crate) records: Records,
    pub(crate) installer: Arc<Installer>,
}

impl Layers {
    pub async fn get(&self, name: &Name) -> Result<Option<LayerRecord>> {
        self.records.get(name).await
    }

    /// One tenant's layers, in order of name.
    pub async fn list(&self, tenant: &str) -> Result<Vec<LayerRecord>> {
        let tenant = tenant.to_owned();
        self.records
            .with_store(move |store| {
                let names = store.keys(Table::Layers)?.into_iter().map(Name::from);
                let mut names: Vec<_> = names.filter(|name| name.tenant == tenant).collect();
                names.sort();
                let read = |name: &Name| {
                    let record = store.get(&name.to_string());
                    record
                        .map_err(|error| tracing::error!(layer = %name, "delete it: {error}"))
                        .ok()?
                };
                Ok(names.iter().filter_map(read).collect())
            })
            .await
    }

    /// Reads a layer, and fails unless it has version `number`.
    pub async fn with_version(&self, name: &Name, number: u32) -> Result<LayerRecord> {
        let missing = || {
            NotFound(format!(
                "Layer version {name}:{number} does not exist; publish it on this host, as AWS's \
                 layers cannot be fetched"
            ))
        };
        let layer = self.get(name).await?.ok_or_else(missing)?;
        ensure!(layer.version(number).is_ok(), missing());
        Ok(layer)
    }

    /// Resolves a layer's ARN. The lease keeps the code until the function's record refers to it.
    pub async fn attach(&self, tenant: &str, arn: &str) -> Result<(Layer, Lease)> {
        let (name, Some(number)) = parse_layer(arn)? else {
            bail!(Rejected::because(format!(
                "the layer {arn} needs a version, as in {arn}:1"
            )));
        };
        let name = Name::new(name, tenant);
        let _turn = self.installer.turns.take(&name).await;
        let _changing = self.installer.registry.lock_for_change().await;
        let record = self.with_version(&name, number).await;
        let record = record.map_err(|error| match error.kind {
            ErrorKind::NotFound => error.with_kind(ErrorKind::Rejected),
            _ => error,
        })?;
        let arn = Some(record.version_arn(number));
        let code = record.version(number)?.code.clone();
        let lease = self.records.store.lease(code.digest);
        Ok((Layer { arn, code }, lease))
    }

    /// Adds a version, which becomes the layer's last. Not to be cancelled.
    pub async fn publish(
        &self,
        name: &Name,
        region: &str,
        version: LayerVersion,
    ) -> Result<LayerRecord> {
        let quotas = &self.installer.quotas;
        quotas.count_deploy(&name.tenant)?;
        let _changing = self.installer.begin_change(name).await?;
        let mut layer = self.get(name).await?.unwrap_or_else(|| LayerRecord {
            name: name.to_owned(),
            region: region.to_owned(),
            last_number: 0,
            versions: Default::default(),
            permissions: Default::default(),
        });
        layer.last_number += 1;
        layer.versions.insert(layer.last_number, version);
        let holder = Holder::Layer(name.clone());
        let old_stake = quotas.try_set(&holder, Stake::of_layer(&layer))?;
        (self.records.put(name, layer).await).inspect_err(|_| quotas.set(&holder, old_stake))
    }

    /// Changes the statements of a version's policy. `edit` is given the version's ARN too. Not to
    /// be cancelled.
    pub async fn edit_policy<T>(
        &self,
        name: &Name,
        number: u32,
        edit: impl FnOnce(&mut Vec<Value>, &str) -> Result<T>,
    ) -> Result<T> {
        self.installer.quotas.count_deploy(&name.tenant)?;
        let _changing = self.installer.begin_change(name).await?;
        let mut layer = self.with_version(name, number).await?;
        let arn = layer.version_arn(number);
        let outcome = edit(layer.permissions.entry(number).or_default(), &arn)?;
        self.records.put(name, layer).await.map(|_| outcome)
    }

    /// Functions that have the version keep it. Not to be cancelled.
    pub async fn delete(&self, name: &Name, number: u32) -> Result<()> {
        let _changing = self.installer.begin_change(name).await?;
        let (key, installer) = (name.to_string(), self.installer.clone());
        let delete = move |store: &Store| {
            match store.get::<LayerRecord>(&key) {
                Ok(None) => {}
                Ok(Some(mut layer)) => {
                    layer.versions.remove(&number);
                    layer.permissions.remove(&number);
                    store.put(&key, &layer)?;
                }
                Err(Error::DamagedRecord { .. }) => store.remove(Table::Layers, &key)?,
                Err(error) => bail!(error),
            }
            installer.count_layer(&key);
            Ok(())
        };
        self.records.with_store(delete).await?;
        self.records.tidy();
        Ok(())
    }
}
