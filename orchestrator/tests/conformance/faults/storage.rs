//! A state folder that is full, or that an earlier release left.

use std::process::Command;

use reqwest::Method;
use serde_json::{Value, json};

use super::disk::{fill, on_a_small_disk};
use crate::daemon::{Daemon, PATIENT, Reply, stderr, succeeds};
use crate::host::eventually;
use crate::lambda::FUNCTIONS;
use crate::packages;

pub fn a_full_disk_refuses_changes_and_serves_on(shared: &mut Daemon) {
    on_a_small_disk(shared.backend, PATIENT, |daemon| {
        daemon.probe("none").eval("1").result();
        let ballast = fill(daemon);
        assert_eq!(daemon.probe("none").eval("counter").result(), 2);
        let hello = packages::example("hello");
        for (arguments, cause) in [
            (["deploy", "none", &hello], "No space left"),
            (["invoke", "none", "--async"], "disk is nearly full"),
        ] {
            let refused = daemon.cli(&arguments).output().unwrap();
            assert!(stderr(&refused).contains(cause), "{refused:?}");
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
    let settings = format!("{PATIENT}\nexecution_retention_seconds = 315360000");
    daemon.launch(&settings);
    let mut as_ann = daemon.cli(&["invoke", "private"]);
    as_ann
        .env("FCFAAS_ACCESS_KEY_ID", "FCFK14430DB023ADC05B")
        .env("FCFAAS_SECRET_ACCESS_KEY", "dummy-secret-of-a-fixture");
    assert!(succeeds(&mut as_ann).contains("ann's from a layer"));
    std::fs::remove_dir_all(daemon.state_dir().join("keys")).unwrap();
    daemon.relaunch(&settings);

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
    assert!(url.contains("ab1b19966173427191753000c26a6d74"), "{url}");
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
