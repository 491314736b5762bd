//! A function's whole life, through the AWS SDK for Rust.

use std::fs;
use std::time::Duration;

use aws_sdk_lambda::client::Waiters;
use aws_sdk_lambda::config::{Credentials, Region};
use aws_sdk_lambda::primitives::Blob;
use aws_sdk_lambda::types::{
    FunctionCode, InvocationType, InvokeWithResponseStreamResponseEvent as Event, Runtime, State,
};
use aws_sdk_lambda::{Client, Config};

use super::zip;
use crate::daemon::Daemon;
use crate::packages;

const NAME: &str = "sdk";
const PATIENCE: Duration = Duration::from_secs(300);

pub fn the_rust_sdk_drives_a_functions_life(daemon: &mut Daemon) {
    let config = Config::builder()
        .endpoint_url(&daemon.endpoint)
        .region(Region::new("us-east-1"))
        .credentials_provider(Credentials::new("dummy", "dummy", None, None, "test"))
        .http_client(aws_smithy_http_client::Builder::new().build_http());
    let runtime = tokio::runtime::Runtime::new().unwrap();
    runtime.block_on(life(Client::from_conf(config.build())));
}

async fn life(lambda: Client) {
    let package = |source: &str| Blob::new(zip(&[("index.js", source)]));
    let first = FunctionCode::builder().zip_file(package("exports.handler = async () => 1"));
    let create = lambda
        .create_function()
        .function_name(NAME)
        .code(first.build());
    let create = create
        .runtime(Runtime::Nodejs18x)
        .handler("index.handler")
        .timeout(180);
    let created = create
        .role("any")
        .tags("team", "a")
        .publish(true)
        .send()
        .await
        .unwrap();
    assert_eq!(
        (created.state(), created.version()),
        (Some(&State::Pending), Some("1"))
    );
    lambda
        .wait_until_function_active_v2()
        .function_name(NAME)
        .wait(PATIENCE)
        .await
        .unwrap();
    let alias = lambda
        .create_alias()
        .function_name(NAME)
        .name("live")
        .function_version("1");
    alias.send().await.unwrap();

    let streamer = fs::read_to_string(packages::function("stream/index.js")).unwrap();
    let update = lambda
        .update_function_code()
        .function_name(NAME)
        .zip_file(package(&streamer));
    update.send().await.unwrap();
    lambda
        .update_function_configuration()
        .function_name(NAME)
        .description("d")
        .send()
        .await
        .unwrap();
    lambda
        .wait_until_function_updated_v2()
        .function_name(NAME)
        .wait(PATIENCE)
        .await
        .unwrap();
    let invoke = || lambda.invoke().function_name(NAME);
    let old = invoke().qualifier("live").send().await.unwrap();
    assert_eq!(
        (old.executed_version(), old.payload()),
        (Some("1"), Some(&Blob::new("1")))
    );
    let queued = invoke()
        .invocation_type(InvocationType::Event)
        .send()
        .await
        .unwrap();
    assert_eq!(queued.status_code(), 202);

    for (event, error) in [
        ("{}", None),
        (r#"{"rawPath": "/fail"}"#, Some("RangeError")),
    ] {
        let stream = lambda.invoke_with_response_stream().function_name(NAME);
        let mut stream = stream
            .payload(Blob::new(event))
            .send()
            .await
            .unwrap()
            .event_stream;
        let mut text = Vec::new();
        let end = loop {
            match stream.recv().await.unwrap().unwrap() {
                Event::PayloadChunk(chunk) => text.extend(chunk.payload.unwrap().into_inner()),
                other => break other.as_invoke_complete().unwrap().clone(),
            }
        };
        assert_eq!(end.error_code(), error);
        assert!(text.starts_with(b"request 1\n"), "{text:?}");
    }

    let pages = lambda
        .list_functions()
        .max_items(1)
        .into_paginator()
        .items()
        .send();
    let all: Vec<_> = pages.try_collect().await.unwrap();
    let ours = all.iter().find(|it| it.function_name() == Some(NAME));
    assert_eq!(ours.unwrap().description(), Some("d"));
    lambda
        .delete_function()
        .function_name(NAME)
        .send()
        .await
        .unwrap();
    let gone = lambda
        .get_function()
        .function_name(NAME)
        .send()
        .await
        .unwrap_err();
    assert!(gone.into_service_error().is_resource_not_found_exception());
}
