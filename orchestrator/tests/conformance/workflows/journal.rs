//! A Standard execution's journal, through a crash at each write and from an earlier release.

use std::collections::HashMap;
use std::process::Command;

use fcfaas_store::{Digest, Record, Store, Table};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::standard::{create, history, output_of, report};
use super::steps::{chain, map, parallel, with};
use crate::cluster::ledger::{ARN, Ledger};
use crate::daemon::{Daemon, PATIENT, fcfaas, succeeds};
use crate::host::{self, eventually};
use crate::packages;

/// Any record of an execution.
#[derive(Serialize, Deserialize)]
struct Stored(Value);

impl Record for Stored {
    const TABLE: Table = Table::Executions;

    fn blobs(&self) -> Vec<Digest> {
        Vec::new()
    }
}

/// The executions' records by key, in the folder of a daemon that does not run.
fn records(store: &Store) -> Vec<(String, Value)> {
    let keys = store.keys(Table::Executions).unwrap().into_iter();
    keys.map(|key| (key.clone(), store.get::<Stored>(&key).unwrap().unwrap().0))
        .collect()
}

/// The results of the tasks that succeeded, anywhere in `json`.
fn results_in(json: &Value) -> Vec<String> {
    let own = json["lambdaFunctionSucceededEventDetails"]["output"].as_str();
    let members = json.as_object().into_iter().flat_map(|it| it.values());
    let inner = members
        .chain(json.as_array().into_iter().flatten())
        .flat_map(results_in);
    own.map(|it| serde_json::from_str(it).unwrap())
        .into_iter()
        .chain(inner)
        .collect()
}

fn eventful_machine() -> Value {
    let flaky = report("($states.context.State.RetryCount = 0 ? 'bad' : 'good')");
    let flaky = with(
        flaky,
        json!({"Retry": [{"ErrorEquals": ["AssertionError"]}]}),
    );
    let items = with(
        map(report("$states.input")),
        json!({"Items": ["x", "y", "z"], "MaxConcurrency": 2}),
    );
    let payload =
        "{% 'token ' & $states.context.Task.Token & ' ' & $states.context.Execution.Name %}";
    let callback = json!({
        "Type": "Task",
        "Resource": "arn:aws:states:::lambda:invoke.waitForTaskToken",
        "Arguments": {"FunctionName": "f", "Payload": payload},
    });
    let wait = json!({"Type": "Wait", "Seconds": 1, "Output": "waited"});
    let last = with(report("'last'"), json!({"Output": "{% $states.input %}"}));
    let states = [
        report("'first'"),
        parallel([items, flaky, wait, callback]),
        last,
    ];
    with(chain("step", states), json!({"QueryLanguage": "JSONata"}))
}

/// Runs one execution, in a daemon that dies at `write`. Returns false if that write never came.
fn survives_a_crash(daemon: &mut Daemon, ledger: &Ledger, write: i32) -> bool {
    let mut doomed = fcfaas();
    doomed
        .env("LD_PRELOAD", packages::die_at_write())
        .env("DIE_AT", write.to_string());
    daemon.stop();
    daemon.launch_as(doomed, PATIENT);
    let (name, mut journalled) = (format!("at{write}"), None);
    let own = |ledger: &Ledger| {
        HashMap::<_, _>::from_iter(
            ledger
                .all_runs()
                .into_iter()
                .filter(|it| it.0.ends_with(&format!(" {name}"))),
        )
    };
    eventually("it has ended", || {
        if !host::is_running(daemon.pid()) {
            daemon.wait();
            let stored = records(&Store::open(&daemon.state_dir()).unwrap());
            let results = stored.iter().flat_map(|(_, record)| results_in(record));
            journalled = Some(Vec::from_iter(results.map(|it| (ledger.runs(&it), it))));
            daemon.launch(PATIENT);
        }
        let calls = daemon.calls();
        let shown = calls
            .ask("DescribeExecution", &name)
            .send()
            .and_then(|it| it.json::<Value>());
        let status = shown.map(|it| it["status"].clone()).unwrap_or_default();
        let token = own(ledger)
            .into_keys()
            .find_map(|it| Some(it.strip_prefix("token ")?.split(' ').next()?.to_owned()));
        let _unless_it_has_died = match token {
            Some(token) => calls
                .states(
                    "SendTaskSuccess",
                    json!({"taskToken": token, "output": "1"}),
                )
                .send(),
            None => calls.start(&name, "").send(),
        };
        !status.is_null() && status != "RUNNING"
    });
    let tagged = |word| format!("{word} {name}");
    let items = ["x", "y", "z"].map(tagged);
    let expected = json!([items, tagged("good"), "waited", 1]);
    assert_eq!(output_of(daemon, &name), expected);
    for (runs, task) in journalled.iter().flatten() {
        assert_eq!(
            ledger.runs(task),
            *runs,
            "{task} was journalled, and ran again"
        );
    }
    let (events, runs) = (history(daemon, &name), own(ledger));
    assert!(events.iter().zip(1..).all(|(event, id)| event["id"] == id));
    let texts = Vec::from_iter(events.iter().map(Value::to_string));
    let count = |parts: &[&str]| {
        texts
            .iter()
            .filter(|it| parts.iter().all(|part| it.contains(part)))
            .count()
    };
    for (task, runs) in &runs {
        assert!(
            *runs <= count(&["Scheduled", task]),
            "the history lacks a run of {task}"
        );
    }
    assert_eq!(
        (runs.len(), count(&["Scheduled"])),
        (8, 8 + count(&["fcfaas.Interrupted"]))
    );
    journalled.is_some()
}

/// The seed chooses whether each write is lost or only unanswered. `FCFAAS_THOROUGH` tries both.
pub fn a_crash_at_each_journal_write_repeats_no_journalled_task(shared: &mut Daemon) {
    let (mut daemon, ledger) = (Daemon::start(shared.backend), Ledger::open());
    ledger.deploy(&daemon, "f");
    create(&daemon, &eventful_machine());
    let seed = std::env::var("FCFAAS_SOAK_SEED").map_or(20, |it| it.parse().unwrap());
    let (mut random, mut write) = (fastrand::Rng::with_seed(seed), 1);
    let is_thorough = std::env::var_os("FCFAAS_THOROUGH").is_some();
    // The number of writes varies a little, as steps that are ready together share one.
    let mut spared = 0;
    while spared < 3 {
        let side = if random.bool() { write } else { -write };
        let sides = [side, -side].into_iter().take(1 + usize::from(is_thorough));
        let is_spared = sides
            .filter(|it| survives_a_crash(&mut daemon, &ledger, *it))
            .count()
            == 0;
        spared = if is_spared { spared + 1 } else { 0 };
        write += 1;
    }
    eprintln!("seed {seed}: crashed at {} journal writes", write - 4);
    assert!(write > 12, "only {write} writes");
}

fn from_fixture(shared: &Daemon, name: &str) -> Daemon {
    let (daemon, mut copy) = (Daemon::unstarted(shared.backend), Command::new("cp"));
    let fixture = format!("{}/tests/fixtures/{name}", env!("CARGO_MANIFEST_DIR"));
    succeeds(copy.arg("-r").arg(fixture).arg(daemon.state_dir()));
    daemon
}

/// The first release was killed while it ran one execution of a `STANDARD` machine, and held another.
pub fn unfinished_executions_of_format_1_end(shared: &mut Daemon) {
    let mut daemon = from_fixture(shared, "state-1-unfinished");
    daemon.launch(PATIENT);
    for name in ["begun", "queued"] {
        assert_eq!(output_of(&daemon, name), name);
    }
    daemon.calls().start("new", "new").send().unwrap();
    assert_eq!(output_of(&daemon, "new"), "new");
    assert!(history(&daemon, "new")[1]["stateEnteredEventDetails"]["input"].is_string());
    assert!(!daemon.log().contains("ERROR"));
}

/// The fixture's daemon was killed while `running` had a call in flight, a token, a worker's task,
/// a timer and half of a Map. `failed` awaits a redrive. The fixture never changes.
pub fn journals_of_version_1_go_on(shared: &mut Daemon) {
    let mut daemon = from_fixture(shared, "state-2");
    // An execution lasts only a year, so the fixture's times are moved to yesterday.
    let yesterday = (jiff::Timestamp::now() - jiff::SignedDuration::from_hours(24))
        .strftime("%FT")
        .to_string();
    let store = Store::open(&daemon.state_dir()).unwrap();
    for (key, record) in records(&store) {
        let mut moved: Value =
            serde_json::from_str(&record.to_string().replace("2027-01-01T", &yesterday)).unwrap();
        if let Some(workflow) = moved.get_mut("workflow") {
            *workflow = record["workflow"].clone();
        }
        store.put(&key, &Stored(moved)).unwrap();
    }
    drop(store);
    daemon.launch(PATIENT);
    let ledger = Ledger::open();
    ledger.hold(false);
    ledger.deploy_function(&daemon, "f");
    let events = Value::from(history(&daemon, "running")).to_string();
    let token = events
        .split("token ")
        .find_map(|it| Some(it.split_once(" end")?.0).filter(|it| !it.contains(' ')));
    daemon
        .states(
            "SendTaskSuccess",
            json!({"taskToken": token, "output": "1"}),
        )
        .result();
    let task = daemon
        .states(
            "GetActivityTask",
            json!({"activityArn": format!("{ARN}:activity:pack")}),
        )
        .body;
    daemon
        .states(
            "SendTaskSuccess",
            json!({"taskToken": task["taskToken"], "output": task["input"]}),
        )
        .result();
    assert_eq!(
        output_of(&daemon, "running"),
        json!([["done", "held", "later"], 1, "kept", "kept"])
    );
    daemon.ok(&["workflow", "redrive", "f", "failed"]);
    assert_eq!(output_of(&daemon, "failed"), "redriven");
    assert_eq!(
        ledger.all_runs(),
        HashMap::from(["held", "later", "redriven"].map(|it| (it.to_owned(), 1)))
    );
}
