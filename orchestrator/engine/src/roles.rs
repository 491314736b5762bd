//! The AWS credentials that the operator gives each role.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fcfaas_model::catalog::DEFAULT_TENANT;
use fcfaas_model::{Context, Error, Result, host_error};
use fcfaas_protocol::Credentials;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use crate::watched_file::WatchedFile;

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RoleConfig {
    /// A function's `Role`, whole or just the name at its end.
    role: String,
    /// Only this tenant's functions get it.
    tenant: Option<String>,
    credentials_file: PathBuf,
}

/// Credentials as a `credential_process` prints them, or as STS returns them.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Exported {
    access_key_id: String,
    secret_access_key: String,
    #[serde(alias = "Token")]
    session_token: Option<String>,
    expiration: Option<Timestamp>,
}

/// Where one function's credentials come from.
#[derive(Clone)]
pub enum Role {
    Mapped(Arc<WatchedFile<Credentials>>),
    /// Placeholder keys. An SDK signs even its calls to this daemon, which ignores the signature.
    Unmapped(Arc<Credentials>),
}

impl Role {
    /// Returns the same `Arc` until the credentials change.
    pub fn credentials(&self) -> Arc<Credentials> {
        match self {
            Self::Mapped(file) => file.get(),
            Self::Unmapped(placeholder) => placeholder.clone(),
        }
    }
}

/// The configured roles, by tenant and role name.
pub struct Roles(HashMap<(String, String), Role>);

impl Roles {
    /// Fails if a file cannot be used now.
    pub fn watch(configs: &[RoleConfig]) -> Result<Self> {
        let watch = |config: &RoleConfig| {
            let path = fcfaas_vmm::host::resolve(&config.credentials_file)?;
            read(&path)?;
            let file = WatchedFile::new(path, |path, earlier| {
                read(path).map(Arc::new).map_err(|error| {
                    tracing::warn!("keeping the earlier credentials: {error}");
                    earlier.unwrap_or_else(placeholder)
                })
            });
            let tenant = config.tenant.as_deref().unwrap_or(DEFAULT_TENANT);
            let key = (tenant.to_owned(), config.role.clone());
            Ok((key, Role::Mapped(Arc::new(file))))
        };
        configs.iter().map(watch).collect::<Result<_>>().map(Self)
    }

    pub fn find(&self, tenant: &str, role: Option<&str>) -> Role {
        let named = |name: &str| self.0.get(&(tenant.to_owned(), name.to_owned())).cloned();
        let mapped = role.and_then(|arn| named(arn).or_else(|| named(arn.rsplit('/').next()?)));
        mapped.unwrap_or_else(|| Role::Unmapped(placeholder()))
    }
}

fn placeholder() -> Arc<Credentials> {
    Arc::new(Credentials {
        access_key_id: "FCFAASROLENOTMAPPED".to_owned(),
        secret_access_key: "none".to_owned(),
        session_token: None,
        expires: None,
    })
}

fn read(path: &Path) -> Result<Credentials> {
    let parse = || {
        let text = fcfaas_package::decode_text(std::fs::read(path)?)?;
        // The parser's message could quote a secret.
        let json: Value = serde_json::from_str(&text)
            .map_err(|error| host_error!("it is not JSON; see line {}", error.line()))?;
        let exported = Exported::deserialize(json.get("Credentials").unwrap_or(&json)).ok();
        let exported = exported
            .filter(|it| !it.access_key_id.is_empty() && !it.secret_access_key.is_empty())
            .context(
                "it must have AccessKeyId and SecretAccessKey, and may have SessionToken and an \
                 Expiration such as 2030-01-01T00:00:00Z",
            )?;
        let expires = exported.expiration.map(TryInto::try_into).transpose();
        Ok::<_, Error>(Credentials {
            access_key_id: exported.access_key_id,
            secret_access_key: exported.secret_access_key,
            session_token: exported.session_token.filter(|token| !token.is_empty()),
            expires: expires.map_err(Error::host)?,
        })
    };
    parse().with_context(|| format!("cannot use the credentials in {}", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_role_is_one_tenants_and_outlasts_a_torn_file() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let write = |id: &str| {
            std::fs::write(
                &file,
                format!(r#"{{"AccessKeyId": "{id}", "SecretAccessKey": "s"}}"#),
            )
        };
        write("FIRST").unwrap();
        let config = RoleConfig {
            role: "app".into(),
            tenant: Some("a".into()),
            credentials_file: file.path().to_owned(),
        };
        let roles = Roles::watch(&[config]).unwrap();
        let id = |tenant| {
            roles
                .find(tenant, Some("arn:aws:iam::1:role/app"))
                .credentials()
                .access_key_id
                .clone()
        };
        assert_eq!([id("a"), id("b")], ["FIRST", &placeholder().access_key_id]);
        std::fs::write(&file, "{").unwrap();
        assert_eq!(id("a"), "FIRST");
        write("").unwrap();
        assert_eq!(id("a"), "FIRST");
        let from_sts = r#"{"Credentials": {"AccessKeyId": "STS", "SecretAccessKey": "s"}}"#;
        std::fs::write(&file, from_sts).unwrap();
        assert_eq!(id("a"), "STS");
        write("SECOND").unwrap();
        assert_eq!(id("a"), "SECOND");
    }
}
