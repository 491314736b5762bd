//! Firecracker's HTTP API, and the host's end of its vsock.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use fcfaas_protocol::VSOCK_PORT;
use reqwest::Method;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::time::sleep;

use crate::backend::socket::ShortPath;

const POLL: Duration = Duration::from_millis(1);
/// Between tries at an agent that is not yet listening.
const BOOT_POLL: Duration = Duration::from_millis(10);

pub struct Api {
    client: reqwest::Client,
    _socket: ShortPath,
}

impl Api {
    /// Waits until a starting VMM has made its socket.
    pub async fn connect(socket: &Path) -> Result<Self> {
        let socket = loop {
            match ShortPath::to(socket) {
                Err(error) if error.kind() == std::io::ErrorKind::NotFound => sleep(POLL).await,
                outcome => break outcome?,
            }
        };
        let client = reqwest::Client::builder()
            .unix_socket(socket.path())
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .tls_built_in_root_certs(false)
            .build()?;
        Ok(Self {
            client,
            _socket: socket,
        })
    }

    pub async fn put(&self, path: &str, body: Value) -> Result<()> {
        self.call(Method::PUT, path, body).await
    }

    /// `Paused` or `Resumed`. Resume only after a load or a save: in 1.16, resuming a VM that
    /// was merely paused blocks its vsock for good.
    pub async fn set_state(&self, state: &str) -> Result<()> {
        self.call(Method::PATCH, "/vm", json!({ "state": state }))
            .await
    }

    async fn call(&self, method: Method, path: &str, body: Value) -> Result<()> {
        let url = format!("http://localhost{path}");
        let mut response = loop {
            match self
                .client
                .request(method.clone(), &url)
                .json(&body)
                .send()
                .await
            {
                // The socket exists a moment before it listens.
                Err(error) if error.is_connect() => sleep(POLL).await,
                outcome => break outcome?,
            }
        };
        if response.status().is_success() {
            return Ok(());
        }
        let fault = response.chunk().await?.unwrap_or_default();
        bail!(
            "Firecracker refused {path}: {}",
            String::from_utf8_lossy(&fault)
        )
    }
}

/// Connects to the agent, waiting until it listens.
pub async fn connect_vsock(socket: &Path) -> Result<UnixStream> {
    let socket = ShortPath::to(socket)?;
    loop {
        let mut stream = UnixStream::connect(socket.path()).await?;
        stream
            .write_all(format!("CONNECT {VSOCK_PORT}\n").as_bytes())
            .await?;
        // The agent says nothing before the host does, so all that comes is the reply.
        let mut reply = Vec::with_capacity(32);
        while !reply.ends_with(b"\n") && reply.len() < 32 {
            if !matches!(stream.read_buf(&mut reply).await, Ok(1..)) {
                break;
            }
        }
        if !reply.is_empty() {
            ensure!(reply.starts_with(b"OK "), "vsock answered {reply:?}");
            return Ok(stream);
        }
        sleep(BOOT_POLL).await;
    }
}
