//! Downloads a file over HTTP.

use std::io::{self, Read};
use std::time::Duration;

use reqwest::blocking::{Client, Response};
use sha2::{Digest as _, Sha256};

use crate::error::Error;

/// Bounds a download or an unpacked file. It is many times the size of any that is fetched.
const MAX_BYTES: u64 = 256 << 20;
/// The time limit of each read, so that a slow link works and a dead one does not hang.
const STALL_TIMEOUT: Duration = Duration::from_secs(30);

/// `remedy` says what to do if the network is not at fault. It panics on an async task.
pub(crate) fn get(url: &str, remedy: &'static str) -> Result<Vec<u8>, Error> {
    let failed = |source| Error::Download {
        url: url.to_owned(),
        remedy,
        source,
    };
    fcfaas_tls::install();
    let response = Client::builder()
        .timeout(STALL_TIMEOUT)
        .build()
        .and_then(|client| client.get(url).send())
        .and_then(Response::error_for_status)
        .map_err(|error| failed(error.without_url().into()))?;
    read_bounded(response).map_err(|error| failed(error.into()))
}

/// As [`get`], for a file whose SHA-256 checksum is `expected`.
pub(crate) fn verified(url: &str, expected: &str, remedy: &'static str) -> Result<Vec<u8>, Error> {
    let bytes = get(url, remedy)?;
    let actual = hex::encode(Sha256::digest(&bytes));
    if actual != expected {
        return Err(Error::Checksum {
            url: url.to_owned(),
            expected: expected.to_owned(),
            actual,
        });
    }
    Ok(bytes)
}

pub(crate) fn read_bounded(reader: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let mut reader = reader.take(MAX_BYTES);
    reader.read_to_end(&mut bytes)?;
    if reader.limit() == 0 {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    Ok(bytes)
}
