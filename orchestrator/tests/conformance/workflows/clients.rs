//! Standard workflows through AWS's clients and OpenTofu, with moto for the other services.

use std::fs;

use serde_json::{Value, json};

use crate::closed_off::{CLIENTS, MOTO, closed_off, opentofu};
use crate::daemon::{Daemon, succeeds};
use crate::{host, packages};

pub fn boto3_drives_standard_workflows_and_their_integrations(shared: &mut Daemon) {
    let libraries = packages::moto();
    closed_off(shared.backend, |daemon| {
        let run = |cases: &[&str], keys: Value| {
            let mut python = daemon.aws_client("python3");
            python
                .arg("-B")
                .arg(format!("{CLIENTS}/with_standard_workflows.py"))
                .args(cases);
            succeeds(
                python
                    .env("PYTHONPATH", &libraries)
                    .env("MOTO", MOTO)
                    .env("KEYS", keys.to_string()),
            );
        };
        daemon.probe("rewind");
        run(
            &[
                "Callbacks",
                "Integrations",
                "Versions",
                "Redrives",
                "Trials",
            ],
            Value::Null,
        );
        run(
            &["Tenants"],
            json!({"ann": daemon.new_key("--tenant=ann"), "bob": daemon.new_key("--tenant=bob")}),
        );
    });
}

pub fn the_aws_cli_drives_versions_workers_and_redrives(shared: &mut Daemon) {
    let library = packages::aws_cli();
    closed_off(shared.backend, |daemon| {
        let aws = |words: &str| {
            let (mut aws, endpoint) = (
                daemon.aws_client("python3"),
                daemon.endpoint.replace("://", "://x@"),
            );
            aws.args(["-m", "awscli", "--endpoint-url", &endpoint, "stepfunctions"])
                .env("PYTHONPATH", &library);
            serde_json::from_str::<Value>(&succeeds(aws.args(words.split(' ')))).unwrap_or_default()
        };
        let field = |words: &str, name: &str| aws(words)[name].as_str().unwrap().to_owned();
        let activity = field("create-activity --name=pack", "activityArn");
        let definition = json!({"StartAt": "a", "States": {"a": {"Type": "Task", "Resource": activity, "End": true}}});
        let role = "--role-arn=arn:aws:iam::123456789012:role/any";
        let creation =
            format!("create-state-machine --name=m {role} --publish --definition={definition}");
        let version = field(&creation, "stateMachineVersionArn");
        let route = format!("--routing-configuration=stateMachineVersionArn={version},weight=100");
        let alias = field(
            &format!("create-state-machine-alias --name=live {route}"),
            "stateMachineAliasArn",
        );
        let execution = field(
            &format!("start-execution --state-machine-arn={alias}"),
            "executionArn",
        );
        let (take, named) = (
            format!("get-activity-task --activity-arn={activity}"),
            format!("--execution-arn={execution}"),
        );
        let ends_as = |status: &str| {
            host::eventually(status, || {
                aws(&format!("describe-execution {named}"))["status"] == status
            })
        };
        aws(&format!(
            "send-task-failure --error=Torn --task-token={}",
            field(&take, "taskToken")
        ));
        ends_as("FAILED");
        aws(&format!("redrive-execution {named}"));
        let token = format!("--task-token={}", field(&take, "taskToken"));
        aws(&format!("send-task-heartbeat {token}"));
        aws(&format!("send-task-success {token} --task-output=7"));
        ends_as("SUCCEEDED");
        assert_eq!(
            field(
                &format!(
                    r#"test-state {role} --definition={{"Type":"Pass","Result":7,"End":true}}"#
                ),
                "output"
            ),
            "7"
        );
    });
}

pub fn opentofu_applies_plans_empty_and_destroys(shared: &mut Daemon) {
    let Some(prefix) = opentofu() else {
        return eprintln!("SKIPPED: OpenTofu, which needs micromamba and FCFAAS_THOROUGH=1");
    };
    closed_off(shared.backend, |daemon| {
        fs::copy(
            format!("{CLIENTS}/workflows.tf"),
            daemon.dir.path().join("main.tf"),
        )
        .unwrap();
        let tofu = |words: &[&str], greeting: &str| {
            let mut tofu = daemon.aws_client(prefix.join("bin/tofu").to_str().unwrap());
            succeeds(
                tofu.args(words)
                    .env("TF_VAR_endpoint", &daemon.endpoint)
                    .env("TF_VAR_greeting", greeting),
            )
        };
        tofu(
            &["init", &format!("-plugin-dir={}/plugins", prefix.display())],
            "",
        );
        for greeting in ["hello", "goodbye"] {
            tofu(&["apply", "-auto-approve"], greeting);
            tofu(&["plan", "-detailed-exitcode"], greeting);
            let alias = tofu(&["output", "-raw", "alias"], greeting);
            daemon
                .states("StartExecution", json!({"stateMachineArn": alias}))
                .result();
            let activity = tofu(&["output", "-raw", "activity"], greeting);
            let task = daemon
                .states("GetActivityTask", json!({"activityArn": activity}))
                .body;
            assert_eq!(task["input"], json!({"greeting": greeting}).to_string());
        }
        tofu(&["destroy", "-auto-approve"], "");
        for (operation, field) in [
            ("ListStateMachines", "stateMachines"),
            ("ListActivities", "activities"),
        ] {
            assert_eq!(daemon.states(operation, json!({})).body[field], json!([]));
        }
    });
}
