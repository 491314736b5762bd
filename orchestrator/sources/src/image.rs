//! Pulls one image from a repository.
//!
//! The operator trusts the registry, but a tenant may have written the manifests in it.

use std::collections::BTreeSet;

use bytes::Bytes;
use fcfaas_model::error::Rejected;
use fcfaas_model::text::brief;
use fcfaas_model::{Error, Result, ensure, require};
use fcfaas_package::MAX_IMAGE_BYTES;
use futures_util::TryStreamExt;
use oci_client::errors::{OciDistributionError, OciErrorCode};
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, Reference, RegistryOperation, manifest};
use serde::Deserialize;

use crate::download::{Download, append_exactly, outage};
use crate::layout::{self, Blob, Layout};

const MEDIA_TYPES: [&str; 4] = [
    manifest::OCI_IMAGE_MEDIA_TYPE,
    manifest::OCI_IMAGE_INDEX_MEDIA_TYPE,
    manifest::IMAGE_MANIFEST_MEDIA_TYPE,
    manifest::IMAGE_MANIFEST_LIST_MEDIA_TYPE,
];
const MAX_NESTED_INDEXES: usize = 3;
/// These are a package's limits too. Here they refuse an image before its layers are fetched.
const MAX_LAYERS: usize = 256;
const MAX_MANIFEST_BYTES: usize = 1 << 20;
const SERVER: &str = "the registry";

/// An image whose manifest has been read.
pub struct Image {
    /// Its name by digest: `HOST/REPOSITORY@sha256:HEX`.
    pub resolved_uri: String,
    /// The hash of its manifest, in hexadecimal.
    pub sha256: String,
    /// The image, as a tar of an OCI layout.
    pub archive: Download,
}

/// An index, which has `manifests`, or an image's manifest, which has the rest.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Manifest {
    media_type: Option<String>,
    manifests: Option<Vec<Descriptor>>,
    config: Option<Descriptor>,
    layers: Option<Vec<Descriptor>>,
}

/// Its `urls` are not read, since they would let a manifest send the daemon to any address.
#[derive(Deserialize)]
struct Descriptor {
    digest: String,
    size: u64,
    platform: Option<Platform>,
}

#[derive(Deserialize)]
struct Platform {
    os: String,
    architecture: String,
    variant: Option<String>,
}

/// A client for the repository of one image.
pub(crate) struct Repository {
    pub client: Client,
    pub login: RegistryAuth,
    pub reference: Reference,
}

impl Repository {
    pub async fn find_image(self) -> Result<Image> {
        let (client, login) = (&self.client, &self.login);
        // A pull would go on without a token, and hide why it got none.
        let signed_in = client.auth(&self.reference, login, RegistryOperation::Pull);
        signed_in.await.map_err(|error| self.explain(&error))?;
        let mut wanted = self.reference.clone();
        for _ in 0..=MAX_NESTED_INDEXES {
            let pulled = client.pull_manifest_raw(&wanted, login, &MEDIA_TYPES).await;
            let (text, digest) = pulled.map_err(|error| self.explain(&error))?;
            require!(
                text.len() <= MAX_MANIFEST_BYTES,
                "the image's manifest is over 1 MiB"
            );
            let manifest: Manifest = serde_json::from_slice(&text).map_err(|error| {
                let fault = brief(&error.to_string());
                Rejected(format!("the image's manifest cannot be used: {fault}"))
            })?;
            match &manifest.manifests {
                Some(listed) => wanted = wanted.clone_with_digest(for_the_guest(listed)?.digest()),
                None => return self.image(manifest, text, &digest),
            }
        }
        Err(Rejected::because("the image's indexes are nested too deeply").into())
    }

    fn image(self, manifest: Manifest, text: Bytes, digest: &str) -> Result<Image> {
        let own = Blob::new(digest, text.len())?;
        let parts = parts_of(&manifest)?;
        let media_type = manifest.media_type.as_deref().unwrap_or(MEDIA_TYPES[0]);
        let layout = Layout::new(own.clone(), media_type, text);
        let bytes = layout.bytes_with(&parts);
        ensure!(
            bytes as u64 <= MAX_IMAGE_BYTES,
            fcfaas_package::Error::ImageTooLarge
        );
        let resolved_uri = self.reference.clone_with_digest(own.digest()).whole();
        let content = Box::pin(async move {
            let mut tar = Vec::with_capacity(bytes);
            layout.begin(&mut tar)?;
            for blob in parts {
                blob.begin(&mut tar)?;
                self.append(&mut tar, &blob).await?;
                layout::pad(&mut tar);
            }
            layout::end(&mut tar);
            Ok(tar)
        });
        Ok(Image {
            resolved_uri,
            sha256: own.sha256,
            archive: Download { bytes, content },
        })
    }

    /// The client checks the blob against its digest.
    async fn append(&self, tar: &mut Vec<u8>, blob: &Blob) -> Result<()> {
        let digest = blob.digest();
        let opened = self.client.pull_blob_stream(&self.reference, &*digest);
        let opened = opened.await.map_err(|error| self.explain(&error))?;
        let pieces = opened.stream.map_err(|error| outage(SERVER, &error));
        append_exactly(tar, blob.bytes, pieces).await
    }

    fn explain(&self, error: &OciDistributionError) -> Error {
        use OciDistributionError as Failure;
        let is_throttled =
            |it: &oci_client::errors::OciError| it.code == OciErrorCode::Toomanyrequests;
        let why = match error {
            Failure::AuthenticationFailure(_) | Failure::UnauthorizedError { .. } => {
                "it needs other credentials than the operator has given in [[registries]]"
                    .to_owned()
            }
            Failure::RegistryError { envelope, .. }
                if !envelope.errors.iter().any(is_throttled) =>
            {
                Vec::from_iter(envelope.errors.iter().map(|it| &*it.message)).join("; ")
            }
            Failure::ServerError { code, .. } if (400..429).contains(code) => {
                format!("its status was {code}")
            }
            _ => return outage(SERVER, error),
        };
        let (image, why) = (&self.reference, brief(&why));
        Rejected(format!("the registry did not give {image}: {why}")).into()
    }
}

impl Descriptor {
    fn blob(&self) -> Result<Blob> {
        Blob::new(&self.digest, self.size.try_into()?)
    }
}

/// An index's image for x86-64 Linux, preferring one that needs no newer processor.
fn for_the_guest(listed: &[Descriptor]) -> Result<Blob> {
    let rank = |it: &Descriptor| match &it.platform {
        Some(it) if it.os != "linux" || !["amd64", "x86_64"].contains(&&*it.architecture) => None,
        Some(it) if ["", "v1"].contains(&it.variant.as_deref().unwrap_or_default()) => Some(0),
        Some(_) => Some(1),
        None => Some(2),
    };
    let fitting = listed.iter().filter(|it| rank(it).is_some());
    let lacking = "the image is not for x86-64 Linux; build it with --platform linux/amd64";
    let best = fitting.min_by_key(|it| rank(it));
    best.ok_or_else(|| Rejected::because(lacking))?.blob()
}

/// An image's configuration and its layers, each once.
fn parts_of(manifest: &Manifest) -> Result<BTreeSet<Blob>> {
    let (Some(config), Some(layers)) = (&manifest.config, &manifest.layers) else {
        let message = "the manifest is neither OCI's nor Docker's schema 2; push the image again";
        return Err(Rejected::because(message).into());
    };
    require!(
        layers.len() <= MAX_LAYERS,
        "the image has over {MAX_LAYERS} layers; merge some"
    );
    layers
        .iter()
        .chain([config])
        .map(Descriptor::blob)
        .collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn entry(digit: char, platform: &Value) -> Value {
        let digest = format!("sha256:{}", String::from(digit).repeat(64));
        json!({"digest": digest, "size": 1, "platform": platform})
    }

    #[test]
    fn an_index_gives_its_plainest_x86_image() {
        let listed = json!([
            entry('0', &json!({"os": "unknown", "architecture": "unknown"})),
            entry('1', &json!({"os": "windows", "architecture": "amd64"})),
            entry(
                '2',
                &json!({"os": "linux", "architecture": "amd64", "variant": "v3"})
            ),
            entry('3', &json!({"os": "linux", "architecture": "amd64"})),
        ]);
        let listed: Vec<Descriptor> = serde_json::from_value(listed).unwrap();
        let chosen = |count| Some(for_the_guest(&listed[..count]).ok()?.sha256[..1].to_owned());
        assert_eq!(
            [2, 3, 4].map(chosen),
            [None, Some("2".into()), Some("3".into())]
        );
    }

    #[test]
    fn a_manifest_cannot_name_a_path_or_endless_layers() {
        let count = |layers: Vec<Value>| {
            let manifest = json!({"config": entry('c', &Value::Null), "layers": layers});
            let parts = parts_of(&serde_json::from_value(manifest).unwrap());
            parts.ok().map(|it| it.len())
        };
        assert_eq!(count(vec![entry('a', &Value::Null); MAX_LAYERS]), Some(2));
        assert_eq!(count(vec![entry('a', &Value::Null); MAX_LAYERS + 1]), None);
        let path = format!("sha256:/../../../bob/blobs/sha256:{}", "a".repeat(37));
        assert_eq!(count(vec![json!({"digest": path, "size": 1})]), None);
    }
}
