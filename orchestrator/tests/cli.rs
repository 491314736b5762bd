//! Commands that need no guest. Each mistake gets exit code 2 and one message that says what to do.

#![allow(clippy::unwrap_used)]

use std::fs;
use std::net::TcpListener;
use std::process::Command;

use tempfile::TempDir;

/// Runs in an empty folder, with an endpoint where nothing listens.
fn fcfaas(dir: &TempDir, arguments: &[&str]) -> Command {
    let unused = TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_fcfaas"));
    command
        .args(arguments)
        .current_dir(dir)
        .env_remove("FCFAAS_BACKEND");
    command
        .env("FCFAAS_ENDPOINT", unused.to_string())
        .env("FCFAAS_CONFIG", "/dev/null")
        .env("FCFAAS_STATE_DIR", "state");
    command
}

#[track_caller]
fn refused(arguments: &[&str], advice: &str) {
    let dir = TempDir::new().unwrap();
    fs::write(dir.path().join("app.py"), "").unwrap();
    fs::write(dir.path().join("typo.toml"), "max_instance = 1").unwrap();
    let output = fcfaas(&dir, arguments).output().unwrap();
    let message = String::from_utf8_lossy(&output.stderr);
    assert_eq!(
        (output.status.code(), output.stdout.len()),
        (Some(2), 0),
        "{output:?}"
    );
    assert!(message.contains(advice), "{message}");
    assert_eq!(message.matches("error:").count(), 1, "{message}");
}

#[test]
fn a_missing_daemon() {
    for arguments in [
        &["list"][..],
        &["ps"],
        &["invoke", "f"],
        &["logs", "f"],
        &["workflow", "run", "w"],
        &["deploy", "f", "app.py"],
    ] {
        refused(arguments, "start one with `fcfaas serve`");
    }
}

#[test]
fn malformed_json() {
    refused(
        &["invoke", "f", "--data", "{name: 1}"],
        "line 1 column 2; write it like",
    );
    refused(&["invoke", "f", "--data", "@event.json"], "pass --file");
    refused(
        &["deploy", "f", "app.py", "--warmup", "{"],
        "the warm-up event is not valid JSON",
    );
}

#[test]
fn a_port_in_use() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    refused(
        &["serve", "--listen", &address],
        "already in use; stop what listens there",
    );
}

#[test]
fn an_address_that_others_could_reach() {
    refused(
        &["serve", "--listen", "0.0.0.0:0"],
        "create one with `fcfaas key create`",
    );
}

#[test]
fn wrong_paths_names_and_settings() {
    refused(
        &["deploy", "f", "absent.zip"],
        "cannot package absent.zip: No such file",
    );
    refused(
        &["invoke", "./absent"],
        "neither a function's name nor a path",
    );
    refused(
        &["invoke", "f", "--file", "absent.json"],
        "cannot read the event from absent.json",
    );
    refused(
        &["invoke", "f", "--memory", "256"],
        "given to `fcfaas deploy`",
    );
    refused(
        &["serve", "--listen=localhost:0", "--state-dir=."],
        "holds other files",
    );
    refused(&["deploy", "a/b", "app.py"], "use at most 64 letters");
    refused(
        &["deploy", "f", "app.py", "--memory", "1"],
        "from 128 to 10240",
    );
    refused(&["serve", "--config", "typo.toml"], "`max_instances`");
}

#[test]
fn a_missing_host_program_is_named_with_its_package() {
    let dir = TempDir::new().unwrap();
    let mut serve = fcfaas(&dir, &["serve", "--listen=127.0.0.1:0", "--backend=qemu"]);
    let output = serve.env("PATH", dir.path()).output().unwrap();
    assert_eq!(output.status.code(), Some(2));
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(
        message.contains("apt-get install --no-install-recommends qemu-system-x86"),
        "{message}"
    );

    let output = fcfaas(&dir, &["doctor", "--json"])
        .env("PATH", dir.path())
        .output()
        .unwrap();
    let report: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    let mut checks = report["checks"].as_array().unwrap().iter();
    assert_eq!(
        checks.find(|check| check["name"] == "qemu").unwrap()["ok"],
        false
    );
}

#[test]
fn a_benchmark_starts_its_own_daemon_whatever_the_clients_endpoint() {
    for benchmark in ["rewind", "start"] {
        refused(&["bench", benchmark, "--fcfaas=./absent"], "./absent");
    }
}

/// Runs a definition that needs no daemon, from a file as PowerShell saves it.
fn run_definition(definition: &str, flags: &[&str]) -> (Option<i32>, String, String) {
    let dir = TempDir::new().unwrap();
    let text = format!("\u{feff}{definition}\r\n");
    let bytes: Vec<_> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    fs::write(dir.path().join("flow.json"), bytes).unwrap();
    let mut command = fcfaas(&dir, &["workflow", "run", "flow.json"]);
    let output = command.args(flags).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    let (stdout, stderr) = (text(output.stdout), text(output.stderr));
    (output.status.code(), stdout, stderr)
}

fn only(state: &str) -> String {
    format!(r#"{{"TimeoutSeconds": 1, "StartAt": "Only", "States": {{"Only": {{{state}}}}}}}"#)
}

#[test]
fn a_definition_without_tasks_needs_no_daemon() {
    for (state, code, result) in [
        (r#""Type": "Succeed""#, 0, "{}\n"),
        (r#""Type": "Pass", "Result": "é", "End": true"#, 0, "\"é\""),
        (
            r#""Type": "Fail", "Error": "Bad", "Cause": "why""#,
            1,
            r#"{"Error":"Bad","Cause":"why"}"#,
        ),
        (
            r#""Type": "Wait", "Seconds": 99, "End": true"#,
            1,
            r#"{"Error":"States.Timeout","#,
        ),
    ] {
        let (ended, stdout, stderr) = run_definition(&only(state), &[]);
        assert_eq!((ended, stderr.as_str()), (Some(code), ""));
        assert!(stdout.starts_with(result), "{stdout}");
    }
}

#[test]
fn a_timeline_folds_a_map_and_stays_out_of_the_result() {
    let map = r#"{"StartAt": "Fan", "States": {"Fan": {"Type": "Map", "End": true,
        "ItemProcessor": {"StartAt": "Each", "States": {"Each": {"Type": "Succeed"}}}}}}"#;
    let items = format!("[{}]", ["0"; 1000].join(","));
    let (_, stdout, stderr) = run_definition(map, &["--timeline", "--data", &items]);
    assert_eq!(stdout.trim(), items);
    assert_eq!(stderr.lines().count(), 3, "{stderr}");
    assert!(stderr.contains("  Each ×1000"), "{stderr}");
}

#[test]
fn a_definition_that_cannot_run() {
    for (state, advice) in [
        (
            r#""Type": "Pass", "Next": "Nowhere""#,
            r#"state "Only", field Next"#,
        ),
        (
            r#""Type": "Task", "Resource": "arn:aws:lambda:a:1:function:f", "End": true"#,
            "start one with `fcfaas serve`",
        ),
    ] {
        let (code, stdout, stderr) = run_definition(&only(state), &[]);
        assert_eq!((code, stdout.as_str()), (Some(2), ""));
        assert!(stderr.contains(advice), "{stderr}");
    }
    refused(
        &["workflow", "run", "absent.json"],
        "cannot read the definition from absent.json",
    );
    refused(&["workflow", "deploy", "w", "app.py"], "app.py: ");
    refused(&["workflow", "delete", "a/b"], "use at most 80 letters");
}
