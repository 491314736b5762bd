//! The settings of the S3 bucket that hosts share. `docs/scaling-out.md` explains each setting.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, ToSocketAddrs, UdpSocket};
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fmt, fs};

use anyhow::{Context, Result, bail, ensure};
use axum::http::Uri;
use fcfaas_control::installer::report_loss;
use fcfaas_store::{Bucket, BucketSettings, Store};
use fcfaas_vmm::host::resolve;
use serde::Deserialize;

use super::seconds;

#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct S3Config {
    pub(crate) bucket: String,
    prefix: String,
    endpoint: Option<String>,
    region: Option<String>,
    access_key_id: Option<String>,
    secret_access_key: Option<Secret>,
    key_file: Option<PathBuf>,
    cache_mib: NonZeroU32,
    /// How often the bucket is checked for changes.
    #[serde(rename = "poll_seconds", deserialize_with = "seconds")]
    pub poll: Duration,
    /// How often the bucket's garbage is collected.
    #[serde(rename = "collect_seconds", deserialize_with = "seconds")]
    pub collect: Duration,
    /// How long a host may be silent before another takes over its events and executions.
    #[serde(rename = "lease_seconds", deserialize_with = "seconds")]
    pub lease: Duration,
    /// Where this host answers the bucket's other hosts.
    peer_listen: Option<SocketAddr>,
}

#[derive(Clone, Deserialize)]
struct Secret(String);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("…")
    }
}

impl Default for S3Config {
    fn default() -> Self {
        Self {
            bucket: String::new(),
            prefix: String::new(),
            endpoint: None,
            region: None,
            access_key_id: None,
            secret_access_key: None,
            key_file: None,
            cache_mib: const { NonZeroU32::new(10_240).unwrap() },
            poll: Duration::from_secs(1),
            collect: Duration::from_secs(3600),
            lease: Duration::from_secs(10),
            peer_listen: None,
        }
    }
}

impl S3Config {
    pub fn open(&self) -> Result<Bucket> {
        ensure!(!self.bucket.is_empty(), "[s3] needs a bucket");
        ensure!(
            !self.bucket.contains([':', '/']),
            "s3.bucket must be a bucket's name alone; a folder in it is s3.prefix"
        );
        let is_url = |it: &String| it.starts_with("http://") || it.starts_with("https://");
        ensure!(
            self.endpoint.as_ref().is_none_or(is_url),
            "s3.endpoint must begin with http:// or https://"
        );
        ensure!(
            self.lease >= Duration::from_secs(1),
            "s3.lease_seconds must be at least 1"
        );
        let credentials = match (self.access_key_id.clone(), self.secret_access_key.clone()) {
            (Some(id), Some(Secret(secret))) => Some((id, secret)),
            (None, None) => None,
            _ => bail!("give both s3.access_key_id and s3.secret_access_key, or neither"),
        };
        let key_file = resolve(self.key_file.as_ref().context(
            "s3.key_file is needed, as all in the bucket is encrypted; make one with \
             `openssl rand -hex 32`, and give every host a copy",
        )?)?;
        let key = fs::read(&key_file);
        Ok(Bucket::open(&BucketSettings {
            bucket: self.bucket.clone(),
            prefix: self.prefix.clone(),
            endpoint: self.endpoint.clone(),
            region: self.region.clone(),
            key: key.with_context(|| format!("cannot read s3.key_file, {}", key_file.display()))?,
            credentials,
        })?)
    }

    /// The address to answer other hosts on, given the API's. Its port may be 0, for any.
    pub fn peer_address(&self, api: SocketAddr) -> Result<SocketAddr> {
        let api_ip = Some(api.ip()).filter(|it| !it.is_loopback());
        let usual = SocketAddr::new(api_ip.unwrap_or(Ipv4Addr::UNSPECIFIED.into()), 0);
        let mut address = self.peer_listen.unwrap_or(usual);
        if address.ip().is_unspecified() {
            let unknown =
                "cannot tell which address other hosts reach this one at; set s3.peer_listen";
            address.set_ip(self.own_ip().context(unknown)?);
        }
        Ok(address)
    }

    /// This host's address on its route to the bucket, or else on its default route.
    fn own_ip(&self) -> Option<IpAddr> {
        let endpoint = self
            .endpoint
            .as_deref()
            .and_then(|it| it.parse::<Uri>().ok());
        let host = endpoint.as_ref().and_then(Uri::host);
        let found = host.and_then(|it| format!("{it}:9").to_socket_addrs().ok());
        let anywhere = SocketAddr::from(([192, 0, 2, 1], 9));
        // Connecting a UDP socket chooses its route, and sends nothing.
        found
            .into_iter()
            .flatten()
            .chain([anywhere])
            .find_map(|to| {
                let socket =
                    UdpSocket::bind(if to.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" }).ok()?;
                Some(
                    socket
                        .connect(to)
                        .and_then(|()| socket.local_addr())
                        .ok()?
                        .ip(),
                )
            })
    }

    /// Opens the store in the state folder, and syncs it with the bucket unless the bucket is down.
    pub fn open_store(&self, state_dir: &Path) -> Result<Store> {
        let cache_bytes = u64::from(self.cache_mib.get()) << 20;
        let store = Store::open_shared(state_dir, self.open()?, cache_bytes)?;
        let polled = store.bucket().map_or(Ok(()), Bucket::poll);
        match polled.and_then(|()| store.catch_up(report_loss)) {
            Err(error) if error.is_outage() => {
                tracing::warn!("starting with what is cached: {error}");
            }
            outcome => outcome?,
        }
        Ok(store)
    }
}
