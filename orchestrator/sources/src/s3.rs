//! Reads a zip from S3, at the endpoint in the daemon's environment.

use aws_config::SdkConfig;
use aws_sdk_s3::Client;
use aws_sdk_s3::config::http::HttpResponse;
use aws_sdk_s3::config::{Builder, ResponseChecksumValidation, StalledStreamProtectionConfig};
use aws_sdk_s3::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_s3::operation::get_object::GetObjectError;
use fcfaas_model::error::Rejected;
use fcfaas_model::text::brief;
use fcfaas_model::{Context, Error, Result, require};
use fcfaas_package::MAX_UNZIPPED_BYTES;
use futures_util::stream;

use crate::download::{Download, append_exactly, outage};

/// The limit on a key, and on a version's id.
const MAX_KEY_BYTES: usize = 1024;
/// A name with one of these stands for another bucket, or makes the SDK call another host.
const RESERVED_SUFFIXES: [&str; 7] = [
    "--ol-s3",
    "--op-s3",
    "--table-s3",
    "--x-s3",
    "--xa-s3",
    "-s3alias",
    ".mrap",
];

/// The place of a zip, as a client names it.
pub struct Object {
    /// A general-purpose bucket's name.
    pub bucket: String,
    /// The zip's key.
    pub key: String,
    /// The latest if `None`.
    pub version: Option<String>,
}

/// Finds code in S3.
pub struct S3 {
    /// It holds the daemon's own state, and is never read, whatever a role may do.
    pub state_bucket: Option<String>,
}

impl S3 {
    /// Asks for `object`. `config` has the region and the tenant's keys.
    pub async fn find(&self, object: Object, config: &SdkConfig) -> Result<Download> {
        self.check(&object)?;
        let request = client(config)
            .get_object()
            .bucket(object.bucket)
            .key(object.key)
            .set_version_id(object.version);
        let found = Box::pin(request.send()).await.map_err(explain)?;
        let bytes = found.content_length.and_then(|it| u64::try_from(it).ok());
        let bytes = bytes.context("S3 did not state the object's size")?;
        require!(
            bytes <= MAX_UNZIPPED_BYTES,
            "the object has {bytes} bytes, over Lambda's limit of {MAX_UNZIPPED_BYTES} for a package"
        );
        let (bytes, mut body) = (usize::try_from(bytes)?, Box::pin(found.body));
        let content = Box::pin(async move {
            let pieces = stream::poll_fn(|context| {
                let polled = body.as_mut().poll_next(context);
                polled.map_err(|error| outage("S3", &error))
            });
            let mut zip = Vec::with_capacity(bytes);
            append_exactly(&mut zip, bytes, pieces).await?;
            Ok(zip)
        });
        Ok(Download { bytes, content })
    }

    fn check(&self, object: &Object) -> Result<(), Rejected> {
        let Object { bucket, key, .. } = object;
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
        require!(
            (3..=63).contains(&bucket.len()) && bucket.chars().all(is_plain),
            "S3Bucket must be a bucket's name: 3 to 63 letters, digits, -, _ and dots"
        );
        let lower = bucket.to_ascii_lowercase();
        require!(
            !RESERVED_SUFFIXES.iter().any(|it| lower.ends_with(it)),
            "S3Bucket must be a general-purpose bucket, not an alias or a directory bucket"
        );
        require!(
            !(self.state_bucket.iter()).any(|it| it.eq_ignore_ascii_case(bucket)),
            "the bucket {bucket} holds the daemon's own state; keep code in another bucket"
        );
        require!(
            (object.version.iter().chain([key])).all(|it| (1..=MAX_KEY_BYTES).contains(&it.len())),
            "S3Key and S3ObjectVersion must have from 1 to {MAX_KEY_BYTES} bytes"
        );
        // A server or proxy that resolves `..` in a path would read from another bucket.
        require!(
            !key.split(['/', '\\']).any(|it| it == ".."),
            "S3Key cannot have `..` as a folder's name"
        );
        Ok(())
    }
}

fn client(config: &SdkConfig) -> Client {
    let config = Builder::from(config)
        // So that no bucket's name becomes part of a host's name.
        .force_path_style(true)
        // A download has its own time limits, and may wait for memory before it reads.
        .stalled_stream_protection(StalledStreamProtectionConfig::disabled())
        // A zip has its own checksums, and not every server supports AWS's checksum headers.
        .response_checksum_validation(ResponseChecksumValidation::WhenRequired);
    Client::from_conf(config.build())
}

/// S3's refusals get Lambda's wording, which scripts look for.
fn explain(error: SdkError<GetObjectError, HttpResponse>) -> Error {
    let status = error.raw_response().map(|it| it.status().as_u16());
    let Some(status @ (300..=428 | 430..500)) = status else {
        return outage("S3", &error);
    };
    let code = error.code().map_or_else(|| status.to_string(), brief);
    let message = brief(error.message().unwrap_or_default());
    Error::from(Rejected(format!(
        "Error occurred while GetObject. S3 Error Code: {code}. S3 Error Message: {message}"
    )))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_name_leads_to_another_host_or_to_the_state_bucket() {
        let s3 = S3 {
            state_bucket: Some("state".to_owned()),
        };
        let is_taken = |bucket: &str, key: &str| {
            let (bucket, key, version) = (bucket.to_owned(), key.to_owned(), None);
            let object = Object {
                bucket,
                key,
                version,
            };
            s3.check(&object).is_ok()
        };
        assert!(is_taken("Old_style.code-1", "a b/c..d/é+?.zip"));
        for bucket in [
            "state",
            "STATE",
            "state/blobs",
            "..",
            "a@example.com",
            "arn:aws:s3:eu-west-1:1:accesspoint:a",
            "a--use1-az4--x-s3",
            "a-s3alias",
        ] {
            assert!(!is_taken(bucket, "app.zip"), "{bucket}");
        }
        for key in [
            "",
            "../state/a",
            "a/../../state/a",
            "..\\a",
            &"a".repeat(1025),
        ] {
            assert!(!is_taken("code", key), "{key}");
        }
    }
}
