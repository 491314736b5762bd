//! Metrics, logs and the live view.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::Value;

use crate::daemon::{Daemon, MAX_INSTANCES, MAX_QUEUE, PATIENT, fcfaas, succeeds};
use crate::host::eventually;

const LABELS: &str = r#"function="rewind",version="$LATEST""#;

#[track_caller]
fn reading(metrics: &str, series: &str) -> f64 {
    let value = metrics
        .lines()
        .find_map(|line| line.strip_prefix(&format!("fcfaas_{series} ")));
    value
        .unwrap_or_else(|| panic!("no {series} in {metrics}"))
        .parse()
        .unwrap()
}

pub fn metrics_and_the_live_view_follow_a_load(daemon: &mut Daemon) {
    daemon.restore_settings();
    let probe = daemon.probe("rewind");
    for code in ["", "", "time.sleep(0.6)", "1 / 0"] {
        probe.run(code);
    }
    let rewinds = format!("rewind_seconds_count{{{LABELS}}}");
    crate::host::eventually("the last rewind ends", || {
        reading(&daemon.metrics(), &rewinds) == 4.0
    });
    let metrics = daemon.metrics();
    let warm = |name: &str, more: &str| {
        reading(
            &metrics,
            &format!("{name}{{{LABELS},start=\"warm\"{more}}}"),
        )
    };
    assert_eq!(
        [
            warm("requests_total", ""),
            warm("request_seconds_count", "")
        ],
        [3.0; 2]
    );
    assert!(warm("request_seconds_sum", "") > 0.6);
    assert!(
        reading(
            &metrics,
            &format!("request_seconds_bucket{{le=\"0.512\",{LABELS},start=\"warm\"}}")
        ) <= 2.0
    );
    assert_eq!(
        reading(
            &metrics,
            &format!("failures_total{{{LABELS},cause=\"function\"}}")
        ),
        1.0
    );
    assert!(reading(&metrics, &format!("rewind_pages_sum{{{LABELS}}}")) > 4.0);
    assert!(reading(&metrics, r#"instance_bytes{state="warm"}"#) > 1e5);

    daemon.ok(&["dedup", "rewind"]);
    let (metrics, instance) = (daemon.metrics(), &daemon.instances("rewind")[0]);
    let [private, stored] =
        ["private_bytes", "stored_bytes"].map(|it| instance[it].as_f64().unwrap());
    assert_eq!(
        reading(&metrics, r#"instance_bytes{state="deduplicated"}"#),
        stored
    );
    assert_eq!(
        reading(&metrics, r#"saved_bytes{of="instances"}"#),
        private - stored
    );

    let mut watch = daemon
        .cli(&["ps", "--watch"])
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(watch.stdout.take().unwrap())
        .lines()
        .map(Result::unwrap)
        .take(500);
    assert!(lines.next().unwrap().contains("1 deduplicated"));
    assert!(lines.next().unwrap().contains("MiB saved by dedup"));
    assert!(lines.any(|it| it.starts_with(instance["id"].as_str().unwrap())));
    probe.run("").result();
    assert!(lines.any(|it| it.starts_with("rewind ") && it.contains(" ms ")));
    drop(lines);
    assert!(watch.wait().unwrap().success());
}

pub fn logs_are_structured_and_kept_and_metrics_need_no_key(shared: &mut Daemon) {
    let settings = format!(
        "{PATIENT}\nlog_format = 'json'\nlog_requests = true\nmetrics_listen = '127.0.0.1:0'"
    );
    let mut daemon = Daemon::start_with(shared.backend, &settings);
    let reply = daemon.probe("rewind").run("print('kept')");
    let log = daemon.log();
    let lines: Vec<Value> = log
        .lines()
        .skip_while(|it| !it.starts_with('{'))
        .map(|it| serde_json::from_str(it).unwrap())
        .collect();
    let line = lines
        .iter()
        .find(|it| it["request_id"] == reply.header("x-amzn-requestid"))
        .unwrap();
    assert_eq!(
        [&line["function"], &line["instance"], &line["start"]],
        ["rewind", reply.instance(), reply.start()]
    );

    let probe = daemon.probe("rewind");
    std::thread::scope(|scope| {
        for _ in 0..MAX_INSTANCES + MAX_QUEUE {
            scope.spawn(|| probe.eval("time.sleep(2)"));
        }
        let queued = || reading(&daemon.metrics(), &format!("queued_requests{{{LABELS}}}"));
        eventually("the queue is full", || queued() == MAX_QUEUE as f64);
        assert_eq!(probe.run("").status, 429);
    });
    assert_eq!(
        reading(
            &daemon.metrics(),
            &format!("failures_total{{{LABELS},cause=\"throttled\"}}")
        ),
        1.0
    );

    daemon.relaunch(&settings);
    assert_eq!(daemon.ok(&["logs", "rewind"]).matches("kept").count(), 1);
    let file = fs::read_to_string(daemon.state_dir().join("logs/function-rewind.jsonl")).unwrap();
    assert!(file.contains(reply.header("x-amzn-requestid")));

    succeeds(
        fcfaas()
            .args(["key", "create", "--state-dir"])
            .arg(daemon.state_dir()),
    );
    let log = daemon.log();
    let monitor = log
        .split_once("serving metrics on ")
        .unwrap()
        .1
        .split_once("/metrics")
        .unwrap()
        .0;
    let status = |base: &str, route, host| {
        daemon
            .http
            .get(format!("{base}/{route}"))
            .header("host", host)
            .send()
            .unwrap()
            .status()
            .as_u16()
    };
    assert_eq!(status(&daemon.endpoint, "metrics", "localhost"), 403);
    assert_eq!(
        ["metrics", "healthz", "fcfaas/v1/functions"].map(|it| status(monitor, it, "localhost")),
        [200, 200, 404]
    );
    assert_eq!(status(monitor, "metrics", "rebound.example"), 403);
}
