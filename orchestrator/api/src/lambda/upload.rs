use fcfaas_model::catalog::Code;
use fcfaas_model::error::Rejected;
use fcfaas_model::{Result, bail, require};
use fcfaas_package::{Error, ImageConfig, MAX_ZIP_BYTES, Package};
use fcfaas_store::Lease;
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::Daemon;
use crate::extract::decode_base64;

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Upload {
    pub zip_file: Option<String>,
    pub s3_bucket: Option<IgnoredAny>,
    pub image_uri: Option<IgnoredAny>,
}

impl Upload {
    pub async fn store(
        self,
        daemon: &Daemon,
        check: fn(&[u8]) -> Result<(), Error>,
    ) -> Result<(Code, Lease)> {
        let Some(zip) = self.zip_file else {
            bail!(Rejected::because(match (self.s3_bucket, self.image_uri) {
                (Some(_), _) =>
                    "fcfaas does not fetch code from S3; pass ZipFile, or use `fcfaas deploy`",
                (_, Some(_)) => {
                    "fcfaas does not pull from an ImageUri; save the image as an archive, and \
                     pass that to `fcfaas deploy`"
                }
                (None, None) => "ZipFile is missing",
            }));
        };
        let zip = decode_base64(zip).await?;
        require!(
            zip.len() <= MAX_ZIP_BYTES,
            "the zip is over Lambda's limit of {MAX_ZIP_BYTES} bytes; `fcfaas deploy` takes larger ones"
        );
        daemon.records.store_code(zip, check).await
    }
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
