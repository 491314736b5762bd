//! Requests that must be refused with their cause named, and leave nothing behind.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde_json::json;

use super::code;
use crate::daemon::{Daemon, Reply};
use crate::host::eventually;

const APP: (&str, &str) = ("app.py", "handler = print");

pub fn what_is_lacking_or_wrong_is_refused_by_name(daemon: &mut Daemon) {
    let blob_bytes = daemon.blob_bytes();
    let mac_wheel = (
        "numpy-2.0.dist-info/WHEEL",
        "Root-Is-Purelib: false\nTag: cp311-cp311-macosx_14_0_arm64\n",
    );
    for (fields, named) in [
        (json!({"Runtime": "java11"}), "java21"),
        (json!({"Runtime": "dotnet8"}), ".NET"),
        (json!({"Runtime": "python3.8"}), "python3.8"),
        (json!({"Architectures": ["arm64"]}), "arm64"),
        (json!({"MemorySizes": 256}), "`MemorySize`"),
        (json!({"MemorySize": 64}), "memory"),
        (
            json!({"Environment": {"Variables": {"A": "x".repeat(4096)}}}),
            "environment",
        ),
        (json!({"FileSystemConfigs": [{}]}), "FileSystemConfigs"),
        (json!({"Code": {"S3Bucket": "code"}}), "S3Key"),
        (json!({"Code": {"ZipFile": BASE64.encode("no zip")}}), "zip"),
        (
            json!({"Code": {"ZipFile": "A".repeat(69_905_072)}}),
            "52428800",
        ),
        (json!({"Code": code(&[APP, ("../out", "")])}), "../out"),
        (
            json!({"Code": code(&[APP, mac_wheel, ("numpy/core.so", "")])}),
            "macosx",
        ),
        (
            json!({"Layers": ["arn:aws:lambda:us-east-1:017000801446:layer:Powertools:1"]}),
            "Powertools",
        ),
    ] {
        let reply = daemon.create("refused", APP.1, fields);
        assert_eq!(
            reply.header("x-amzn-errortype"),
            "InvalidParameterValueException",
            "{named}: {reply:?}"
        );
        assert!(
            reply.body["message"].as_str().unwrap().contains(named),
            "{named}: {reply:?}"
        );
    }
    let extension = json!({"Content": code(&[("extensions/agent", "#!/bin/sh")])});
    let reply = daemon.call(
        reqwest::Method::POST,
        "2018-10-31/layers/agent/versions",
        &extension,
    );
    assert!(
        reply.status == 400 && reply.body.to_string().contains("extension"),
        "{reply:?}"
    );

    let name = daemon.probe("none").name;
    let event = daemon
        .request(name)
        .header("x-amz-invocation-type", "Event");
    assert_eq!(Reply::of(event.json(&"x".repeat(1 << 20))).status, 413);
    assert_eq!(
        Reply::of(daemon.request(name).body(vec![b' '; 64 << 20])).status,
        413
    );
    assert_eq!(daemon.function("refused"), None);
    eventually("no upload is kept", || {
        daemon.blob_bytes() < blob_bytes + (50 << 20)
    });
}
