//! Webhooks, at which an S3 server posts its buckets' notifications. Such a server cannot sign its
//! requests, so a webhook has a token, which allows nothing but queueing events for one function.

use std::sync::Arc;

use axum::Json;
use axum::extract::Request;
use axum::http::header::AUTHORIZATION;
use axum::http::{HeaderMap, Method, StatusCode};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use fcfaas_control::events::MAX_EVENT_BYTES;
use fcfaas_model::Error;
use fcfaas_model::catalog::{DEFAULT_TENANT, Name, Reference, Target, new_id};
use fcfaas_model::error::NotFound;
use fcfaas_store::Digest;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::bodies::Sender;
use super::error::ApiError;
use super::extract::{Caller, Incoming, header_text};
use super::lambda::new_request;
use super::wire::Webhook;
use super::{Context, Daemon, Reply, run_detached};

const PREFIX: &str = "/fcfaas/v1/webhooks/";

/// Makes a new token, and the earlier one stops working.
pub(super) async fn create(
    context: Context,
    caller: Caller,
    target: Target,
) -> Reply<Json<Webhook>> {
    let mut secret = [0; 32];
    getrandom::fill(&mut secret).map_err(Error::host)?;
    let token = hex::encode(secret);
    let digest = Digest::of(token.as_bytes());
    let edit = context.edit(&target, move |record, qualifier| {
        Ok(record.webhooks.insert(qualifier.to_owned(), digest))
    });
    edit.await?;
    let qualifier = target
        .qualifier
        .map(|it| format!(":{it}"))
        .unwrap_or_default();
    let url = format!("{}{PREFIX}{}{qualifier}", caller.endpoint, target.name);
    Ok(Json(Webhook { url, token }))
}

pub(super) async fn delete(context: Context, target: Target) -> Reply<StatusCode> {
    let edit = context.edit(&target, |record, qualifier| {
        let missing = NotFound("the function has no webhook".to_owned());
        Ok(record.webhooks.remove(qualifier).ok_or(missing)?)
    });
    edit.await.map(|_| StatusCode::NO_CONTENT)
}

pub(super) fn is_call(request: &Request) -> bool {
    request.uri().path().starts_with(PREFIX)
}

/// Answers once the events are stored, so that the server keeps whatever was not.
pub(super) async fn receive(daemon: Arc<Daemon>, request: Request) -> Reply<StatusCode> {
    let (mut parts, body) = request.into_parts();
    let admit = || admit(&daemon, parts.uri.path(), &parts.headers).ok_or(());
    let target = daemon.cluster.find_anywhere(admit).await;
    let target = target
        .map_err(|()| ApiError::access_denied("there is no webhook with this address and token"))?;
    // Servers probe a webhook before they use it.
    if parts.method != Method::POST {
        return Ok(StatusCode::OK);
    }
    parts.extensions.insert(Sender {
        tenant: target.name.tenant.clone(),
        address: parts.uri.path().to_owned(),
    });
    let body = Incoming::new(daemon.clone(), &mut parts, body)
        .read(MAX_EVENT_BYTES)
        .await?;
    let events = events_in(
        &body,
        &daemon
            .registry
            .function(&target.name)?
            .record
            .latest
            .settings
            .region,
    )?;
    run_detached(async move {
        for event in events {
            let mut request = new_request(None);
            (request.id, request.event) = (new_id(), event.into());
            daemon.events.accept(target.clone(), request).await?;
        }
        Ok(StatusCode::OK)
    })
    .await
}

fn admit(daemon: &Daemon, path: &str, headers: &HeaderMap) -> Option<Target> {
    let text = percent_encoding::percent_decode_str(path.strip_prefix(PREFIX)?).decode_utf8_lossy();
    let reference = Reference::parse(&text, None).ok()?;
    let target = Target {
        name: Name::new(reference.name, reference.tenant.unwrap_or(DEFAULT_TENANT)),
        qualifier: reference.qualifier.map(str::to_owned),
    };
    let token = match header_text(headers, AUTHORIZATION)?.split_once(' ')? {
        ("Bearer", token) => token.to_owned(),
        ("Basic", pair) => String::from_utf8(BASE64.decode(pair).ok()?)
            .ok()?
            .split_once(':')?
            .1
            .to_owned(),
        _ => return None,
    };
    let entry = daemon.registry.function(&target.name).ok()?;
    let known = entry.record.webhooks.get(target.qualifier_or_latest())?;
    (*known == Digest::of(token.as_bytes())).then_some(target)
}

/// One event for each record, as S3 sends them to a function.
fn events_in(body: &[u8], region: &str) -> Reply<Vec<String>> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Notification {
        records: Vec<Map<String, Value>>,
    }
    if body.is_empty() {
        return Ok(Vec::new());
    }
    let notification: Notification = serde_json::from_slice(body).map_err(|error| {
        ApiError::invalid_content(format!(
            "a webhook takes S3's notifications, which have Records: {error}"
        ))
    })?;
    let records = notification.records.into_iter().map(Value::from);
    Ok(records
        .map(|it| json!({"Records": [as_on_aws(it, region)]}).to_string())
        .collect())
}

/// Handlers and their libraries check the source and the name, and take the key's slashes as plain.
fn as_on_aws(mut record: Value, region: &str) -> Value {
    if record["awsRegion"].as_str().is_none_or(str::is_empty) {
        record["awsRegion"] = region.into();
    }
    record["eventSource"] = "aws:s3".into();
    if let Some(Value::String(name)) = record.get_mut("eventName") {
        *name = name.trim_start_matches("s3:").to_owned();
    }
    let is_creation = record["eventName"]
        .as_str()
        .is_some_and(|it| it.starts_with("ObjectCreated"));
    if let Some(Value::Object(object)) = record.pointer_mut("/s3/object").filter(|_| is_creation) {
        // MinIO leaves out the size of an empty object.
        object.entry("size").or_insert(0.into());
    }
    if let Some(Value::String(key)) = record.pointer_mut("/s3/object/key") {
        *key = key.replace("%2F", "/");
    }
    record
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn minios_record_of_an_empty_object_becomes_s3s() {
        let record = json!({
            "eventSource": "minio:s3", "awsRegion": "", "eventName": "s3:ObjectCreated:Put",
            "s3": {"object": {"key": "a%2Fb+c"}},
        });
        let posted = json!({"Key": "bucket/a/b c", "Records": [record, record]}).to_string();
        let expected = json!({"Records": [{
            "eventSource": "aws:s3", "awsRegion": "eu-west-1", "eventName": "ObjectCreated:Put",
            "s3": {"object": {"key": "a/b+c", "size": 0}},
        }]});
        let events = events_in(posted.as_bytes(), "eu-west-1").unwrap();
        let events = events
            .iter()
            .map(|it| serde_json::from_str::<Value>(it).unwrap());
        assert_eq!(Vec::from_iter(events), [expected.clone(), expected]);
    }
}
