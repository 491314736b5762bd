//! Mistakes that need no guest: each gets exit code 2 and one message that says what to do.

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
        message.contains("apt-get install qemu-system-x86"),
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
