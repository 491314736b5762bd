//! The requests that are made of S3, each within a time limit.

use std::collections::HashSet;
use std::error::Error as StdError;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use aws_config::meta::region::RegionProviderChain;
use aws_sdk_s3::config::http::HttpResponse;
use aws_sdk_s3::config::timeout::TimeoutConfig;
use aws_sdk_s3::config::{
    BehaviorVersion, Credentials, Region, RequestChecksumCalculation, ResponseChecksumValidation,
};
use aws_sdk_s3::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_s3::{Client, config};
use aws_smithy_http_client::tls::Provider;
use aws_smithy_http_client::tls::rustls_provider::CryptoMode;
use futures_util::{FutureExt, TryFutureExt};

use super::BucketSettings;
use crate::Error;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// The time limit of one attempt, so that a connection that hangs leaves time to try another.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(3);
/// The time limit of a request with its retries.
const BASE_TIMEOUT: Duration = Duration::from_secs(10);
/// A second is added to both limits for each this many bytes.
const MIN_BYTES_PER_SECOND: usize = 64 * 1024;
const DEFAULT_REGION: &str = "us-east-1";

/// The objects under one prefix of one bucket.
pub(super) struct Objects {
    client: Client,
    bucket: String,
    prefix: String,
    pub fetched_bytes: AtomicU64,
    pub uploaded_bytes: AtomicU64,
    /// Set once a write has shown that the bucket keeps old versions.
    has_versions: AtomicBool,
}

pub(crate) enum Found {
    Object { bytes: Vec<u8>, etag: String },
    Unchanged,
    Nothing,
}

/// The object that a write may replace.
pub(crate) enum Expected {
    Anything,
    Nothing,
    Etag(String),
}

impl Expected {
    /// The object as it was last seen, which may have been absent.
    pub fn unchanged(etag: Option<String>) -> Self {
        etag.map_or(Self::Nothing, Self::Etag)
    }
}

pub(crate) struct Listed {
    /// Without the name of the folder that was listed.
    pub name: String,
    pub etag: String,
    pub bytes: u64,
    pub modified: SystemTime,
}

fn timeouts(bytes: usize) -> TimeoutConfig {
    let timeouts = TimeoutConfig::builder().connect_timeout(CONNECT_TIMEOUT);
    timeouts
        .operation_attempt_timeout(ATTEMPT_TIMEOUT + time_for(bytes))
        .build()
}

fn time_for(bytes: usize) -> Duration {
    Duration::from_secs((bytes / MIN_BYTES_PER_SECOND) as u64)
}

async fn connect(settings: BucketSettings) -> Client {
    let https =
        aws_smithy_http_client::Builder::new().tls_provider(Provider::Rustls(CryptoMode::Ring));
    let mut loader = aws_config::defaults(BehaviorVersion::latest())
        .http_client(https.build_https())
        .timeout_config(timeouts(0));
    // With a custom endpoint, do not ask EC2's metadata service for a region.
    let assumed = settings.endpoint.is_some().then(|| DEFAULT_REGION.into());
    loader = match settings.region.or(assumed) {
        Some(region) => loader.region(Region::new(region)),
        None => loader.region(RegionProviderChain::default_provider().or_else(DEFAULT_REGION)),
    };
    if let Some((id, secret)) = settings.credentials {
        loader = loader.credentials_provider(Credentials::new(id, secret, None, None, "fcfaas"));
    }
    // Blobs have their own checksums, and not every server supports AWS's checksum headers.
    let mut config = config::Builder::from(&loader.load().await)
        .request_checksum_calculation(RequestChecksumCalculation::WhenRequired)
        .response_checksum_validation(ResponseChecksumValidation::WhenRequired);
    if let Some(endpoint) = settings.endpoint {
        config = config.endpoint_url(endpoint).force_path_style(true);
    }
    Client::from_conf(config.build())
}

impl Objects {
    pub async fn new(settings: BucketSettings) -> Self {
        let prefix = match settings.prefix.trim_matches('/') {
            "" => String::new(),
            folder => format!("{folder}/"),
        };
        Self {
            bucket: settings.bucket.clone(),
            prefix,
            client: connect(settings).await,
            fetched_bytes: AtomicU64::new(0),
            uploaded_bytes: AtomicU64::new(0),
            has_versions: AtomicBool::new(false),
        }
    }

    pub fn has_versions(&self) -> bool {
        self.has_versions.load(Relaxed)
    }

    pub async fn get(
        &self,
        name: &str,
        range: Option<Range<usize>>,
        known_etag: Option<String>,
    ) -> Result<Found, Error> {
        let header = range
            .as_ref()
            .map(|it| format!("bytes={}-{}", it.start, it.end - 1));
        let request = self.client.get_object();
        let request = request.bucket(&self.bucket).key(self.key(name));
        let request = request.set_range(header).set_if_none_match(known_etag);
        let object = match within("read from", 0, request.send().map(Ok)).await? {
            Ok(object) => object,
            Err(error) if status(&error) == 304 => return Ok(Found::Unchanged),
            Err(error) if is_absent(&error) || status(&error) == 416 => return Ok(Found::Nothing),
            Err(error) => return Err(refused("read from", &error)),
        };
        let length = object.content_length.and_then(|it| it.try_into().ok());
        let body = object.body.collect().map_err(|it| failed("read from", &it));
        let bytes = within("read from", length.unwrap_or(0), body)
            .await?
            .to_vec();
        self.fetched_bytes.fetch_add(bytes.len() as u64, Relaxed);
        let etag = object.e_tag.unwrap_or_default();
        Ok(Found::Object { bytes, etag })
    }

    /// Returns the new ETag, or `None` if the existing object does not match `over`.
    pub async fn put(
        &self,
        name: &str,
        bytes: Vec<u8>,
        over: Expected,
    ) -> Result<Option<String>, Error> {
        let (len, request) = (bytes.len(), self.client.put_object());
        let request = request
            .bucket(&self.bucket)
            .key(self.key(name))
            .body(bytes.into());
        let (is_conditional, request) = match over {
            Expected::Anything => (false, request),
            Expected::Nothing => (true, request.if_none_match("*")),
            Expected::Etag(etag) => (true, request.if_match(etag)),
        };
        let patient = config::Builder::default().timeout_config(timeouts(len));
        let put = async {
            match request.customize().config_override(patient).send().await {
                Ok(written) => {
                    (self.has_versions).fetch_or(written.version_id.is_some(), Relaxed);
                    self.uploaded_bytes.fetch_add(len as u64, Relaxed);
                    Ok(Some(written.e_tag.unwrap_or_default()))
                }
                // The status 409 means that another conditional write was in progress.
                Err(error) if is_conditional && [409, 412].contains(&status(&error)) => Ok(None),
                Err(error) if is_conditional && is_absent(&error) => Ok(None),
                Err(error) => Err(refused("write to", &error)),
            }
        };
        within("write to", len, put).await
    }

    pub async fn delete(&self, name: &str, version: Option<String>) -> Result<(), Error> {
        let request = self.client.delete_object().set_version_id(version);
        let request = request.bucket(&self.bucket).key(self.key(name));
        let delete = request.send().map_err(|it| refused("delete from", &it));
        within("delete from", 0, delete).await.map(drop)
    }

    pub async fn list(&self, folder: &str) -> Result<Vec<Listed>, Error> {
        let (prefix, request) = (self.key(folder), self.client.list_objects_v2());
        let request = request.bucket(&self.bucket).prefix(&prefix);
        let mut pages = request.into_paginator().send();
        let mut names = Vec::new();
        loop {
            let next = async { pages.try_next().await.map_err(|it| refused("list", &it)) };
            let Some(page) = within("list", 0, next).await? else {
                return Ok(names);
            };
            names.extend(page.contents().iter().filter_map(|it| {
                let modified = it.last_modified.and_then(|it| it.try_into().ok());
                Some(Listed {
                    name: it.key()?.strip_prefix(&prefix)?.to_owned(),
                    etag: it.e_tag().unwrap_or_default().to_owned(),
                    bytes: it.size.and_then(|it| it.try_into().ok()).unwrap_or(0),
                    modified: modified.unwrap_or_else(SystemTime::now),
                })
            }));
        }
    }

    /// The names and ids of the versions that have been replaced, among the objects whose names
    /// begin with `start`. A marker of deletion is listed only once it hides no version, as
    /// deleting it earlier would bring that version back.
    pub async fn old_versions(&self, start: &str) -> Result<Vec<(String, Option<String>)>, Error> {
        let (mut versions, mut markers, mut after) = (Vec::new(), Vec::new(), (None, None));
        let name = |key: Option<String>| Some(key?.strip_prefix(&self.prefix)?.to_owned());
        loop {
            let request = self.client.list_object_versions();
            let request = request.bucket(&self.bucket).prefix(self.key(start));
            let request = request
                .set_key_marker(after.0)
                .set_version_id_marker(after.1);
            let page = request
                .send()
                .map_err(|it| refused("list versions in", &it));
            let page = within("list versions in", 0, page).await?;
            let replaced = page.versions.into_iter().flatten();
            let replaced = replaced.filter(|it| it.is_latest == Some(false));
            versions.extend(replaced.filter_map(|it| Some((name(it.key)?, Some(it.version_id?)))));
            let deleted = page.delete_markers.into_iter().flatten();
            markers.extend(deleted.filter_map(|it| Some((name(it.key)?, Some(it.version_id?)))));
            after = (page.next_key_marker, page.next_version_id_marker);
            if page.is_truncated != Some(true) {
                let hidden =
                    HashSet::<String>::from_iter(versions.iter().map(|(it, _)| it.clone()));
                versions.extend(markers.into_iter().filter(|(it, _)| !hidden.contains(it)));
                // If versioning is suspended, the current version may come to have this id.
                versions.retain(|(_, id)| id.as_deref() != Some("null"));
                return Ok(versions);
            }
        }
    }

    fn key(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }
}

async fn within<T>(
    action: &'static str,
    bytes: usize,
    request: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    let limit = BASE_TIMEOUT + time_for(bytes);
    let late = |_| Error::unavailable(action, format!("it did not answer in {limit:?}"));
    tokio::time::timeout(limit, request).await.map_err(late)?
}

fn status<E>(error: &SdkError<E, HttpResponse>) -> u16 {
    error.raw_response().map_or(0, |it| it.status().as_u16())
}

fn is_absent<E: ProvideErrorMetadata>(error: &SdkError<E, HttpResponse>) -> bool {
    error.code() == Some("NoSuchKey")
}

fn refused<E>(action: &'static str, error: &SdkError<E, HttpResponse>) -> Error
where
    E: StdError + ProvideErrorMetadata + 'static,
{
    let reason = match (error.code(), status(error)) {
        (Some(code), _) => format!("{code}: {}", error.message().unwrap_or_default()),
        (None, 0) => return failed(action, error),
        (None, status) => format!("it answered with the status {status}"),
    };
    Error::unavailable(action, reason)
}

/// The SDK's outer errors say little, so this keeps the innermost.
pub(super) fn failed(action: &'static str, error: &(dyn StdError + 'static)) -> Error {
    let innermost = std::iter::successors(Some(error), |&it| it.source()).last();
    Error::unavailable(action, innermost.unwrap_or(error).to_string())
}
