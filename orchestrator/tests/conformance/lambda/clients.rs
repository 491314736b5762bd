//! A function's whole life, through the AWS CLI and through boto3.

use std::fs;

use serde_json::json;

use super::zip;
use crate::daemon::{Daemon, succeeds};
use crate::packages;

pub fn the_aws_cli_drives_a_functions_life(daemon: &mut Daemon) {
    let file = |name: &str| daemon.dir.path().join(name);
    for edition in 1..=2 {
        let source = format!(
            "import os\ndef handler(event, context):\n    \
             return [{edition}, context.function_version, os.environ['AWS_REGION'], os.getenv('A'), event]"
        );
        fs::write(file(&format!("{edition}.zip")), zip(&[("app.py", &source)])).unwrap();
    }
    // As PowerShell saves it.
    let event: Vec<_> = "\u{feff}{\"é\": 1}\r\n"
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    fs::write(file("event.json"), event).unwrap();
    let aws = |words: &str| daemon.aws(&format!("{words} --function-name cli"));
    let invoke = |flags: &str| {
        aws(&format!(
            "invoke result.json --payload fileb://event.json {flags}"
        ));
        fs::read_to_string(file("result.json")).unwrap()
    };

    let created = aws(
        "create-function --runtime python3.11 --handler app.handler --zip-file fileb://1.zip \
         --role arn:aws:iam::123456789012:role/any --tags fcfaas:isolation=none --timeout 180",
    );
    assert_eq!(created["State"], "Pending");
    assert_eq!(
        created["FunctionArn"],
        "arn:aws:lambda:eu-west-1:000000000000:function:cli"
    );
    aws("wait function-active-v2");
    assert_eq!(daemon.function("cli").unwrap()["isolation"], "none");
    assert_eq!(aws("publish-version")["Version"], "1");
    aws("create-alias --name live --function-version 1");
    assert_eq!(
        aws("update-function-code --zip-file fileb://2.zip")["LastUpdateStatus"],
        "InProgress"
    );
    aws("update-function-configuration --environment Variables={A=b}");
    aws("wait function-updated-v2");
    assert_eq!(
        invoke(""),
        r#"[2, "$LATEST", "eu-west-1", "b", {"\u00e9": 1}]"#
    );
    assert_eq!(
        invoke("--qualifier live"),
        r#"[1, "1", "eu-west-1", null, {"\u00e9": 1}]"#
    );

    let listed = daemon.aws("list-functions --function-version ALL --page-size 1");
    let ours = listed["Functions"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|it| it["FunctionName"] == "cli");
    assert_eq!(
        json!(ours.map(|it| &it["Version"]).collect::<Vec<_>>()),
        json!(["$LATEST", "1"])
    );
    aws("delete-function");
    assert_eq!(daemon.function("cli"), None);
}

pub fn boto3_drives_every_operation(daemon: &mut Daemon) {
    let mut python = daemon.aws_client("python3");
    python.arg(concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/tests/clients/with_boto3.py"
    ));
    succeeds(python.env("PYTHONPATH", packages::boto3()));
}
