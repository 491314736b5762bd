//! Firecracker's HTTP API, and the host's end of its vsock.

use std::path::Path;
use std::time::Duration;

use fcfaas_model::{Error, Result, bail, ensure};
use fcfaas_protocol::VSOCK_PORT;
use reqwest::Method;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::time::{sleep, timeout};

use crate::backend::socket::ShortPath;

const POLL: Duration = Duration::from_millis(1);
/// The delay between attempts to connect to an agent that is not yet listening.
const BOOT_POLL: Duration = Duration::from_millis(10);
/// The time-out of the first attempt to connect to the agent. It doubles each time it expires.
const FIRST_TRY: Duration = Duration::from_secs(1);

pub struct Api {
    client: reqwest::Client,
    _socket: ShortPath,
}

impl Api {
    /// Waits until a starting VMM answers.
    pub async fn connect(socket: &Path) -> Result<Self> {
        let socket = loop {
            match ShortPath::to(socket) {
                Err(error) if error.kind() == std::io::ErrorKind::NotFound => sleep(POLL).await,
                outcome => break outcome?,
            }
        };
        fcfaas_tls::install();
        let client = reqwest::Client::builder()
            .unix_socket(socket.path())
            .no_proxy()
            .pool_idle_timeout(None)
            .redirect(reqwest::redirect::Policy::none())
            .tls_certs_only([])
            .build()
            .map_err(Error::host)?;
        // The socket exists a moment before it listens.
        let version = loop {
            match client.get("http://localhost/version").send().await {
                Err(error) if error.is_connect() => sleep(POLL).await,
                answered => break answered.map_err(Error::host)?,
            }
        };
        // Read the whole body, so that the next call can reuse the connection.
        version.bytes().await.map_err(Error::host)?;
        Ok(Self {
            client,
            _socket: socket,
        })
    }

    pub async fn put(&self, path: &str, body: Value) -> Result<()> {
        self.call(Method::PUT, path, body).await
    }

    /// `state` is `Paused` or `Resumed`. Resume only after a load or a save: in Firecracker 1.16,
    /// resuming a VM that was merely paused blocks its vsock permanently.
    pub async fn set_state(&self, state: &str) -> Result<()> {
        self.call(Method::PATCH, "/vm", json!({ "state": state }))
            .await
    }

    async fn call(&self, method: Method, path: &str, body: Value) -> Result<()> {
        let url = format!("http://localhost{path}");
        let request = self.client.request(method, url).json(&body);
        let mut response = request.send().await.map_err(Error::host)?;
        if response.status().is_success() {
            return Ok(());
        }
        let fault = response.chunk().await.map_err(Error::host)?;
        let fault = String::from_utf8_lossy(fault.as_deref().unwrap_or_default());
        bail!("Firecracker refused {path}: {fault}")
    }
}

/// Connects to the agent, waiting until it listens. Firecracker never times out an attempt that the
/// guest ignores, so this function does. An abandoned attempt does the agent no harm.
pub async fn connect_vsock(socket: &Path) -> Result<UnixStream> {
    let (socket, mut patience) = (ShortPath::to(socket)?, FIRST_TRY);
    loop {
        match timeout(patience, try_vsock(&socket.path())).await {
            Ok(Ok(None)) => sleep(BOOT_POLL).await,
            Ok(Ok(Some(stream))) => return Ok(stream),
            Ok(Err(error)) => return Err(error),
            Err(_) => patience = patience.saturating_mul(2),
        }
    }
}

/// `None` if the guest refuses the connection.
async fn try_vsock(socket: &Path) -> Result<Option<UnixStream>> {
    let mut stream = UnixStream::connect(socket).await?;
    stream
        .write_all(format!("CONNECT {VSOCK_PORT}\n").as_bytes())
        .await?;
    // The agent never speaks first, so these reads cannot take any bytes beyond the reply.
    let mut reply = Vec::with_capacity(32);
    while !reply.ends_with(b"\n") && reply.len() < 32 {
        if !matches!(stream.read_buf(&mut reply).await, Ok(1..)) {
            break;
        }
    }
    ensure!(
        reply.is_empty() || reply.starts_with(b"OK "),
        "vsock answered {reply:?}"
    );
    Ok((!reply.is_empty()).then_some(stream))
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::os::unix::net::UnixListener;

    use super::*;

    #[test]
    fn a_connection_that_is_refused_or_never_answered_is_tried_again() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("vsock.sock");
        let listener = UnixListener::bind(&path).unwrap();
        let vmm = std::thread::spawn(move || {
            let mut tries = listener.incoming().flatten().inspect(|it| {
                BufReader::new(it).read_line(&mut String::new()).unwrap();
            });
            drop(tries.next());
            let _ignored = tries.next();
            tries.next().unwrap().write_all(b"OK 1\n").unwrap();
        });
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let connected = runtime
            .block_on(async { timeout(Duration::from_secs(60), connect_vsock(&path)).await });
        connected.unwrap().unwrap();
        vmm.join().unwrap();
    }
}
