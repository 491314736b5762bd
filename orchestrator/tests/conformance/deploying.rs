//! Creating, replacing and deleting functions.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};

use crate::daemon::{Daemon, printed_json, stderr};
use crate::host::eventually;

fn source_file(daemon: &Daemon, source: &str) -> String {
    let path = daemon.dir.path().join("app.py");
    fs::write(&path, source).unwrap();
    path.to_str().unwrap().to_owned()
}

pub fn a_failed_deploy_leaves_the_earlier_one_serving(daemon: &mut Daemon) {
    let probe = daemon.probe("rewind");
    for (source, kind, shown) in [
        (
            "def handler(event, context)\n",
            "Runtime.UserCodeSyntaxError",
            "def handler(event, context)",
        ),
        (
            "import absent\nhandler = 1\n",
            "Runtime.ImportModuleError",
            "app.py\", line 1",
        ),
    ] {
        let output = daemon
            .cli(&["deploy", probe.name, &source_file(daemon, source)])
            .output()
            .unwrap();
        let error: Value = printed_json(&output);
        assert_eq!(
            (output.status.code(), &error["errorType"]),
            (Some(1), &json!(kind))
        );
        assert!(stderr(&output).contains(shown), "{output:?}");
        assert_eq!(probe.eval("6 * 7").result(), 42);
    }
}

pub fn a_redeploy_drops_no_request_and_a_delete_frees_all(daemon: &mut Daemon) {
    daemon.probe("rewind");
    let blobs = || {
        fs::read_dir(daemon.state_dir().join("blobs"))
            .unwrap()
            .count()
    };
    let blobs_before = blobs();
    let deploy = |version: u32| {
        let source = format!(
            "import time\nwarm = []\ndef handler(event, context):\n    \
             time.sleep(0.2)\n    warm.append(event)\n    return [{version}, len(warm)]"
        );
        let path = source_file(daemon, &source);
        daemon.ok(&["deploy", "app", &path, "--warmup={}", "--warmup-count=2"]);
    };
    deploy(1);
    let replaced = AtomicBool::new(false);
    let answers = std::thread::scope(|scope| {
        let client = scope.spawn(|| {
            let mut answers = Vec::new();
            while !replaced.load(Ordering::SeqCst) {
                answers.push(daemon.invoke("app", &json!({})).result().clone());
            }
            answers.push(daemon.invoke("app", &json!({})).result().clone());
            answers.dedup();
            answers
        });
        let deployed = scope.spawn(|| deploy(2)).join();
        replaced.store(true, Ordering::SeqCst);
        deployed.unwrap();
        client.join().unwrap()
    });
    // Each request finds the two warm-ups, and nothing more.
    assert_eq!(answers, [json!([1, 3]), json!([2, 3])]);

    let refused = daemon.cli(&["delete", "app:1"]).output().unwrap();
    assert!(!refused.status.success() && daemon.function("app").is_some());
    daemon.ok(&["delete", "app"]);
    assert_eq!(daemon.invoke("app", &json!({})).status, 404);
    eventually("nothing of it is left", || {
        daemon.instances("app").is_empty() && blobs() <= blobs_before
    });
}
