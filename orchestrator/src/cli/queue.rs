//! `queue`, through the same calls that an AWS client would make.

use anyhow::{Result, bail};
use fcfaas_model::catalog::tags::EVENT;
use reqwest::Method;
use serde_json::{Value, json};

use super::args::{MappingChoice, QueueAction, QueueArgs};
use super::{Client, output};

const MAPPINGS: &str = "/2015-03-31/event-source-mappings";

pub fn run(client: &Client, action: QueueAction) -> Result<()> {
    let change = |choice: MappingChoice, method, body: Value, done: &str| {
        let id = choose(client, &choice.mapping)?;
        client.send(
            client
                .request(method, &format!("{MAPPINGS}/{id}"))
                .json(&body),
        )?;
        output::result(format!("{done} {id}"))
    };
    match action {
        QueueAction::Add(args) => add(client, &args),
        QueueAction::List { json: true } => output::json(&all(client)?),
        QueueAction::List { json: false } => list(client),
        QueueAction::Pause(it) => change(it, Method::PUT, json!({"Enabled": false}), "paused"),
        QueueAction::Resume(it) => change(it, Method::PUT, json!({"Enabled": true}), "resumed"),
        QueueAction::Delete(it) => change(it, Method::DELETE, json!({}), "deleted"),
    }
}

fn add(client: &Client, args: &QueueArgs) -> Result<()> {
    let filters = Vec::from_iter(args.filters.iter().map(|it| json!({"Pattern": it})));
    let fields = json!({
        "FunctionName": args.function,
        "EventSourceArn": args.queue,
        "BatchSize": if args.unwrap { 1 } else { args.batch_size },
        "MaximumBatchingWindowInSeconds": args.window,
        "ScalingConfig": {"MaximumConcurrency": args.max_concurrency},
        "FilterCriteria": {"Filters": filters},
        "Tags": args.unwrap.then(|| json!({EVENT: "body"})),
    });
    let mapping: Value = client.json(client.request(Method::POST, MAPPINGS).json(&fields))?;
    output::result(text(&mapping, "UUID"))
}

fn all(client: &Client) -> Result<Vec<Value>> {
    let (mut all, mut marker) = (Vec::new(), None::<String>);
    loop {
        let page: Value = client.json(
            client
                .request(Method::GET, MAPPINGS)
                .query(&[("Marker", &marker)]),
        )?;
        all.extend(
            page["EventSourceMappings"]
                .as_array()
                .into_iter()
                .flatten()
                .cloned(),
        );
        marker = page["NextMarker"].as_str().map(str::to_owned);
        if marker.is_none() {
            return Ok(all);
        }
    }
}

fn text<'m>(mapping: &'m Value, field: &str) -> &'m str {
    mapping[field].as_str().unwrap_or_default()
}

fn function_of(mapping: &Value) -> &str {
    text(mapping, "FunctionArn")
        .rsplit(":function:")
        .next()
        .unwrap_or_default()
}

fn queue_of(mapping: &Value) -> &str {
    text(mapping, "EventSourceArn")
        .rsplit(':')
        .next()
        .unwrap_or_default()
}

/// Says which queues are still mapped to a deleted function. As on Lambda, mappings outlive it.
pub fn remark_on_mappings_of(client: &Client, function: &str) {
    let mappings = all(client).unwrap_or_default();
    // A mapping may name a version or an alias, which goes with its function.
    let is_left = |it: &&Value| {
        let qualifier = function_of(it).strip_prefix(function);
        qualifier.is_some_and(|it| it.is_empty() || it.starts_with(':'))
    };
    for mapping in mappings.iter().filter(is_left) {
        let (queue, id) = (queue_of(mapping), text(mapping, "UUID"));
        output::remark(format!(
            "the queue {queue} is still mapped to it; `fcfaas queue delete {id}` ends that"
        ));
    }
}

/// The id of the one mapping that has `wanted` as its id, its function or its queue.
fn choose(client: &Client, wanted: &str) -> Result<String> {
    let mut found = all(client)?;
    found.retain(|it| [text(it, "UUID"), function_of(it), queue_of(it)].contains(&wanted));
    match &found[..] {
        [only] => Ok(text(only, "UUID").to_owned()),
        [] => bail!(
            "no mapping has the id, function or queue {wanted}; `fcfaas queue list` shows what there is"
        ),
        _ => bail!("{wanted} has several mappings; give the id that `fcfaas queue list` shows"),
    }
}

fn list(client: &Client) -> Result<()> {
    let row = |it: &Value| {
        [
            text(it, "UUID"),
            function_of(it),
            queue_of(it),
            &it["BatchSize"].to_string(),
            if it["State"] == "Enabled" {
                "enabled"
            } else {
                "paused"
            },
            text(it, "LastProcessingResult"),
        ]
        .map(str::to_owned)
    };
    let headings = ["ID", "FUNCTION", "QUEUE", "BATCH", "STATE", "LAST RESULT"];
    output::table(headings, all(client)?.iter().map(row))
}
