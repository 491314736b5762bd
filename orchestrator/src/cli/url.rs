//! `url`, through the same calls that an AWS client would make.

use anyhow::Result;
use fcfaas_model::catalog::tags::PAYLOAD_FORMAT;
use fcfaas_model::catalog::{InvokeMode, Reference};
use reqwest::Method;
use serde_json::{Map, Value, json};

use super::args::UrlArgs;
use super::client::Absent;
use super::{Client, output};

/// Prints the function's URL, creating it if need be. Settings without a flag are unchanged.
pub fn run(client: &Client, args: UrlArgs) -> Result<()> {
    let function = Reference::parse(&args.name, None)?;
    let name = function.tenant.map_or(function.name.to_owned(), |it| {
        format!("{}+{it}", function.name)
    });
    let request =
        |method| client.request(method, &format!("/2021-10-31/functions/{}/url", args.name));
    if args.delete {
        client.send(request(Method::DELETE))?;
        return output::result(format!("deleted the URL of {}", args.name));
    }
    if let Some(format) = args.payload_format {
        let tag = client.request(Method::POST, &format!("/2017-03-31/tags/{name}"));
        client.send(tag.json(&json!({"Tags": {PAYLOAD_FORMAT: format}})))?;
    }
    let mut fields = Map::new();
    if let Some(streams) = args.stream {
        let mode = if streams {
            InvokeMode::ResponseStream
        } else {
            InvokeMode::Buffered
        };
        fields.insert("InvokeMode".to_owned(), json!(mode));
    }
    if let Some(is_signed) = args.signed {
        let auth_type = if is_signed { "AWS_IAM" } else { "NONE" };
        fields.insert("AuthType".to_owned(), json!(auth_type));
    }
    let config: Value = match client.json(request(Method::PUT).json(&fields)) {
        Err(error) if error.is::<Absent>() => {
            fields.entry("AuthType").or_insert(json!("NONE"));
            let created = client.json(request(Method::POST).json(&fields))?;
            if args.signed.is_none() {
                output::remark("Anyone who can reach this URL may call it; --signed changes that.");
            }
            created
        }
        updated => updated?,
    };
    output::result(config["FunctionUrl"].as_str().unwrap_or_default())
}
