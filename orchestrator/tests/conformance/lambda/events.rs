//! Asynchronous invocation.

use reqwest::Method;
use serde_json::{Value, json};

use super::FUNCTIONS;
use crate::daemon::{Daemon, PATIENT};
use crate::host::eventually;

const SOURCE: &str = "import os, time
def handler(event, context):
    print('ran', context.aws_request_id, event['n'])
    if 'MENDED' not in os.environ:
        time.sleep(event.get('sleep', 0))
        if event.get('fail'):
            raise OSError('\\x1b[2J')";

fn mend(daemon: &Daemon, name: &str) {
    let mended = json!({"Environment": {"Variables": {"MENDED": "1"}}});
    daemon
        .call(
            Method::PUT,
            &format!("{FUNCTIONS}/{name}/configuration"),
            &mended,
        )
        .result();
    daemon.settled(name);
}

fn send(daemon: &Daemon, name: &str, event: &str) -> String {
    daemon
        .ok(&["invoke", name, "--async", "--data", event])
        .trim()
        .to_owned()
}

fn events(daemon: &Daemon, name: &str) -> Vec<Value> {
    serde_json::from_str(&daemon.ok(&["events", name, "--json"])).unwrap()
}

fn runs(daemon: &Daemon, name: &str, id: &str) -> usize {
    daemon
        .ok(&["logs", name])
        .matches(&format!("ran {id} "))
        .count()
}

pub fn an_event_is_retried_twice_and_then_listed(daemon: &mut Daemon) {
    daemon.relaunch(&format!("{PATIENT}\nevent_retry_seconds = 0.1"));
    daemon.create("flaky", SOURCE, json!({}));
    let event = r#"{"n": 123456789012345678901234567890, "fail": true}"#;
    let (bad, good) = (
        send(daemon, "flaky", event),
        send(daemon, "flaky", r#"{"n": 1}"#),
    );
    let only_failures = |daemon: &Daemon| {
        events(daemon, "flaky")
            .iter()
            .all(|it| it["state"] == "failed")
    };
    eventually("each has succeeded or failed", || only_failures(daemon));
    assert_eq!([&bad, &good].map(|id| runs(daemon, "flaky", id)), [3, 1]);

    daemon.restore_settings();
    let [failed] = events(daemon, "flaky").try_into().unwrap();
    assert_eq!(
        [&failed["request_id"], &failed["event"], &failed["attempts"]],
        [&json!(bad), &json!(event), &json!(3)]
    );
    let table = daemon.ok(&["events", "flaky"]);
    assert!(
        table.contains("OSError") && !table.contains('\x1b'),
        "{table}"
    );

    mend(daemon, "flaky");
    daemon.ok(&["events", "flaky", "--retry"]);
    eventually("it has succeeded", || events(daemon, "flaky").is_empty());
    assert!(
        daemon
            .ok(&["logs", "flaky"])
            .contains(&format!("ran {bad} 123456789012345678901234567890\n"))
    );

    let paused = json!({"ReservedConcurrentExecutions": 0});
    daemon
        .call(
            Method::PUT,
            "2017-10-31/functions/flaky/concurrency",
            &paused,
        )
        .result();
    let held = send(daemon, "flaky", r#"{"n": 2}"#);
    eventually("it has been set aside", || only_failures(daemon));
    assert_eq!(
        (events(daemon, "flaky").len(), runs(daemon, "flaky", &held)),
        (1, 0)
    );
    daemon.ok(&["delete", "flaky"]);
    assert_eq!(
        daemon
            .state_dir()
            .join("events")
            .read_dir()
            .unwrap()
            .count(),
        0
    );
}

pub fn accepted_events_and_pending_changes_survive_sigkill(daemon: &mut Daemon) {
    daemon.create("steady", SOURCE, json!({}));
    daemon.settled("steady");
    // More than can run at once. Those that run will not end.
    let ids: Vec<_> = (0..8)
        .map(|n| send(daemon, "steady", &format!(r#"{{"n": {n}, "sleep": 999}}"#)))
        .collect();
    eventually("some are running", || runs(daemon, "steady", &ids[0]) == 1);
    mend(daemon, "steady");
    let slow_init = "import time\ntime.sleep(2)\nhandler = lambda event, context: 7";
    daemon.create("pending", slow_init, json!({"Publish": true}));
    daemon.crash();
    daemon.discard_function_logs();

    daemon.launch(PATIENT);
    eventually("all have run", || events(daemon, "steady").is_empty());
    assert!(ids.iter().all(|id| runs(daemon, "steady", id) == 1));
    for name in ["pending", "pending:1"] {
        assert_eq!(daemon.settled(name)["State"], "Active");
        assert_eq!(daemon.invoke(name, &json!({})).result(), 7);
    }
    for name in ["steady", "pending"] {
        daemon.ok(&["delete", name]);
    }
}
