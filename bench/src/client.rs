//! The daemon's HTTP API.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use parking_lot::Mutex;
use reqwest::header::HeaderMap;
use reqwest::{Method, StatusCode};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use crate::interruption;

/// The daemon's version and backend.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Host {
    pub version: String,
    pub commit: Option<String>,
    pub backend: String,
    pub vmm: Option<String>,
    pub emulated: bool,
}

/// The daemon's memory budget, and the size of a small instance.
#[derive(Deserialize)]
pub(crate) struct Capacity {
    pub memory: Budget,
    pub small_instance_bytes: u64,
    pub is_refilling: bool,
}

#[derive(Deserialize)]
pub(crate) struct Budget {
    pub budget_bytes: u64,
    pub charged_bytes: u64,
}

#[derive(Deserialize)]
pub(crate) struct PoolLoad {
    pub running: usize,
}

impl Host {
    pub fn has_vms(&self) -> bool {
        self.backend != "process"
    }
}

#[derive(Debug, Deserialize)]
pub(crate) struct Deployed {
    pub runtime: String,
    pub handler: String,
    pub isolation: String,
    pub warnings: Vec<String>,
    /// The boot time of the function's base, measured at this deploy or an earlier one.
    pub boot_ms: f64,
    pub init_ms: f64,
    pub init: Option<Init>,
}

/// How much of a function's init is shared.
#[derive(Debug, Deserialize)]
pub(crate) struct Init {
    pub shared: String,
    /// The reason why not all of init is shared.
    pub cause: Option<String>,
    pub repeated_ms: f64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Function {
    pub name: String,
    pub snapshot_bytes: u64,
    pub stored_bytes: u64,
    pub runtime_bytes: u64,
    pub code_bytes: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Instance {
    pub id: String,
    pub function: String,
    pub state: String,
    pub activity: String,
    pub tracker: String,
    pub requests: u64,
    pub rewinds: u64,
    pub last_rewind_us: u64,
    pub last_rewind_pages: u64,
    pub last_rewind_steps_us: BTreeMap<String, u64>,
    pub private_bytes: u64,
    pub stored_bytes: u64,
}

/// The kind of start that a request waited for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Start {
    Warm,
    Clone,
    Wake,
    Boot,
}

pub(crate) struct Reply<T> {
    pub result: T,
    pub instance: String,
    pub start: Start,
    /// Whether a clone came from the pool.
    pub is_pooled: bool,
    /// The time of each phase. It is empty unless the request asked for it.
    pub phases: Phases,
}

/// The milliseconds of each phase of a start, by name.
pub(crate) type Phases = BTreeMap<String, f64>;

impl<T> Reply<T> {
    pub fn map<U>(self, read: impl FnOnce(T) -> Result<U>) -> Result<Reply<U>> {
        Ok(Reply {
            result: read(self.result)?,
            instance: self.instance,
            start: self.start,
            is_pooled: self.is_pooled,
            phases: self.phases,
        })
    }
}

impl Reply<Vec<u8>> {
    pub fn parsed<T: DeserializeOwned>(self) -> Result<Reply<T>> {
        self.map(|result| parse_json(&result))
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the daemon answered {status}: {message}")]
pub(crate) struct Refusal {
    pub status: StatusCode,
    message: String,
}

pub(crate) fn is_throttled(error: &anyhow::Error) -> bool {
    (error.downcast_ref::<Refusal>()).is_some_and(|it| it.status == StatusCode::TOO_MANY_REQUESTS)
}

/// One keep-alive connection. Its runtime has no thread of its own: the calling thread does all
/// the I/O, because the wake-ups of another thread would be counted in the measured time.
struct Connection {
    http: reqwest::Client,
    runtime: Runtime,
}

impl Connection {
    fn new() -> Result<Self> {
        fcfaas_tls::install();
        // The daemon is reached by plain HTTP, and loading the system's certificates is slow.
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]);
        Ok(Self {
            http: http.pool_idle_timeout(Duration::from_secs(15)).build()?,
            runtime: tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()?,
        })
    }
}

/// A blocking client. It keeps one connection for each thread that calls it at the same time.
pub(crate) struct Client {
    idle: Mutex<Vec<Connection>>,
    endpoint: String,
}

impl Client {
    pub fn new(endpoint: &str) -> Self {
        Self {
            idle: Mutex::default(),
            endpoint: endpoint.trim_end_matches('/').to_owned(),
        }
    }

    pub fn host(&self) -> Result<Host> {
        self.get("host")
            .with_context(|| format!("cannot reach {}", self.endpoint))
    }

    pub fn capacity(&self) -> Result<Capacity> {
        self.get("host")
    }

    pub fn deploy(&self, name: &str, zip: &[u8], settings: &Value) -> Result<Deployed> {
        self.deploy_with(name, zip, settings, false)
    }

    pub fn deploy_with(
        &self,
        name: &str,
        zip: &[u8],
        settings: &Value,
        snap_start: bool,
    ) -> Result<Deployed> {
        let mut body = json!({"zip": BASE64_STANDARD.encode(zip), "settings": settings});
        if snap_start {
            body["snap_start"] = true.into();
        }
        parse_json(&self.call(Method::PUT, &format!("functions/{name}"), body.to_string())?)
    }

    /// `vcpus` is left to the daemon if it is `None`.
    pub fn deploy_workflow(
        &self,
        name: &str,
        definition: &Value,
        of_type: &str,
        vcpus: Option<u32>,
    ) -> Result<()> {
        let settings = json!({"type": of_type, "vcpus": vcpus});
        self.deploy_workflow_with(name, definition, settings)
            .map(drop)
    }

    /// Returns the warnings, as JSON.
    pub fn deploy_workflow_with(
        &self,
        name: &str,
        definition: &Value,
        mut settings: Value,
    ) -> Result<String> {
        settings["definition"] = definition.to_string().into();
        let deployed = self.call(
            Method::PUT,
            &format!("workflows/{name}"),
            settings.to_string(),
        )?;
        Ok(parse_json::<Value>(&deployed)?["warnings"].to_string())
    }

    /// Calls an operation of Step Functions.
    pub fn states(&self, operation: &str, fields: &Value) -> Result<Value> {
        let target = format!("AWSStepFunctions.{operation}");
        let (_, answer) = self.send(
            Method::POST,
            "",
            &[("x-amz-target", &target)],
            fields.to_string(),
        )?;
        parse_json(&answer)
    }

    /// Lambda's `Duration` of each request in a function's log, oldest first.
    pub fn reported_millis(&self, name: &str) -> Result<Vec<f64>> {
        let route = format!("functions/{name}/logs");
        let log = String::from_utf8(self.call(Method::GET, &route, String::new())?)?;
        let reports = log.split("\\tDuration: ").skip(1);
        reports
            .map(|rest| Ok(rest.split(' ').next().unwrap_or_default().parse()?))
            .collect()
    }

    pub fn delete(&self, name: &str) -> Result<()> {
        self.command(Method::DELETE, &format!("functions/{name}"))
    }

    pub fn functions(&self) -> Result<Vec<Function>> {
        self.get("functions")
    }

    pub fn function(&self, name: &str) -> Result<Function> {
        let function = self.functions()?.into_iter().find(|it| it.name == name);
        function.with_context(|| format!("the daemon has lost {name}"))
    }

    /// Ends a function's instances, without waiting until they are gone.
    pub fn end_instances(&self, name: &str) -> Result<()> {
        self.command(Method::DELETE, &format!("functions/{name}/instances"))
    }

    /// Deduplicates a function's instances and its snapshot, so that only patches remain.
    pub fn dedup(&self, name: &str) -> Result<()> {
        self.command(Method::POST, &format!("functions/{name}/dedup"))
    }

    /// As `dedup`, but the function keeps its merged memory file.
    pub fn dedup_instances(&self, name: &str) -> Result<()> {
        let route = format!("functions/{name}/dedup?snapshot=false");
        self.command(Method::POST, &route)
    }

    /// The daemon answers once the rewinds of answered requests are over.
    pub fn instances(&self) -> Result<Vec<Instance>> {
        self.get("instances")
    }

    pub fn invoke<T: DeserializeOwned>(&self, name: &str, event: &str) -> Result<Reply<T>> {
        self.invoke_raw(name, event, &[])?.parsed()
    }

    pub fn invoke_raw(
        &self,
        name: &str,
        event: &str,
        headers: &[(&str, &str)],
    ) -> Result<Reply<Vec<u8>>> {
        let route = Self::invoke_route(name);
        let (headers, result) = self.send(Method::POST, &route, headers, event.to_owned())?;
        let header = |name| headers.get(name)?.to_str().ok();
        Ok(Reply {
            result,
            instance: header("x-fcfaas-instance").unwrap_or_default().to_owned(),
            start: serde_json::from_value(header("x-fcfaas-start").into())
                .context("the answer does not say how it started")?,
            is_pooled: header("x-fcfaas-pooled") == Some("true"),
            phases: parse_phases(header("server-timing").unwrap_or_default()),
        })
    }

    pub fn invoke_route(name: &str) -> String {
        format!("2015-03-31/functions/{name}/invocations")
    }

    pub fn send_event(&self, name: &str, event: &str) -> Result<()> {
        self.exchange_with(
            &Self::invoke_route(name),
            &[("x-amz-invocation-type", "Event")],
            event.to_owned(),
        )
    }

    /// Discards all of a function's events, and returns their number.
    pub fn discard_events(&self, name: &str) -> Result<Value> {
        let answer = self.call(
            Method::DELETE,
            &format!("functions/{name}/events"),
            String::new(),
        )?;
        Ok(parse_json::<Value>(&answer)?["count"].take())
    }

    /// Posts a body that many clients share, without copying it.
    pub fn post_shared(&self, route: &str, body: &Bytes) -> Result<()> {
        self.exchange_with(route, &[], body.clone())
    }

    fn exchange_with(
        &self,
        route: &str,
        headers: &[(&str, &str)],
        body: impl Into<reqwest::Body>,
    ) -> Result<()> {
        self.send(Method::POST, route, headers, body).map(drop)
    }

    pub fn loads(&self) -> Result<Vec<PoolLoad>> {
        self.get("load")
    }

    pub fn check_health(&self) -> Result<()> {
        self.send(Method::GET, "healthz", &[], "").map(drop)
    }

    pub fn metrics(&self) -> Result<Vec<u8>> {
        Ok(self.send(Method::GET, "metrics", &[], "")?.1)
    }

    /// Posts `body` to any route, and returns the response's body.
    pub fn exchange(&self, route: &str, body: &str) -> Result<String> {
        let (_, answer) = self.send(Method::POST, route, &[], body.to_owned())?;
        Ok(String::from_utf8(answer)?)
    }

    fn get<T: DeserializeOwned>(&self, route: &str) -> Result<T> {
        parse_json(&self.call(Method::GET, route, String::new())?)
    }

    fn command(&self, method: Method, route: &str) -> Result<()> {
        self.call(method, route, String::new()).map(drop)
    }

    fn call(&self, method: Method, route: &str, body: String) -> Result<Vec<u8>> {
        let (_, answer) = self.send(method, &format!("fcfaas/v1/{route}"), &[], body)?;
        Ok(answer)
    }

    /// Returns the response's headers and body. A refusal or a function's failure is an error.
    fn send(
        &self,
        method: Method,
        route: &str,
        headers: &[(&str, &str)],
        body: impl Into<reqwest::Body>,
    ) -> Result<(HeaderMap, Vec<u8>)> {
        let idle = self.idle.lock().pop();
        let connection = idle.map_or_else(Connection::new, Ok)?;
        let url = format!("{}/{route}", self.endpoint);
        let mut request = connection.http.request(method, url);
        for &(name, value) in headers {
            request = request.header(name, value);
        }
        let outcome = connection.runtime.block_on(async {
            // The runtime does not run between requests. Let it notice a closed connection.
            tokio::task::yield_now().await;
            let mut response = request.body(body).send().await?;
            let headers = std::mem::take(response.headers_mut());
            reqwest::Result::Ok((response.status(), headers, response.bytes().await?))
        });
        self.idle.lock().push(connection);
        interruption::check()?;
        let (status, headers, body) = outcome?;
        let text = || String::from_utf8_lossy(&body);
        if !status.is_success() {
            let json: Value = serde_json::from_slice(&body).unwrap_or_default();
            let message = json["message"].as_str().unwrap_or(&text()).to_owned();
            bail!(Refusal { status, message });
        }
        let failed =
            headers.contains_key("x-amz-function-error") || headers.contains_key("x-fcfaas-failed");
        ensure!(!failed, "the function failed: {}", text());
        Ok((headers, body.into()))
    }
}

/// Reads the value of a `Server-Timing` header.
pub(crate) fn parse_phases(header: &str) -> Phases {
    let phase = |metric: &str| {
        let (name, millis) = metric.split_once(";dur=")?;
        Some((name.to_owned(), millis.parse().ok()?))
    };
    header.split(", ").filter_map(phase).collect()
}

fn parse_json<T: DeserializeOwned>(json: &[u8]) -> Result<T> {
    serde_json::from_slice(json)
        .with_context(|| format!("cannot understand {}", String::from_utf8_lossy(json)))
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn a_connection_is_reused_until_the_server_closes_it() -> Result<()> {
        const REQUESTS: usize = 20;
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let client = Client::new(&format!("http://{}", listener.local_addr()?));
        let (closing, closed) = mpsc::channel();
        // Each response holds the number of its connection.
        std::thread::spawn(move || -> Result<()> {
            for number in 0..2 {
                let (stream, _) = listener.accept()?;
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                for _ in lines.filter(String::is_empty).take(REQUESTS) {
                    let response = format!("HTTP/1.1 200 OK\r\nContent-Length: 1\r\n\r\n{number}");
                    (&stream).write_all(response.as_bytes())?;
                }
                drop(stream);
                closing.send(())?;
            }
            Ok(())
        });
        for number in 0..2 {
            for _ in 0..REQUESTS {
                assert_eq!(client.get::<u8>("any")?, number);
            }
            closed.recv()?;
        }
        Ok(())
    }
}
