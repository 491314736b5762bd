//! Stores the code that a request holds, or that it names in S3 or a registry.

use std::sync::Arc;

use axum::body::Bytes;
use fcfaas_model::catalog::{Code, PulledImage};
use fcfaas_model::error::Rejected;
use fcfaas_model::{Result, require};
use fcfaas_package::{Error, ImageConfig, MAX_ZIP_BYTES, Package, is_image};
use fcfaas_protocol::Credentials;
use fcfaas_sources::{Download, Object};
use fcfaas_store::Lease;
use serde::Deserialize;

use crate::Daemon;
use crate::bodies::{Held, Sender, keeping};
use crate::extract::decode_base64;

/// The role that reads a tenant's code from S3, if the operator has mapped it. AWS reads as the
/// caller, so a function's own role often may not, and a layer has none.
const DEPLOY_ROLE: &str = "fcfaas-deploy";

/// The memory that finding an image may take: a client, and the largest manifest that registries store.
const LOOKUP_BYTES: usize = 8 << 20;

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "PascalCase")]
pub(super) struct Upload {
    pub zip_file: Option<String>,
    pub s3_bucket: Option<String>,
    pub s3_key: Option<String>,
    pub s3_object_version: Option<String>,
    pub s3_object_storage_mode: Option<String>,
    pub image_uri: Option<String>,
    #[serde(rename = "SourceKMSKeyArn")]
    pub source_kms_key_arn: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
pub(super) enum PackageType {
    Zip,
    Image,
}

/// The function or layer that code is for.
pub(super) struct Recipient<'a> {
    pub tenant: &'a str,
    pub region: &'a str,
    /// A function's `Role`.
    pub role: Option<&'a str>,
}

pub(super) enum Source {
    /// In base64.
    Zip(String),
    S3(Object),
    Image(String),
}

impl Upload {
    /// Refuses a request that names no source or several, or asks for what fcfaas lacks.
    pub fn source(self) -> Result<Source, Rejected> {
        let given = |text: Option<String>| text.filter(|it| !it.is_empty());
        require!(
            given(self.source_kms_key_arn).is_none(),
            "fcfaas does not support SourceKMSKeyArn, as it encrypts nothing with KMS; leave it out"
        );
        require!(
            given(self.s3_object_storage_mode).is_none_or(|it| it == "COPY"),
            "fcfaas always copies code, so S3ObjectStorageMode must be COPY"
        );
        let in_s3 = [self.s3_bucket, self.s3_key, self.s3_object_version].map(given);
        match (given(self.zip_file), in_s3, given(self.image_uri)) {
            (Some(zip), [None, None, None], None) => Ok(Source::Zip(zip)),
            (None, [Some(bucket), Some(key), version], None) => Ok(Source::S3(Object {
                bucket,
                key,
                version,
            })),
            (None, [None, None, None], Some(uri)) => Ok(Source::Image(uri)),
            _ => Err(Rejected::because(
                "give the code in one way: as ZipFile, as S3Bucket with S3Key, or as ImageUri",
            )),
        }
    }
}

impl Source {
    pub async fn store(
        self,
        daemon: &Daemon,
        recipient: Recipient<'_>,
        check: fn(&[u8]) -> Result<(), Error>,
    ) -> Result<(Code, Lease)> {
        let (sources, tenant) = (&daemon.sources, recipient.tenant);
        match self {
            Self::Zip(zip) => {
                let zip = decode_base64(zip).await?;
                require!(
                    zip.len() <= MAX_ZIP_BYTES,
                    "the zip is over Lambda's limit of {MAX_ZIP_BYTES} bytes; S3 and `fcfaas deploy` take larger ones"
                );
                daemon.records.store_code(zip, check).await
            }
            Self::S3(object) => {
                let keys = recipient.keys(daemon)?;
                let config = daemon
                    .services
                    .aws
                    .config_for(recipient.region, &keys)
                    .await;
                let zip = sources.s3.find(object, &config).await?;
                let zip = read_within_budget(daemon, tenant, zip).await?;
                require!(!is_image(&zip), "the object in S3 is not a zip");
                daemon.records.store_code(zip, check).await
            }
            Self::Image(uri) => {
                let turn = wait_for_turn(daemon, tenant, LOOKUP_BYTES).await?;
                let image = sources.registries.find(tenant, &uri).await?;
                drop(turn);
                let archive = read_within_budget(daemon, tenant, image.archive).await?;
                let (mut code, lease) = daemon.records.store_code(archive, check).await?;
                let resolved_uri = image.resolved_uri;
                code.pulled = Some(Box::new(PulledImage { uri, resolved_uri }));
                code.sha256 = image.sha256;
                Ok((code, lease))
            }
        }
    }
}

impl Recipient<'_> {
    /// The keys with which S3 is read.
    fn keys(&self, daemon: &Daemon) -> Result<Arc<Credentials>, Rejected> {
        let (network, tenant) = (&daemon.launcher.network, self.tenant);
        let deploying = Some(DEPLOY_ROLE).filter(|it| network.is_mapped(tenant, it));
        let keys = network.credentials_of(tenant, deploying.or(self.role));
        keys.ok_or_else(|| {
            let own = self.role.map_or("", |_| "the function's Role or ");
            Rejected(format!(
                "to read code from S3, the operator must give {own}the role {DEPLOY_ROLE} of the \
                 tenant {tenant} credentials; see [[roles]]"
            ))
        })
    }
}

/// Downloads share the memory for the tenant's uploads, so that no tenant can fill the budget with them.
async fn wait_for_turn(daemon: &Daemon, tenant: &str, bytes: usize) -> Result<Held> {
    let sender = Sender {
        tenant: tenant.to_owned(),
        address: "downloads".to_owned(),
    };
    daemon.bodies.wait_for_room(&sender, bytes).await
}

async fn read_within_budget(daemon: &Daemon, tenant: &str, download: Download) -> Result<Bytes> {
    let (budget, bytes) = (&daemon.scheduler.budget, download.bytes as u64);
    require!(
        bytes <= budget.total_bytes,
        "the code has {} MiB, more than the host's whole memory budget; raise memory_budget_mib",
        bytes >> 20
    );
    let turn = wait_for_turn(daemon, tenant, download.bytes).await?;
    // Once the bytes have been read, they count as the daemon's own memory.
    let _reservation = budget.reserve(bytes).await?;
    Ok(keeping(download.read().await?, turn))
}

/// A quick check, so that a broken package is refused before it is stored.
pub fn check_code(code: &[u8]) -> Result<(), Error> {
    let package = Package {
        code,
        layers: &[],
        runtime: None,
        handler: None,
        earlier: None,
        image_config: &ImageConfig::default(),
    };
    package.unpacked_bytes().map(drop)
}

/// A list of architectures must be empty or include x86_64.
pub(super) fn check_architectures(listed: &[String]) -> Result<(), Rejected> {
    match listed {
        [other, ..] if !listed.iter().any(|it| it == "x86_64") => Err(Rejected::because(format!(
            "the architecture {other:?} is not supported; fcfaas runs x86_64 only"
        ))),
        _ => Ok(()),
    }
}
