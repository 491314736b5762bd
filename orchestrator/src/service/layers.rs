//! Publishing, finding and deleting layers.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use fcfaas_store::{Error, Lease, Table};

use super::Service;
use crate::background::blocking;
use crate::catalog::{Layer, LayerRecord, LayerVersion, Name, parse_layer};
use crate::refusal::{NotFound, Rejected};

/// Of one function, as on Lambda.
pub const MAX_LAYERS: usize = 5;

impl Service {
    pub fn too_many_layers() -> Rejected {
        Rejected::because(format!("a function can have at most {MAX_LAYERS} layers"))
    }

    pub async fn layer(&self, name: &Name) -> Result<Option<LayerRecord>> {
        let (workshop, name) = (self.workshop.clone(), name.to_string());
        blocking(move || Ok(workshop.store.get(&name)?)).await
    }

    /// One tenant's, in order of name.
    pub async fn layers(&self, tenant: &str) -> Result<Vec<LayerRecord>> {
        let (workshop, tenant) = (self.workshop.clone(), tenant.to_owned());
        blocking(move || {
            let names = workshop
                .store
                .keys(Table::Layers)?
                .into_iter()
                .map(Name::from);
            let mut names: Vec<_> = names.filter(|name| name.tenant == tenant).collect();
            names.sort();
            let read = |name: &Name| {
                let record = workshop.store.get(&name.to_string());
                record
                    .map_err(|error| tracing::error!(layer = %name, "delete it: {error}"))
                    .ok()?
            };
            Ok(names.iter().filter_map(read).collect())
        })
        .await
    }

    /// The layer that has this version.
    pub async fn layer_with(&self, name: &Name, number: u32) -> Result<LayerRecord> {
        let missing = || {
            NotFound(format!(
                "Layer version {name}:{number} does not exist; publish it on this host, as AWS's \
                 layers cannot be fetched"
            ))
        };
        let layer = self.layer(name).await?.ok_or_else(missing)?;
        ensure!(layer.version(number).is_ok(), missing());
        Ok(layer)
    }

    /// A layer for a function, with a lease that keeps its code until the function has it.
    pub async fn attach_layer(&self, tenant: &str, arn: &str) -> Result<(Layer, Lease)> {
        let (name, Some(number)) = parse_layer(arn)? else {
            bail!(Rejected::because(format!(
                "the layer {arn} needs a version, as in {arn}:1"
            )));
        };
        let _changing = self.changing.lock().await;
        let record = self.layer_with(&Name::new(name, tenant), number).await;
        let record = record.map_err(|error| match error.downcast::<NotFound>() {
            Ok(missing) => Rejected::because(missing).into(),
            Err(error) => error,
        })?;
        let (arn, code) = (
            record.version_arn(number),
            record.version(number)?.code.clone(),
        );
        let lease = self.workshop.store.lease(code.digest);
        Ok((
            Layer {
                arn: Some(arn),
                code,
            },
            lease,
        ))
    }

    /// Adds a version, which becomes the layer's last. Not to be cancelled.
    pub async fn publish_layer(
        self: &Arc<Self>,
        name: &Name,
        region: &str,
        version: LayerVersion,
    ) -> Result<LayerRecord> {
        let _changing = self.begin_change().await?;
        let mut layer = self.layer(name).await?.unwrap_or_else(|| LayerRecord {
            name: name.to_owned(),
            region: region.to_owned(),
            last_number: 0,
            versions: Default::default(),
        });
        layer.last_number += 1;
        layer.versions.insert(layer.last_number, version);
        self.put_layer(layer).await
    }

    /// Functions that have the version keep it. Not to be cancelled.
    pub async fn delete_layer(self: &Arc<Self>, name: &Name, number: u32) -> Result<()> {
        let _changing = self.begin_change().await?;
        match self.layer(name).await {
            Ok(None) => {}
            Ok(Some(mut layer)) => {
                layer.versions.remove(&number);
                self.put_layer(layer).await?;
            }
            Err(error) if matches!(error.downcast_ref(), Some(Error::DamagedRecord { .. })) => {
                let (workshop, name) = (self.workshop.clone(), name.to_string());
                blocking(move || Ok(workshop.store.remove(Table::Layers, &name)?)).await?;
            }
            Err(error) => return Err(error),
        }
        self.tidy();
        Ok(())
    }

    async fn put_layer(&self, layer: LayerRecord) -> Result<LayerRecord> {
        let workshop = self.workshop.clone();
        blocking(move || {
            Ok(workshop
                .store
                .put(&layer.name.to_string(), &layer)
                .map(|()| layer)?)
        })
        .await
    }
}
