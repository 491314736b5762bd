//! Runs a small part of the rewind benchmark against a real daemon. Times are not judged.

#![allow(clippy::unwrap_used)]

use std::io::Write;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

const BENCH: &str = env!("CARGO_BIN_EXE_fcfaas-bench");

#[test]
fn every_mode_isolates_as_it_should_and_the_targets_are_judged() {
    // A test of the whole workspace builds the daemon beside the benchmark.
    if !(rustix::process::geteuid().is_root() && Path::new(BENCH).with_file_name("fcfaas").exists())
    {
        let notice = "SKIPPED: the rewind benchmark needs root, and `cargo build -p fcfaas`";
        return writeln!(std::io::stderr(), "{notice}").unwrap();
    }
    let arguments =
        "rewind --quick --json --only back-to-back,latency,faults --workload noop,c-stencil";
    let output = Command::new(BENCH)
        .args(arguments.split(' '))
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();

    for experiment in ["back_to_back", "latency"] {
        let series = report["samples"][experiment][0]["series"]
            .as_array()
            .unwrap();
        let modes: Vec<_> = series.iter().map(|it| &it["mode"]).collect();
        assert_eq!(modes, ["reuse", "rewind", "groundhog", "fork", "restart"]);
        assert!(series.iter().all(|it| it["micros"][0].is_f64()));
    }
    let measure = report["targets"][0]["measure"].as_str().unwrap();
    assert_eq!(measure, "Python no-op: time added, to fork's");

    // The baseline is in force only if it pays its faults again in every request.
    let faults = &report["samples"]["faults"][0];
    let in_ten =
        |mode: &str| faults[mode][10].as_u64().unwrap() - faults[mode][0].as_u64().unwrap();
    assert!(faults["tracker"] == "compare" || in_ten("groundhog") > 2 * in_ten("rewind"));
}

#[test]
fn a_missing_daemon_is_explained() {
    let output = Command::new(BENCH)
        .args(["rewind", "--fcfaas", "/nonexistent"])
        .output()
        .unwrap();
    assert!(!output.status.success());
    assert!(String::from_utf8_lossy(&output.stderr).contains("cannot start /nonexistent"));
}
