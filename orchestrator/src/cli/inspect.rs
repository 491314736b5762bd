//! `list`, `ps`, `network`, `logs` and `dedup`.

use anyhow::{Context, Result};
use fcfaas_engine::instance_table::{InstanceInfo, InstanceState};
use fcfaas_model::catalog::{InitInfo, Name, Shared, VersionId};
use fcfaas_model::text::name_of;
use fcfaas_network::Rule;
use reqwest::Method;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::Client;
use super::client::function_path;
use super::output::{self, size};
use fcfaas_api::wire::FunctionInfo;

pub const FUNCTIONS: &str = "/fcfaas/v1/functions";
pub const INSTANCES: &str = "/fcfaas/v1/instances";

pub fn list(client: &Client, json: bool) -> Result<()> {
    let headings = [
        "NAME",
        "STATE",
        "RUNTIME",
        "HANDLER",
        "ISOLATION",
        "INIT SHARED",
        "MEMORY",
        "SNAPSHOT",
        "STORED",
        "CODE",
    ];
    let row = |function: FunctionInfo| {
        let handler = function.shown_handler().to_owned();
        [
            Name::new(&function.name, &function.tenant).to_string(),
            function.state,
            function.runtime.to_string(),
            handler,
            function.isolation.to_string(),
            shared(function.init.map(|it| it.shared)),
            format!("{} MB", function.memory_mb),
            size(function.snapshot_bytes),
            size(function.stored_bytes),
            size(function.code_bytes),
        ]
    };
    show(client, FUNCTIONS, json, headings, row)?;
    if json { Ok(()) } else { remarks(client, false) }
}

fn shared(shared: Option<Shared>) -> String {
    shared.map_or("-".to_owned(), |it| it.to_string())
}

pub const INSTANCE_HEADINGS: [&str; 12] = [
    "ID",
    "FUNCTION",
    "STATE",
    "ACTIVITY",
    "BACKEND",
    "TRACKER",
    "REQUESTS",
    "REWINDS",
    "LAST REWIND",
    "PRIVATE",
    "STORED",
    "INIT SHARED",
];

pub fn ps(client: &Client, json: bool) -> Result<()> {
    show(client, INSTANCES, json, INSTANCE_HEADINGS, instance_row)?;
    if json { Ok(()) } else { remarks(client, true) }
}

pub fn instance_row(instance: InstanceInfo) -> [String; 12] {
    let last_rewind = match instance.rewinds {
        0 => "-".to_owned(),
        _ => format!(
            "{} µs, {} pages",
            instance.last_rewind_us, instance.last_rewind_pages
        ),
    };
    [
        instance.id,
        qualified(&instance.function, &instance.tenant, instance.version),
        name_of(&instance.state),
        name_of(&instance.activity),
        instance.backend.to_string(),
        instance.tracker.to_string(),
        instance.requests.to_string(),
        instance.rewinds.to_string(),
        last_rewind,
        size(instance.private_bytes),
        size(instance.stored_bytes),
        shared(instance.init_shared),
    ]
}

pub fn qualified(name: &str, tenant: &str, version: VersionId) -> String {
    match version {
        VersionId::Latest => Name::new(name, tenant).to_string(),
        version => format!("{}:{version}", Name::new(name, tenant)),
    }
}

/// Explains each init that is not all shared. `with_health` adds taints and advice.
fn remarks(client: &Client, with_health: bool) -> Result<()> {
    for function in client.get::<Vec<FunctionInfo>>(FUNCTIONS)? {
        let name = Name::new(&function.name, &function.tenant);
        if let Some(text) = function.init.as_ref().and_then(InitInfo::explanation) {
            // On standard error, because scripts parse the table on standard output.
            output::remark(format_args!("{name}: {text}"));
        }
        if !with_health {
            continue;
        }
        for (cause, count) in &function.health.taints {
            let requests = function.starts.values().sum::<u64>();
            output::result(format!(
                "{name}: {count} of {requests} requests tainted: {cause}"
            ))?;
        }
        if let Some(advice) = function.health.advice {
            output::result(format!("{name}: {advice}"))?;
        }
    }
    Ok(())
}

pub fn show<T: DeserializeOwned, const COLUMNS: usize>(
    client: &Client,
    path: &str,
    json: bool,
    headings: [&str; COLUMNS],
    row: impl Fn(T) -> [String; COLUMNS],
) -> Result<()> {
    if json {
        // Print the daemon's JSON untyped, to keep any fields that a newer daemon adds.
        return output::json(&client.get::<Value>(path)?);
    }
    output::table(headings, client.get::<Vec<T>>(path)?.into_iter().map(row))
}

pub fn network(client: &Client, name: &str, json: bool) -> Result<()> {
    let path = function_path(name, "/network")?;
    let headings = ["VERDICT", "TO", "PORTS", "WHY"];
    show(client, &path, json, headings, |rule: Rule| {
        [
            rule.verdict.to_string(),
            rule.to.to_string(),
            rule.ports.to_string(),
            rule.why.to_string(),
        ]
    })
}

/// The fields that the dedup responses for a function and for a workflow have in common.
#[derive(Deserialize)]
struct Deduplicated {
    function: Option<Snapshot>,
    workflow: Option<Snapshot>,
}

#[derive(Deserialize)]
struct Snapshot {
    name: String,
    tenant: String,
    snapshot_bytes: u64,
    stored_bytes: u64,
}

pub fn dedup(client: &Client, name: &str) -> Result<()> {
    let done: Deduplicated = client
        .send_to_either(Method::POST, name, "/dedup")?
        .json()?;
    let is_workflow = done.workflow.is_some();
    let done = (done.function.or(done.workflow)).context("the daemon did not say what it did")?;
    let instances: Vec<InstanceInfo> = client.get(INSTANCES)?;
    let idle = instances
        .into_iter()
        .filter(|it| {
            (&it.function, &it.tenant, it.is_workflow) == (&done.name, &done.tenant, is_workflow)
                && it.state == InstanceState::Deduplicated
        })
        .map(|it| [it.id, size(it.private_bytes), size(it.stored_bytes)]);
    let snapshot = [
        "snapshot".to_owned(),
        size(done.snapshot_bytes),
        size(done.stored_bytes),
    ];
    output::table(["DEDUPLICATED", "SIZE", "STORED"], idle.chain([snapshot]))
}
