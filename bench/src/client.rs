//! The daemon's HTTP API.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use ureq::http::{Response, StatusCode};
use ureq::{Agent, Body};

use crate::interruption;

/// What the daemon says of itself.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Host {
    pub version: String,
    pub commit: Option<String>,
    pub backend: String,
    pub vmm: Option<String>,
    pub emulated: bool,
}

/// What it says of its room for instances.
#[derive(Deserialize)]
pub(crate) struct Capacity {
    pub memory: Budget,
    pub small_instance_bytes: u64,
    pub is_refilling: bool,
}

#[derive(Deserialize)]
pub(crate) struct Budget {
    pub budget_bytes: u64,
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
    /// What its base took when it was booted, for this deploy or an earlier one.
    pub boot_ms: f64,
    pub init_ms: f64,
    pub init: Option<Init>,
}

/// How much of a function's init is shared.
#[derive(Debug, Deserialize)]
pub(crate) struct Init {
    pub shared: String,
    /// Why it is not all.
    pub cause: Option<String>,
    pub repeated_ms: f64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Function {
    pub name: String,
    pub snapshot_bytes: u64,
    pub stored_bytes: u64,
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

/// What a request waited for.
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
    /// Empty unless they were asked for.
    pub phases: Phases,
}

/// Milliseconds, by name.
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
        self.map(|result| understand(&result))
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the daemon answered {status}: {message}")]
pub(crate) struct Refusal {
    pub status: StatusCode,
    message: String,
}

/// One keep-alive connection.
pub(crate) struct Client {
    agent: Agent,
    endpoint: String,
}

impl Client {
    pub fn new(endpoint: &str) -> Self {
        let config = Agent::config_builder()
            .proxy(None)
            .http_status_as_error(false);
        Self {
            agent: config.build().into(),
            endpoint: endpoint.trim_end_matches('/').to_owned(),
        }
    }

    pub fn host(&self) -> Result<Host> {
        let response = self.agent.get(self.url("host")).call();
        parse(&mut response.with_context(|| format!("cannot reach {}", self.endpoint))?)
    }

    pub fn capacity(&self) -> Result<Capacity> {
        parse(&mut self.agent.get(self.url("host")).call()?)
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
        let request = self.agent.put(self.url(&format!("functions/{name}")));
        parse(&mut request.send(body.to_string())?)
    }

    /// `vcpus` is left to the daemon if it is `None`.
    pub fn deploy_workflow(
        &self,
        name: &str,
        definition: &Value,
        vcpus: Option<u32>,
    ) -> Result<()> {
        let body = json!({"definition": definition.to_string(), "vcpus": vcpus});
        let request = self.agent.put(self.url(&format!("workflows/{name}")));
        read(&mut request.send(body.to_string())?).map(drop)
    }

    /// Lambda's `Duration` of each request in a function's log, oldest first.
    pub fn reported_millis(&self, name: &str) -> Result<Vec<f64>> {
        let log = read(
            &mut self
                .agent
                .get(self.url(&format!("functions/{name}/logs")))
                .call()?,
        )?;
        let reports = log.split("\\tDuration: ").skip(1);
        reports
            .map(|rest| Ok(rest.split(' ').next().unwrap_or_default().parse()?))
            .collect()
    }

    pub fn delete(&self, name: &str) -> Result<()> {
        let request = self.agent.delete(self.url(&format!("functions/{name}")));
        read(&mut request.call()?).map(drop)
    }

    pub fn functions(&self) -> Result<Vec<Function>> {
        parse(&mut self.agent.get(self.url("functions")).call()?)
    }

    pub fn function(&self, name: &str) -> Result<Function> {
        let function = self.functions()?.into_iter().find(|it| it.name == name);
        function.with_context(|| format!("the daemon has lost {name}"))
    }

    /// It does not wait for them to go.
    pub fn end_instances(&self, name: &str) -> Result<()> {
        let request = self
            .agent
            .delete(self.url(&format!("functions/{name}/instances")));
        read(&mut request.call()?).map(drop)
    }

    /// Leaves only patches of a function's instances and of its snapshot.
    pub fn dedup(&self, name: &str) -> Result<()> {
        self.post(&format!("functions/{name}/dedup"))
    }

    /// As `dedup`, but the function keeps its merged memory file.
    pub fn dedup_instances(&self, name: &str) -> Result<()> {
        self.post(&format!("functions/{name}/dedup?snapshot=false"))
    }

    /// The daemon answers once the rewinds of answered requests are over.
    pub fn instances(&self) -> Result<Vec<Instance>> {
        parse(&mut self.agent.get(self.url("instances")).call()?)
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
        let url = format!("{}/2015-03-31/functions/{name}/invocations", self.endpoint);
        let request = headers
            .iter()
            .fold(self.agent.post(url), |it, (name, value)| {
                it.header(*name, *value)
            });
        let mut response = request.send(event)?;
        let result = read_bytes(&mut response)?;
        let header = |name| response.headers().get(name)?.to_str().ok();
        Ok(Reply {
            result,
            instance: header("x-fcfaas-instance").unwrap_or_default().to_owned(),
            start: serde_json::from_value(header("x-fcfaas-start").into())
                .context("the answer does not say how it started")?,
            is_pooled: header("x-fcfaas-pooled") == Some("true"),
            phases: parse_phases(header("server-timing").unwrap_or_default()),
        })
    }

    /// Posts `body` to any route, and gives the answer's.
    pub fn exchange(&self, route: &str, body: &str) -> Result<String> {
        read(
            &mut self
                .agent
                .post(format!("{}/{route}", self.endpoint))
                .send(body)?,
        )
    }

    fn post(&self, route: &str) -> Result<()> {
        read(&mut self.agent.post(self.url(route)).send_empty()?).map(drop)
    }

    fn url(&self, route: &str) -> String {
        format!("{}/fcfaas/v1/{route}", self.endpoint)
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

fn read_bytes(response: &mut Response<Body>) -> Result<Vec<u8>> {
    interruption::check()?;
    let bytes = response.body_mut().read_to_vec()?;
    let (status, text) = (response.status(), || String::from_utf8_lossy(&bytes));
    if !status.is_success() {
        let body: Value = serde_json::from_slice(&bytes).unwrap_or_default();
        let message = body["message"].as_str().map_or_else(text, Into::into);
        bail!(Refusal {
            status,
            message: message.into_owned()
        });
    }
    let has = |name| response.headers().contains_key(name);
    let failed = has("x-amz-function-error") || has("x-fcfaas-failed");
    ensure!(!failed, "the function failed: {}", text());
    Ok(bytes)
}

fn read(response: &mut Response<Body>) -> Result<String> {
    Ok(String::from_utf8(read_bytes(response)?)?)
}

fn parse<T: DeserializeOwned>(response: &mut Response<Body>) -> Result<T> {
    understand(&read_bytes(response)?)
}

fn understand<T: DeserializeOwned>(json: &[u8]) -> Result<T> {
    serde_json::from_slice(json)
        .with_context(|| format!("cannot understand {}", String::from_utf8_lossy(json)))
}
