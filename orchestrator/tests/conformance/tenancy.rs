//! Tests of quotas and usage, and of clients and events that would take more than their share.

use std::io::Write;

use serde_json::{Value, json};

use crate::daemon::{Daemon, PATIENT, Reply, concurrently, stderr};
use crate::faults::disk::{fill, on_a_small_disk};
use crate::host::eventually;
use crate::packages;

fn usage_of(daemon: &Daemon, tenant: &str) -> Value {
    let all: Vec<Value> = serde_json::from_str(&daemon.ok(&["usage", "--json"])).unwrap();
    all.into_iter().find(|it| it["tenant"] == tenant).unwrap()
}

pub fn quotas_refuse_with_lambdas_errors_and_usage_survives_a_restart(daemon: &mut Daemon) {
    let settings = format!("{PATIENT}\n[quotas.metered]\nconcurrency = 2\ndeploys_per_minute = 1");
    daemon.relaunch(&settings);
    let path = packages::function("probe.py");
    let deploy = [
        "deploy",
        "billed",
        &path,
        "--tenant=metered",
        "--memory=512",
    ];
    daemon.ok(&deploy);
    assert!(stderr(&daemon.cli(&deploy).output().unwrap()).contains("quota of deploys"));

    let sleep = json!({"code": "time.sleep(2)"});
    let mut replies = concurrently(3, || daemon.invoke("billed", &sleep));
    replies.sort_by_key(|it| it.status);
    assert!(replies.iter().map(|it| it.status).eq([200, 200, 429]));
    assert_eq!(
        replies[2].header("x-amzn-errortype"),
        "TooManyRequestsException"
    );
    assert_eq!(
        replies[2].body["Reason"],
        "ConcurrentInvocationLimitExceeded"
    );

    daemon.ok(&["delete", "billed"]);
    daemon.relaunch(&settings);
    let usage = usage_of(daemon, "metered");
    let (function, quota) = (&usage["functions"][0], &usage["quota"]);
    assert_eq!(
        (&function["requests"], &quota["concurrency"]),
        (&json!(2), &json!(2))
    );
    assert!((2.0..4.0).contains(&function["gb_seconds"].as_f64().unwrap()));
    let series = r#"fcfaas_usage_requests_total{tenant="metered",function="billed+metered"} 2"#;
    assert!(daemon.metrics().contains(series));
    assert!(daemon.ok(&["usage"]).contains("0 of 2"));
    daemon.restore_settings();
}

pub fn logs_are_found_by_time_and_request_after_a_restart(daemon: &mut Daemon) {
    let say = |word: &str| {
        let began = jiff::Timestamp::now().to_string();
        let reply = daemon
            .probe("rewind")
            .run(&format!("print('said', {word:?})"));
        (began, reply.header("x-amzn-requestid").to_owned())
    };
    let [(_, first), (second, _), (third, _)] = ["one", "two", "three"].map(say);
    daemon.restore_settings();
    let said = |flags: &[&str]| {
        let printed = daemon.ok(&[&["logs", "rewind"], flags].concat());
        Vec::from_iter(
            printed
                .lines()
                .filter_map(|it| Some(it.split_once(" said ")?.1.to_owned())),
        )
    };
    assert_eq!(said(&["--request-id", &first]), ["one"]);
    assert_eq!(said(&["--since", &second, "--until", &third]), ["two"]);
    assert_eq!(said(&["--since", "1h"]), ["one", "two", "three"]);
}

pub fn stalled_and_large_bodies_hold_up_nobody_else_and_get_429(daemon: &mut Daemon) {
    daemon.probe("rewind");
    daemon.probe("none");
    daemon.relaunch(&format!(
        "{PATIENT}\nmemory_budget_mib = 512\nmemory_wait_seconds = 3"
    ));
    let head = "POST /2015-03-31/functions/rewind/invocations HTTP/1.1\r\nHost: localhost\r\n\
                Content-Length: 1048576\r\n\r\n";
    let stall = |_| {
        let mut stream = daemon.connect();
        stream.set_nonblocking(true).unwrap();
        assert!(
            stream
                .write(&[head.as_bytes(), &[b' '; 1_000_000]].concat())
                .unwrap()
                > 0
        );
        stream
    };
    let stalled = Vec::from_iter((0..300).map(stall));
    let large = json!({"code": "result = 1", "ballast": "x".repeat(6_000_000)});
    assert_eq!(daemon.invoke("none", &large).result(), 1);
    assert_eq!(daemon.probe("rewind").eval("1").result(), 1);
    // `invoke` fails on a broken pipe.
    for refused in concurrently(20, || daemon.invoke("rewind", &large)) {
        assert_eq!(refused.status, 429);
    }
    assert!(daemon.memory()["shared_bytes"].as_u64().unwrap() < 128 << 20);
    drop(stalled);
    assert_eq!(daemon.invoke("rewind", &large).result(), 1);
    daemon.restore_settings();
}

pub fn events_that_fail_on_a_full_disk_end_and_can_be_discarded(shared: &mut Daemon) {
    on_a_small_disk(
        shared.backend,
        &format!("{PATIENT}\nevent_retry_seconds = 1"),
        |daemon| {
            let probe = daemon.probe("rewind");
            let send = |code: &str| {
                Reply::of(probe.request(code).header("x-amz-invocation-type", "Event")).status
            };
            let states = || {
                let events: Vec<Value> =
                    serde_json::from_str(&daemon.ok(&["events", "rewind", "--json"])).unwrap();
                Vec::from_iter(events.iter().map(|it| json!([it["state"], it["attempts"]])))
            };
            assert_eq!(
                [send("time.sleep(1) or 1 / 0"), send("time.sleep(15)")],
                [202; 2]
            );
            let _ballast = fill(daemon);
            assert_eq!(send("1"), 429);
            eventually("the first event has failed for good", || {
                states()[0] == json!(["failed", 3])
            });
            assert!(
                daemon
                    .ok(&["events", "rewind", "--discard"])
                    .contains(": 1")
            );
            assert!(
                daemon
                    .ok(&["events", "rewind", "--discard-all"])
                    .contains(": 1")
            );
            assert!(states().is_empty());
        },
    );
}
