//! Tests of the reports to a function's owner, and of the settings that a redeploy keeps.

use serde_json::{Value, json};

use crate::daemon::{Daemon, stderr};

pub fn deploy_list_and_ps_name_the_line_even_after_a_restart(daemon: &mut Daemon) {
    let source = "import uuid\n\nlabel = uuid.uuid4()\ndef handler(event, context): pass";
    let deployed = stderr(&daemon.deploy_source("labelled", "app.py", source, &[]));
    let unfit = "import os\nos.system('sleep 999 &')\ndef handler(event, context): pass";
    daemon.deploy_source("unfit", "app.py", unfit, &["--snap-start"]);
    daemon.restore_settings();
    let remarks = |command| stderr(&daemon.cli(&[command]).output().unwrap());
    let listed = remarks("list");
    assert_eq!(daemon.function("unfit").unwrap()["isolation"], "vm");
    daemon.invoke("labelled", &json!({})).result();
    for shown in [deployed, listed, remarks("ps")] {
        for part in [
            "only in part",
            "app drew random bytes (app.py:3)",
            " ms",
            "To share more",
        ] {
            assert!(shown.contains(part), "{part} in {shown}");
        }
    }
    for name in ["labelled", "unfit"] {
        daemon.ok(&["delete", name]);
    }
}

pub fn a_redeploy_keeps_the_settings_that_it_does_not_name(daemon: &mut Daemon) {
    let path = daemon.dir.path().join("kept.py");
    let source = "import os\ndef handler(*_): return [os.getenv(name) for name in 'AB']";
    std::fs::write(&path, source).unwrap();
    let deploy = |flags: &[&str]| {
        daemon.ok(&[&["deploy", "kept", path.to_str().unwrap()], flags].concat());
        let function = daemon.function("kept").unwrap();
        let variables = daemon.invoke("kept", &json!({})).result().clone();
        json!([function["memory_mb"], function["network"], variables])
    };
    let first = deploy(&["--memory=256", "--network=off", "--env=A=1"]);
    assert_eq!(first, json!([256, "off", ["1", null]]));
    assert_eq!(deploy(&[]), first);
    assert_eq!(deploy(&["--env=B=2"]), json!([256, "off", ["1", "2"]]));
    assert_eq!(deploy(&["--unset-env=A"]), json!([256, "off", [null, "2"]]));
    assert_eq!(deploy(&["--reset"]), json!([128, "open", [null, null]]));
    std::thread::scope(|scope| {
        for flag in ["--env=A=3", "--memory=256"] {
            let (daemon, path) = (&*daemon, path.to_str().unwrap());
            scope.spawn(move || daemon.ok(&["deploy", "kept", path, flag]));
        }
    });
    assert_eq!(deploy(&[]), json!([256, "open", ["3", null]]));
    daemon.ok(&["delete", "kept"]);
}

pub fn the_json_log_format_has_records_at_or_above_its_level(daemon: &mut Daemon) {
    let python =
        "import logging\ndef handler(*_):\n    logging.info('no')\n    logging.error('yes')";
    let node = "exports.handler = async () => { console.info('no'); console.error('yes'); };";
    for (file, source) in [("app.py", python), ("index.js", node)] {
        daemon.deploy_source(
            "json",
            file,
            source,
            &["--log-format=JSON", "--log-level=WARN"],
        );
        let reply = daemon.invoke("json", &json!({}));
        let log = || daemon.ok(&["logs", "json"]);
        crate::host::eventually("it is reported", || log().contains("platform.report"));
        let log = log();
        let record = |line: &str| serde_json::from_str(&line[line.find('{').unwrap()..]).unwrap();
        let records: Vec<Value> = log.lines().map(record).collect();
        let own = records.iter().filter(|it| it["level"].is_string());
        let own = own.map(|it| json!([it["level"], it["message"], it["requestId"]]));
        let id = reply.header("x-amzn-requestid");
        assert_eq!(Vec::from_iter(own), [json!(["ERROR", "yes", id])], "{log}");
        daemon.ok(&["delete", "json"]);
    }
}
