//! The example workflows, run as the manual says and through the real AWS CLI.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::daemon::{Daemon, succeeds};
use crate::packages;

/// Gives the output, which both clients must agree on.
fn run(daemon: &Daemon, example: &str) -> Value {
    let folder = packages::example(example);
    let files = fs::read_dir(&folder).unwrap().map(|it| it.unwrap().path());
    let functions: Vec<_> = files
        .filter(|it| it.extension().is_some_and(|it| it != "json"))
        .collect();
    let name = |path: &Path| path.file_stem().unwrap().to_str().unwrap().to_owned();
    for path in &functions {
        daemon.deploy(&name(path), path.to_str().unwrap(), &[]);
    }
    let (definition, input) = (
        format!("{folder}/workflow.json"),
        format!("{folder}/input.json"),
    );
    let aws = |words: &[&str]| -> Value {
        let mut aws = daemon.aws_client("aws");
        aws.args(["--endpoint-url", &daemon.endpoint, "stepfunctions"]);
        serde_json::from_str(&succeeds(aws.args(words))).unwrap()
    };
    let created = aws(&[
        "create-state-machine",
        "--name",
        example,
        "--type=EXPRESS",
        "--role-arn=arn:aws:iam::123456789012:role/any",
        &format!("--definition=file://{definition}"),
    ]);
    let output: Value =
        serde_json::from_str(&daemon.ok(&["workflow", "run", example, "--file", &input])).unwrap();

    let arn = created["stateMachineArn"].as_str().unwrap();
    let started = aws(&[
        "start-execution",
        "--state-machine-arn",
        arn,
        &format!("--input=file://{input}"),
    ]);
    let described = loop {
        let it = aws(&[
            "describe-execution",
            "--execution-arn",
            started["executionArn"].as_str().unwrap(),
        ]);
        if it["status"] != "RUNNING" {
            break it;
        }
    };
    let theirs = described["output"]
        .as_str()
        .unwrap_or_else(|| panic!("{described}"));
    assert_eq!(serde_json::from_str::<Value>(theirs).unwrap(), output);

    daemon.ok(&["workflow", "delete", example]);
    functions
        .iter()
        .for_each(|path| drop(daemon.ok(&["delete", &name(path)])));
    output
}

pub fn the_trade_audit_checks_fifty_rules(daemon: &mut Daemon) {
    let report = run(daemon, "trade-audit");
    let breaches = [
        "ACME price",
        "ACME value",
        "DYNE count",
        "ECHO value",
        "FLUX value",
        "GRID quantity",
        "HALO quantity",
        "IRIS value",
        "JADE quantity",
        "JADE value",
    ];
    assert_eq!(report, json!({"checked": 50, "breaches": breaches}));
}

pub fn the_image_pipeline_passes_megabytes(daemon: &mut Daemon) {
    let thumbnail = run(daemon, "image-pipeline");
    assert_eq!(
        [&thumbnail["source_pixels"], &thumbnail["side"]],
        [1 << 20, 32]
    );
    assert!(
        thumbnail["png"]
            .as_str()
            .unwrap()
            .starts_with("iVBORw0KGgo")
    );
}

pub fn the_health_record_reaches_its_last_step_masked(daemon: &mut Daemon) {
    let fields = ["decade", "pseudonym", "readings"];
    let expected = json!({"risk": "raised", "fields_seen": fields, "key_seen": false});
    assert_eq!(run(daemon, "health-record"), expected);
}
