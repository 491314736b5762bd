//! An HTTP request as an event, in API Gateway's two payload formats.

use std::collections::BTreeMap;

use axum::http::header::CONTENT_TYPE;
use axum::http::request::Parts;
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use fcfaas_engine::request::Request;
use fcfaas_model::catalog::ACCOUNT;
use jiff::Timestamp;
use percent_encoding::percent_decode_str;
use serde_json::{Map, Value, json};

use super::Address;
use crate::extract::header_text;
use crate::server::Peer;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Format {
    V1,
    V2,
}

type Lists = BTreeMap<String, Vec<String>>;

pub(super) fn make(
    format: Format,
    address: &Address,
    parts: &Parts,
    body: &[u8],
    request: &Request,
    access_key: Option<String>,
) -> String {
    let peer = parts.extensions.get::<Peer>();
    let source_ip = peer
        .map(|peer| peer.0.ip().to_canonical().to_string())
        .unwrap_or_default();
    let mut headers = lists(
        (parts.headers.iter())
            .map(|(name, value)| (name, String::from_utf8_lossy(value.as_bytes()))),
    );
    // These headers describe only the client's connection to the daemon.
    headers
        .retain(|name, _| !["connection", "expect", "transfer-encoding"].contains(&name.as_str()));
    // Web framework adapters split the host at a colon, which would break an IPv6 address.
    for host in headers.get_mut("host").into_iter().flatten() {
        *host = host.replace("[::1]", "localhost");
    }
    let first = |name: &str| headers.get(name).and_then(|values| values.first().cloned());
    let host = first("host").unwrap_or_default();
    let user_agent = first("user-agent").unwrap_or_default();
    let port = host
        .rsplit_once(':')
        .and_then(|(_, port)| port.parse::<u16>().ok());
    let usual_port = if address.scheme == "https" { 443 } else { 80 };
    headers
        .entry("x-forwarded-for".into())
        .or_default()
        .push(source_ip.clone());
    let port = port.unwrap_or(usual_port);
    let length = (!body.is_empty()).then(|| body.len().to_string());
    for (name, value) in [
        ("x-forwarded-proto", Some(address.scheme.to_owned())),
        ("x-forwarded-port", Some(port.to_string())),
        ("x-amzn-trace-id", request.trace_id.clone()),
        ("content-length", length),
    ] {
        headers
            .entry(name.into())
            .or_insert_with(|| value.into_iter().collect());
    }
    headers.retain(|_, values| !values.is_empty());

    let raw_query = parts.uri.query().unwrap_or_default();
    let query = lists(form_urlencoded::parse(raw_query.as_bytes()));
    let (method, protocol) = (parts.method.as_str(), format!("{:?}", parts.version));
    let path = percent_decode_str(&address.path).decode_utf8_lossy();
    let now = Timestamp::now();
    let time = now.strftime("%d/%b/%Y:%H:%M:%S +0000").to_string();
    let epoch = now.as_millisecond();
    let text = as_text(parts, body);
    let mut event = match format {
        Format::V2 => {
            let cookies = headers.remove("cookie").unwrap_or_default();
            let cookies: Vec<_> = cookies
                .iter()
                .flat_map(|line| line.split(';'))
                .map(str::trim)
                .collect();
            let mut event = json!({
                "version": "2.0",
                "routeKey": "$default",
                "rawPath": address.path,
                "rawQueryString": raw_query,
                "headers": each(&headers, |values| values.join(",")),
                "requestContext": {
                    "routeKey": "$default",
                    "http": {
                        "method": method, "path": path, "protocol": protocol,
                        "sourceIp": source_ip, "userAgent": user_agent,
                    },
                    "time": time,
                    "timeEpoch": epoch,
                },
            });
            if !cookies.is_empty() {
                event["cookies"] = cookies.into();
            }
            if !query.is_empty() {
                event["queryStringParameters"] = each(&query, |values| values.join(","));
            }
            event
        }
        Format::V1 => {
            let last = |values: &[String]| values.last().cloned().unwrap_or_default();
            let query = (!query.is_empty()).then_some(&query);
            json!({
                "version": "1.0",
                "resource": "/{proxy+}",
                "path": address.path,
                "httpMethod": method,
                "headers": each(&headers, last),
                "multiValueHeaders": headers,
                "queryStringParameters": query.map(|query| each(query, last)),
                "multiValueQueryStringParameters": query,
                "pathParameters": {"proxy": path.trim_start_matches('/')},
                "stageVariables": null,
                "requestContext": {
                    "resourcePath": "/{proxy+}",
                    "httpMethod": method, "path": address.path, "protocol": protocol,
                    "identity": {"sourceIp": source_ip, "userAgent": user_agent},
                    "requestTime": time,
                    "requestTimeEpoch": epoch,
                },
                "body": null,
            })
        }
    };
    for (field, value) in [
        ("accountId", "anonymous"),
        ("apiId", &address.id),
        ("domainName", &host),
        ("domainPrefix", &address.id),
        ("requestId", &request.id),
        ("stage", "$default"),
    ] {
        event["requestContext"][field] = value.into();
    }
    if let Some(key) = access_key {
        let arn = format!("arn:aws:iam::{ACCOUNT}:user/{key}");
        event["requestContext"]["accountId"] = ACCOUNT.into();
        event["requestContext"]["authorizer"]["iam"] = json!({
            "accessKey": key, "accountId": ACCOUNT, "callerId": key, "userId": key, "userArn": arn,
            "cognitoIdentity": null, "principalOrgId": null,
        });
    }
    event["isBase64Encoded"] = text.is_none().into();
    if !body.is_empty() {
        event["body"] = text
            .map_or_else(|| BASE64.encode(body), str::to_owned)
            .into();
    }
    event.to_string()
}

/// `None` if the body must go in base64. As on Lambda, the content type decides; forms are base64.
fn as_text<'a>(parts: &Parts, body: &'a [u8]) -> Option<&'a str> {
    let kind = header_text(&parts.headers, CONTENT_TYPE).and_then(|it| it.split(';').next());
    let kind = kind.unwrap_or_default().trim().to_ascii_lowercase();
    let is_textual = kind.starts_with("text/")
        || ["json", "xml", "javascript"]
            .iter()
            .any(|end| kind.ends_with(end));
    str::from_utf8(body)
        .ok()
        .filter(|_| is_textual || body.is_empty())
}

fn lists(pairs: impl Iterator<Item = (impl ToString, impl ToString)>) -> Lists {
    let mut lists = Lists::new();
    for (name, value) in pairs {
        lists
            .entry(name.to_string())
            .or_default()
            .push(value.to_string());
    }
    lists
}

fn each(lists: &Lists, pick: impl Fn(&[String]) -> String) -> Value {
    let picked = lists
        .iter()
        .map(|(name, values)| (name.clone(), pick(values).into()));
    picked.collect::<Map<_, _>>().into()
}
