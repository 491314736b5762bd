//! A server on loopback that answers in each of AWS's protocols.

use std::io::{self, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::process::Command;
use std::sync::Arc;
use std::{fs, thread};

use anyhow::Result;
use fcfaas_protocol::network::HOST_NAME;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use tempfile::TempDir;

use crate::http::Request;
use crate::package;

/// The text that every workload finds in its answer, or as that answer's request id.
pub(super) const ANSWER: &str = "shipped";

/// A self-signed certificate for the name by which functions reach the host.
pub(super) struct Identity {
    pub certificate: String,
    config: Arc<ServerConfig>,
}

impl Identity {
    pub fn new() -> Result<Self> {
        let folder = TempDir::new()?;
        let mut openssl = Command::new("openssl");
        openssl.args("req -x509 -newkey rsa:2048 -nodes -subj /CN=stub".split(' '));
        openssl.args(["-keyout", "key.pem", "-out", "certificate.pem", "-addext"]);
        openssl.arg(format!("subjectAltName=DNS:{HOST_NAME}"));
        package::run(openssl.current_dir(&folder))?;
        let certificate = fs::read_to_string(folder.path().join("certificate.pem"))?;
        let chain = vec![CertificateDer::from_pem_slice(certificate.as_bytes())?];
        let key = PrivateKeyDer::from_pem_file(folder.path().join("key.pem"))?;
        let config = ServerConfig::builder_with_provider(fcfaas_tls::provider())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, key)?;
        Ok(Self {
            certificate,
            config: Arc::new(config),
        })
    }
}

/// A running stub server. It serves until the benchmark ends.
pub(super) struct Stub {
    pub port: u16,
    pub url: String,
}

impl Stub {
    /// Starts the server. Without `keeps_alive`, it tells clients to reconnect for each call.
    pub fn start(identity: Option<&Identity>, keeps_alive: bool) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let port = listener.local_addr()?.port();
        let scheme = if identity.is_some() { "https" } else { "http" };
        let config = identity.map(|it| it.config.clone());
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let config = config.clone();
                // Ignore errors: a rewind cuts connections short, and a real failure shows in the
                // function.
                thread::spawn(move || drop(accept(client, config, keeps_alive)));
            }
        });
        let url = format!("{scheme}://{HOST_NAME}:{port}");
        Ok(Self { port, url })
    }
}

fn accept(client: TcpStream, tls: Option<Arc<ServerConfig>>, keeps_alive: bool) -> Result<()> {
    client.set_nodelay(true)?;
    let Some(config) = tls else {
        return Ok(serve(client, keeps_alive)?);
    };
    let client = StreamOwned::new(ServerConnection::new(config)?, client);
    Ok(serve(client, keeps_alive)?)
}

fn serve(client: impl Read + Write, keeps_alive: bool) -> io::Result<()> {
    let mut client = BufReader::new(client);
    while let Some(request) = Request::read(&mut client)? {
        let (header, text) = (
            |name: &str| request.header(name),
            String::from_utf8_lossy(&request.body),
        );
        let (kind, body) = answer(&request.head[0], header, &text);
        let connection = if keeps_alive { "keep-alive" } else { "close" };
        let head = format!(
            "HTTP/1.1 200 OK\r\nConnection: {connection}\r\nx-amzn-RequestId: {ANSWER}\r\n{kind}\
             Content-Length: {}\r\n\r\n",
            body.len()
        );
        let stream = client.get_mut();
        stream.write_all(&[head.as_bytes(), &body].concat())?;
        stream.flush()?;
    }
    Ok(())
}

/// Returns the response's extra header lines and its body.
fn answer<'a>(
    first_line: &str,
    header: impl Fn(&str) -> Option<&'a str>,
    request: &str,
) -> (&'static str, Vec<u8>) {
    const EMPTY_CBOR_MAP: u8 = 0xa0;
    let action = request.split('&').find_map(|it| it.strip_prefix("Action="));
    let text = match (header("x-amz-target"), action) {
        _ if header("smithy-protocol").is_some() => {
            return ("smithy-protocol: rpc-v2-cbor\r\n", vec![EMPTY_CBOR_MAP]);
        }
        (Some(target), _) if target.starts_with("DynamoDB") => {
            format!(r#"{{"Item":{{"id":{{"S":"1"}},"state":{{"S":"{ANSWER}"}}}}}}"#)
        }
        (_, Some(action)) => format!(
            "<{action}Response><{action}Result/><ResponseMetadata><RequestId>{ANSWER}\
             </RequestId></ResponseMetadata></{action}Response>"
        ),
        _ if first_line.starts_with("GET /orders") => ANSWER.to_owned(),
        _ => "{}".to_owned(),
    };
    ("", text.into())
}
