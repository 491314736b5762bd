//! A state folder that is full, or that an earlier release left.

use std::process::Command;

use reqwest::Method;
use serde_json::{Value, json};

use super::disk::{fill, on_a_small_disk};
use crate::daemon::{Daemon, PATIENT, Reply, fcfaas, stderr, succeeds};
use crate::host::eventually;
use crate::lambda::FUNCTIONS;
use crate::packages;

pub fn a_full_disk_refuses_changes_and_serves_on(shared: &mut Daemon) {
    on_a_small_disk(shared.backend, PATIENT, |daemon| {
        daemon.probe("none").eval("1").result();
        let ballast = fill(daemon);
        assert_eq!(daemon.probe("none").eval("counter").result(), 2);
        let hello = packages::example("hello");
        for arguments in [["deploy", "none", &hello], ["invoke", "none", "--async"]] {
            let refused = daemon.cli(&arguments).output().unwrap();
            assert!(stderr(&refused).contains("No space left"), "{refused:?}");
        }
        super::crashes::crash_and_restart(daemon, PATIENT);
        assert_eq!(daemon.probe("none").eval("counter").result(), 1);
        drop(ballast);
        daemon.ok(&["deploy", "none", &hello]);
    });
}

/// The fixture was made by the first release, and never changes.
pub fn a_state_folder_of_format_1_opens_whole(shared: &mut Daemon) {
    let fixture = format!("{}/tests/fixtures/state-1", env!("CARGO_MANIFEST_DIR"));
    let mut daemon = Daemon::unstarted(shared.backend);
    succeeds(
        Command::new("cp")
            .arg("-r")
            .arg(fixture)
            .arg(daemon.state_dir()),
    );
    let keys = succeeds(
        fcfaas()
            .args(["key", "list", "--state-dir"])
            .arg(daemon.state_dir()),
    );
    assert!(keys.contains("FCFK") && keys.contains("ann"), "{keys}");
    std::fs::remove_dir_all(daemon.state_dir().join("keys")).unwrap();
    daemon.launch(&format!(
        "{PATIENT}\nexecution_retention_seconds = 315360000"
    ));

    assert!(daemon.ok(&["logs", "kept"]).contains("said before"));
    let answer = |name| daemon.invoke(name, &json!({})).result().clone();
    assert_eq!(
        ["kept", "kept:1", "kept:live", "private+ann"].map(answer),
        [
            "two from a layer",
            "one from a layer",
            "one from a layer",
            "ann's from a layer"
        ]
    );
    let function = daemon
        .call(Method::GET, &format!("{FUNCTIONS}/kept"), &Value::Null)
        .body;
    assert_eq!(
        (
            &function["Tags"]["team"],
            &function["Concurrency"]["ReservedConcurrentExecutions"]
        ),
        (&json!("a"), &json!(3))
    );
    let url = daemon.ok(&["url", "kept"]);
    assert!(url.contains("URLID"), "{url}");
    assert_eq!(
        daemon.execute("flow", &json!({})).output(),
        "one from a layer"
    );
    let describe = daemon
        .http
        .post(&daemon.endpoint)
        .header("x-amz-target", "AWSStepFunctions.DescribeExecution");
    let execution = Reply::of(describe.json(
        &json!({"executionArn": "arn:aws:states:us-east-1:000000000000:execution:flow:done"}),
    ));
    assert_eq!(execution.result()["output"], "\"one from a layer\"");
    let events = || daemon.ok(&["events", "kept", "--json"]);
    assert!(events().contains("held"));
    daemon.ok(&["events", "kept", "--retry"]);
    eventually("the event has run", || !events().contains("held"));
    assert!(!daemon.log().contains("ERROR"));
}
