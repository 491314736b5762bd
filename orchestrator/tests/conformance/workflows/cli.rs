//! `fcfaas workflow`, and the routes under it.

use std::fs;
use std::io::Write;

use serde_json::{Value, json};

use crate::daemon::{Daemon, Reply, printed_json, stderr};
use crate::host::eventually;

/// Waits for the input's `seconds`, and then has the probe run its `code`.
pub fn wait_and_probe(daemon: &Daemon) -> Value {
    json!({"StartAt": "Pause", "States": {
        "Pause": {"Type": "Wait", "SecondsPath": "$.seconds", "Next": "Probe"},
        "Probe": {"Type": "Task", "Resource": probe_arn(daemon), "End": true},
    }})
}

pub fn order(seconds: u32, code: &str) -> String {
    json!({"seconds": seconds, "code": code}).to_string()
}

/// Gives the file's path.
pub fn save(daemon: &Daemon, name: &str, definition: &Value) -> String {
    let path = daemon.dir.path().join(format!("{name}.json"));
    fs::write(&path, definition.to_string()).unwrap();
    path.to_str().unwrap().to_owned()
}

fn probe_arn(daemon: &Daemon) -> String {
    let name = daemon.probe("rewind").name;
    format!("arn:aws:lambda:us-east-1:123456789012:function:{name}")
}

pub fn the_commands_drive_a_workflows_life(daemon: &mut Daemon) {
    let file = save(daemon, "life", &wait_and_probe(daemon));
    let run = |target: &str, code: &str| {
        let mut command = daemon.cli(&["workflow", "run", target, "--timeline"]);
        command.args(["--data", &order(0, code)]).output().unwrap()
    };
    let listed = || -> Vec<Value> {
        let all: Vec<Value> =
            serde_json::from_str(&daemon.ok(&["workflow", "list", "--json"])).unwrap();
        all.into_iter().filter(|it| it["name"] == "life").collect()
    };
    assert_eq!(printed_json(&run(&file, "result = 1")), 1);
    eventually("the file's instance has gone", || {
        !daemon.ok(&["ps"]).contains("transient")
    });

    let mut too_small = daemon.cli(&["workflow", "deploy", "life", &file, "--memory=320"]);
    assert!(stderr(&too_small.output().unwrap()).contains("the VM has 384 MB"));
    daemon.ok(&["workflow", "deploy", "life", &file, "--memory=400"]);
    let [entry] = listed().try_into().unwrap();
    assert_eq!(
        [&entry["functions"], &entry["memory_mb"]],
        [&json!(["rewind"]), &json!(400)]
    );
    assert!(daemon.ok(&["workflow", "list"]).contains("400 MB"));

    let passed = run("life", "print('in the log'); result = {'a': 'é'}");
    assert_eq!(printed_json(&passed), json!({"a": "é"}));
    assert!(passed.status.success() && stderr(&passed).contains("Probe"));
    assert!(daemon.ok(&["logs", "life"]).contains("in the log"));

    let failed = run("life", r"raise type('\x1b[2J', (OSError,), {})('why')");
    assert_eq!(failed.status.code(), Some(1));
    let error = printed_json(&failed);
    assert_eq!(error["Error"], "\x1b[2J");
    assert!(error["Cause"].as_str().unwrap().contains("why"));
    assert!(stderr(&failed).contains("failed") && !stderr(&failed).contains('\x1b'));

    let orphan = json!({"StartAt": "Lone", "States": {"Lone": {"Type": "Task", "End": true,
        "Resource": "arn:aws:lambda:us-east-1:1:function:absent"}}});
    let orphan = save(daemon, "orphan", &orphan);
    let mut redeploy = daemon.cli(&["workflow", "deploy", "life", &orphan]);
    for refused in [redeploy.output().unwrap(), run(&orphan, "")] {
        assert_eq!(refused.status.code(), Some(2));
        let message = stderr(&refused);
        assert!(message.contains("Lone") && message.contains("absent"));
    }
    assert_eq!(printed_json(&run("life", "result = 2")), 2);

    let deduplicated = daemon.cli(&["dedup", "life"]).output().unwrap();
    assert_eq!(deduplicated.status.success(), daemon.backend.is_vm());
    assert!(!stderr(&deduplicated).contains("not found"));

    daemon.ok(&["workflow", "delete", "life"]);
    assert!(listed().is_empty());
    assert_eq!(run("life", "").status.code(), Some(2));
}

pub fn a_run_names_its_instance_and_ends_with_its_client(daemon: &mut Daemon) {
    let file = save(daemon, "direct", &wait_and_probe(daemon));
    daemon.ok(&["workflow", "deploy", "direct", &file]);
    let route = "/fcfaas/v1/workflows/direct/run";
    let run = |body| Reply::of(daemon.http.post(daemon.endpoint.clone() + route).body(body));
    let [first, second] = [1, 2].map(|_| run(order(0, "result = counter")));
    assert_eq!((second.result(), second.start()), (&json!(1), "warm"));
    assert_eq!(first.instance(), second.instance());
    assert_eq!(second.header("x-fcfaas-spilled"), "0");
    assert_eq!(run("{".to_owned()).status, 400);
    assert_eq!(run(" ".repeat(7 << 20)).status, 413);

    let input = order(280, "print('nobody', 'waited')");
    let mut client = daemon.connect();
    let head = format!("POST {route} HTTP/1.1\r\nHost: localhost");
    let length = input.len();
    write!(client, "{head}\r\nContent-Length: {length}\r\n\r\n{input}").unwrap();
    let is_busy = || daemon.instance(first.instance())["activity"] == "busy";
    eventually("it has begun", is_busy);
    drop(client);
    eventually("it has ended", || !is_busy());
    assert!(!daemon.ok(&["logs", "direct"]).contains("nobody waited"));
    daemon.ok(&["workflow", "delete", "direct"]);
}
