//! Where code may be fetched from. `docs/packages.md` explains each setting.

use std::path::PathBuf;

use anyhow::{Context, Result};
use fcfaas_model::catalog::{DEFAULT_TENANT, EVERY_TENANT, check_name_of};
use fcfaas_sources::{Registries, Registry, S3, Sources};
use fcfaas_vmm::host::resolve;
use serde::Deserialize;

use super::Config;

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RegistryConfig {
    /// The registry, and perhaps the folder of it to which the tenant is confined.
    url: String,
    tenant: Option<String>,
    credentials_file: Option<PathBuf>,
    ca_file: Option<PathBuf>,
}

impl RegistryConfig {
    fn open(&self) -> Result<Registry> {
        let tenant = self.tenant.as_deref().unwrap_or(DEFAULT_TENANT);
        if tenant != EVERY_TENANT {
            check_name_of("tenant", tenant)?;
        }
        let path = |file: &Option<PathBuf>| file.as_deref().map(resolve).transpose();
        let (credentials_file, ca_file) = (path(&self.credentials_file)?, path(&self.ca_file)?);
        Ok(Registry::new(&self.url, tenant, credentials_file, ca_file)?)
    }
}

impl Config {
    /// Fails if a registry's settings or files cannot be used. It sends nothing.
    pub fn sources(&self) -> Result<Sources> {
        // The message gives a number, since a malformed URL may hold a password.
        let registries = self.registries.iter().zip(1..).map(|(registry, number)| {
            let opened = registry.open();
            opened.with_context(|| format!("cannot use entry {number} of [[registries]]"))
        });
        Ok(Sources {
            s3: S3 {
                state_bucket: self.s3.as_ref().map(|it| it.bucket.clone()),
            },
            registries: Registries(registries.collect::<Result<_>>()?),
        })
    }
}
