//! `fcfaas bench`, on daemons of its own. No time is judged.

use std::fs;
use std::path::Path;
use std::process::Stdio;

use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::daemon::{Backend, Daemon, fcfaas, stderr, succeeds};
use crate::{host, packages};

fn bench(daemon: &Daemon, folder: &Path, words: &str) -> String {
    let mut bench = fcfaas();
    bench.args(["bench", "--quick", "--backend", &daemon.backend.name()]);
    succeeds(bench.args(words.split_whitespace()).current_dir(folder))
}

fn bench_json(daemon: &Daemon, words: &str) -> Value {
    serde_json::from_str(&bench(daemon, daemon.dir.path(), words)).unwrap()
}

/// A field of each series in a chart.
fn listed<'a>(findings: &'a Value, chart: &str, field: &str) -> Vec<&'a str> {
    let charts = findings["charts"].as_array().unwrap();
    let chart = charts.iter().find(|it| it["id"] == chart).unwrap();
    let series = chart["series"].as_array().unwrap().iter();
    series.map(|it| it[field].as_str().unwrap()).collect()
}

pub fn the_quick_suite_writes_a_report_that_compares(daemon: &mut Daemon) {
    let folder = TempDir::new().unwrap();
    let printed = bench(daemon, folder.path(), "");
    let [json, page] = [0, 1].map(|it| folder.path().join(printed.lines().nth(it).unwrap()));
    let mut record: Value = serde_json::from_slice(&fs::read(&json).unwrap()).unwrap();
    let page = fs::read_to_string(page).unwrap();

    let mut charts = 0;
    for section in record["sections"].as_array().unwrap() {
        let name = section["name"].as_str().unwrap();
        let is_needed = match name {
            "paused" => daemon.backend == Backend::Firecracker,
            "memory" => daemon.backend.is_vm() && host::is_root(),
            "snapshots" | "replay" => daemon.backend.is_vm(),
            _ => true,
        };
        let found = section["measured"]["charts"].as_array().map_or(0, Vec::len);
        assert!(
            found > 0 || (!is_needed && section["skipped"].is_string()),
            "{name}"
        );
        charts += found;
    }
    assert_eq!(page.matches("<svg").count(), charts);
    assert!(page.contains(record["machine"]["kernel"].as_str().unwrap()));
    assert_eq!(
        page.contains("guests are emulated"),
        record["host"]["emulated"] == true
    );
    assert!(!page.contains("src=") && !page.contains("href=\"http"));

    let slower = &mut record["sections"][0]["measured"]["charts"][0]["series"][0];
    let samples = slower["samples"].as_array().unwrap().iter();
    slower["samples"] = json!(Vec::from_iter(
        samples.map(|it| it.as_f64().unwrap() * 100.0)
    ));
    fs::write(folder.path().join("b.json"), record.to_string()).unwrap();
    let report = succeeds(
        fcfaas()
            .args(["bench", "compare"])
            .arg(json)
            .arg("b.json")
            .current_dir(&folder),
    );
    let changed = Vec::from_iter(report.lines().filter(|it| it.contains("higher")));
    assert!(
        report.contains(" 1 changed clearly") && changed[0].starts_with("| boot "),
        "{report}"
    );
}

pub fn an_interrupted_suite_keeps_its_report_and_leaves_nothing_else(daemon: &mut Daemon) {
    let [out, temporary] = [(); 2].map(|()| TempDir::new().unwrap());
    let entries = |folder: &TempDir| fs::read_dir(folder).unwrap().count();
    let mut bench = fcfaas();
    bench.args(["bench", "--quick", "--backend", &daemon.backend.name()]);
    bench.args(["--only", "invoke,rewind,throughput"]);
    bench.current_dir(&out).env("TMPDIR", temporary.path());
    let bench = bench.stderr(Stdio::piped()).spawn().unwrap();
    let mut daemons = Vec::new();
    host::eventually("the second benchmark has its daemon", || {
        let has_report = entries(&out) == 2;
        daemons = host::children(bench.id());
        has_report && !daemons.is_empty()
    });
    host::signal(bench.id(), Signal::TERM);

    let output = bench.wait_with_output().unwrap();
    let complaint = stderr(&output);
    assert_eq!(output.status.code(), Some(2), "{complaint}");
    assert!(
        complaint.contains("interrupted; what was finished is in"),
        "{complaint}"
    );
    assert!(!daemons.into_iter().any(host::is_running));
    assert_eq!((entries(&out), entries(&temporary)), (2, 0));
}

const MODES: [&str; 7] = [
    "reuse",
    "caller",
    "default",
    "rewind",
    "groundhog",
    "fork",
    "restart",
];

pub fn a_users_function_is_measured_under_every_mode(daemon: &mut Daemon) {
    let folder = daemon.dir.path();
    fs::copy(packages::function("probe.py"), folder.join("probe.py")).unwrap();
    let event = json!({"code": "result = os.environ['COLOUR']"});
    fs::write(folder.join("event.json"), format!("\u{feff}{event}\r\n")).unwrap();
    let record = bench_json(
        daemon,
        "--json --out new/folder --function probe.py --event event.json -- --env COLOUR=red",
    );
    let findings = &record["sections"][0]["measured"];
    assert_eq!(
        listed(findings, "function-low-load", "label"),
        MODES,
        "{}",
        findings["notes"]
    );
    assert!(listed(findings, "function-starts", "label").contains(&"warm"));
    assert_eq!(fs::read_dir(folder.join("new/folder")).unwrap().count(), 2);
}

pub fn each_start_is_timed_by_phase(daemon: &mut Daemon) {
    let findings = bench_json(daemon, "start --json --samples 1");
    let mut modes = vec![
        "boot",
        "pooled clone",
        "clone",
        "warm",
        "wake of an instance",
        "wake of a function",
    ];
    if daemon.backend == Backend::Firecracker {
        modes.splice(
            1..1,
            ["plain Firecracker restore", "clone with no spare VMM"],
        );
    }
    assert_eq!(listed(&findings, "starts", "label"), modes);
    let [groups, labels] = ["group", "label"].map(|it| listed(&findings, "start-phases", it));
    let phases_of = |mode| {
        let own = groups.iter().zip(&labels).filter(|it| *it.0 == mode);
        Vec::from_iter(own.map(|it| *it.1)).join(" ")
    };
    assert_eq!(phases_of("warm"), "queue* guest handler http*");
    assert_eq!(
        phases_of("pooled clone"),
        "queue* connect* guest handler http*"
    );
    assert!(phases_of("wake of an instance").contains("load pages* resume"));
    assert!(phases_of("boot").contains("boot init"));
}

pub fn every_mode_isolates_as_it_should(daemon: &mut Daemon) {
    let findings = bench_json(
        daemon,
        "rewind --json --only back-to-back,latency,faults --workload noop,c-stencil",
    );
    for chart in ["back-to-back", "low-load"] {
        assert_eq!(listed(&findings, chart, "label"), MODES);
    }
    assert!(listed(&findings, "rewind-steps", "label").contains(&"writing them back"));

    // The baseline is in force only if it pays its faults again in every request.
    let faults = &findings["samples"]["faults"][0];
    let in_ten =
        |mode: &str| faults[mode][10].as_u64().unwrap() - faults[mode][0].as_u64().unwrap();
    assert!(faults["tracker"] == "compare" || in_ten("groundhog") > 2 * in_ten("rewind"));
}

/// By default, a function's clients of these two services call the daemon.
pub fn the_lambda_and_step_functions_workloads_reach_their_stub(daemon: &mut Daemon) {
    let words = "rewind --json --only other-services --service lambda,stepfunctions";
    let findings = bench_json(daemon, words);
    let calls = findings["samples"]["services"].as_array().unwrap().iter();
    let over_http = calls.filter(|it| it["has_tls"] == false);
    assert_eq!(
        Vec::from_iter(over_http.map(|it| &it["workload"])),
        [
            "lambda.py",
            "lambda.js",
            "stepfunctions.py",
            "stepfunctions.js"
        ]
    );
}
