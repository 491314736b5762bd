//! The requests that are made of S3, each within a time limit.

use std::error::Error as StdError;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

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
use futures_util::TryFutureExt;

use super::BucketSettings;
use crate::Error;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// The time limit of a request with its retries. One second is added per [`MIN_BYTES_PER_SECOND`].
const BASE_TIMEOUT: Duration = Duration::from_secs(10);
const MIN_BYTES_PER_SECOND: usize = 64 * 1024;
const DEFAULT_REGION: &str = "us-east-1";

/// The objects under one prefix of one bucket.
pub(super) struct Objects {
    client: Client,
    bucket: String,
    prefix: String,
    pub fetched_bytes: AtomicU64,
    pub uploaded_bytes: AtomicU64,
}

pub(super) enum Found {
    Object { bytes: Vec<u8>, etag: String },
    Unchanged,
    Nothing,
}

/// The object that a write may replace.
pub(super) enum Expected {
    Anything,
    Nothing,
    Etag(String),
}

async fn connect(settings: BucketSettings) -> Client {
    let https =
        aws_smithy_http_client::Builder::new().tls_provider(Provider::Rustls(CryptoMode::Ring));
    let timeouts = TimeoutConfig::builder().connect_timeout(CONNECT_TIMEOUT);
    let mut loader = aws_config::defaults(BehaviorVersion::latest())
        .http_client(https.build_https())
        .timeout_config(timeouts.build());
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
        }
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
        let get = async {
            let object = match request.send().await {
                Ok(object) => object,
                Err(error) if status(&error) == 304 => return Ok(Found::Unchanged),
                Err(error) if error.code() == Some("NoSuchKey") || status(&error) == 416 => {
                    return Ok(Found::Nothing);
                }
                Err(error) => return Err(refused("read from", &error)),
            };
            let body = object.body.collect().await;
            let bytes = body.map_err(|error| failed("read from", &error))?.to_vec();
            self.fetched_bytes.fetch_add(bytes.len() as u64, Relaxed);
            let etag = object.e_tag.unwrap_or_default();
            Ok(Found::Object { bytes, etag })
        };
        within("read from", range.map_or(0, |it| it.len()), get).await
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
        let put = async {
            match request.send().await {
                Ok(written) => {
                    self.uploaded_bytes.fetch_add(len as u64, Relaxed);
                    Ok(Some(written.e_tag.unwrap_or_default()))
                }
                // The status 409 means that another conditional write was in progress.
                Err(error) if is_conditional && [409, 412].contains(&status(&error)) => Ok(None),
                Err(error) => Err(refused("write to", &error)),
            }
        };
        within("write to", len, put).await
    }

    pub async fn delete(&self, name: &str) -> Result<(), Error> {
        let request = self.client.delete_object();
        let request = request.bucket(&self.bucket).key(self.key(name));
        let delete = request.send().map_err(|it| refused("delete from", &it));
        within("delete from", 0, delete).await.map(drop)
    }

    /// Lists the object names in `folder`, without the folder's prefix.
    pub async fn list(&self, folder: &str) -> Result<Vec<String>, Error> {
        let (prefix, request) = (self.key(folder), self.client.list_objects_v2());
        let request = request.bucket(&self.bucket).prefix(&prefix);
        let mut pages = request.into_paginator().send();
        let mut names = Vec::new();
        loop {
            let next = async { pages.try_next().await.map_err(|it| refused("list", &it)) };
            let Some(page) = within("list", 0, next).await? else {
                return Ok(names);
            };
            let keys = page.contents().iter().filter_map(|it| it.key());
            names.extend(keys.filter_map(|it| Some(it.strip_prefix(&prefix)?.to_owned())));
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
    let limit = BASE_TIMEOUT + Duration::from_secs((bytes / MIN_BYTES_PER_SECOND) as u64);
    let late = |_| Error::unavailable(action, format!("it did not answer in {limit:?}"));
    tokio::time::timeout(limit, request).await.map_err(late)?
}

fn status<E>(error: &SdkError<E, HttpResponse>) -> u16 {
    error.raw_response().map_or(0, |it| it.status().as_u16())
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
