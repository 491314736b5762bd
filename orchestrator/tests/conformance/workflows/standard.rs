//! Standard executions, through restarts and losses, and from the command line.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::steps::{chain, task, with};
use crate::cluster::ledger::{ARN, Ledger};
use crate::cluster::seaweed::Folder;
use crate::daemon::{Daemon, PATIENT, Reply, stderr};
use crate::host::{self, eventually};

/// A task that tells the ledger the value of `expression`, and then the execution's name.
pub fn report(expression: &str) -> Value {
    let event = format!("{{% {expression} & ' ' & $states.context.Execution.Name %}}");
    json!({"Type": "Task", "Resource": "f", "Arguments": event})
}

/// Gives the ledger's Standard workflow this definition.
pub fn create(daemon: &Daemon, definition: &Value) {
    let arn = format!("{ARN}:stateMachine:f");
    daemon
        .states(
            "UpdateStateMachine",
            json!({"stateMachineArn": arn, "definition": definition.to_string()}),
        )
        .result();
}

fn in_jsonata(states: impl IntoIterator<Item = Value>) -> Value {
    with(chain("step", states), json!({"QueryLanguage": "JSONata"}))
}

/// Waits for an execution of the ledger's workflow to succeed.
#[track_caller]
pub fn output_of(daemon: &Daemon, name: &str) -> Value {
    let describe = || Reply::of(daemon.calls().ask("DescribeExecution", name)).body;
    eventually("it has ended", || describe()["status"] != "RUNNING");
    let ended = describe();
    assert_eq!(ended["status"], "SUCCEEDED", "{ended}");
    serde_json::from_str(ended["output"].as_str().unwrap()).unwrap()
}

pub fn history(daemon: &Daemon, name: &str) -> Vec<Value> {
    let arn = format!("{ARN}:execution:f:{name}");
    let page = daemon.states(
        "GetExecutionHistory",
        json!({"executionArn": arn, "maxResults": 1000}),
    );
    page.result()["events"].as_array().unwrap().clone()
}

fn interruptions(daemon: &Daemon, name: &str) -> usize {
    Value::from(history(daemon, name))
        .to_string()
        .matches("fcfaas.Interrupted")
        .count()
}

fn waits(daemon: &Daemon, workflow: &str, name: &str) -> Vec<String> {
    let shown: Value =
        serde_json::from_str(&daemon.ok(&["workflow", "show", workflow, name, "--json"])).unwrap();
    shown["waits"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it["what"].as_str().unwrap().to_owned())
        .collect()
}

/// Charge, wait for a token, wait for a second, and ship.
fn order() -> Value {
    let approval = json!({
        "Type": "Task",
        "Resource": "arn:aws:states:::lambda:invoke.waitForTaskToken",
        "Arguments": {"FunctionName": "f", "Payload": "{% 'token ' & $states.context.Task.Token %}"},
    });
    let wait = json!({"Type": "Wait", "Seconds": 1});
    in_jsonata([report("'charge'"), approval, wait, report("'held-ship'")])
}

fn approve(daemon: &Daemon, ledger: &Ledger) {
    let token = ledger
        .all_runs()
        .into_keys()
        .find_map(|it| Some(it.strip_prefix("token ")?.to_owned()));
    daemon
        .states(
            "SendTaskSuccess",
            json!({"taskToken": token, "output": "{}"}),
        )
        .result();
}

fn wait_until_parked(daemon: &Daemon) {
    eventually("it waits for its token, with no VM", || {
        Value::from(history(daemon, "o"))
            .to_string()
            .contains("TaskSubmitted")
            && daemon
                .instances("f")
                .iter()
                .all(|it| it["activity"] == "ready")
    });
}

pub fn only_a_task_in_flight_repeats_through_restarts_and_lost_instances(daemon: &mut Daemon) {
    let ledger = Ledger::open();
    ledger.deploy(daemon, "f");
    create(daemon, &order());
    Reply::of(daemon.calls().start("o", "")).result();
    wait_until_parked(daemon);
    create(daemon, &in_jsonata([report("'updated'")]));
    daemon.restore_settings();
    assert_eq!(waits(daemon, "f", "o"), ["a call with its task token"]);
    assert!(daemon.instances("f").is_empty());
    approve(daemon, &ledger);
    daemon.crash();

    daemon.launch(PATIENT);
    eventually("it ships", || ledger.runs("held-ship o") == 1);
    daemon.crash();
    daemon.launch(PATIENT);
    eventually("it ships again", || ledger.runs("held-ship o") == 2);
    host::children(daemon.pid())
        .into_iter()
        .for_each(|it| host::signal(it, Signal::KILL));
    eventually("it ships once more", || ledger.runs("held-ship o") == 3);
    // A shutdown lets the task finish, and stores its result.
    host::signal(daemon.pid(), Signal::TERM);
    eventually("it drains", || {
        daemon.http.get(&daemon.endpoint).send().is_err()
    });
    ledger.hold(false);
    assert!(daemon.wait().success());

    daemon.launch(PATIENT);
    assert_eq!(output_of(daemon, "o"), "held-ship o");
    let runs = (
        ledger.runs("charge o"),
        ledger.runs("held-ship o"),
        ledger.all_runs().len(),
    );
    assert_eq!((runs, interruptions(daemon, "o")), ((1, 3, 3), 2));
    daemon.ok(&["workflow", "delete", "f"]);
    daemon.ok(&["delete", "f"]);
}

pub fn a_lost_hosts_journal_goes_on_on_another(shared: &mut Daemon) {
    let Some(folder) = Folder::new("journals") else {
        return;
    };
    let ([mut a, mut b, c], ledger) = (
        [(); 3]
            .map(|()| Daemon::start_with(shared.backend, &(folder.config() + "lease_seconds = 3"))),
        Ledger::open(),
    );
    ledger.deploy(&a, "f");
    create(&a, &order());
    Reply::of(a.calls().start("o", "")).result();
    wait_until_parked(&a);
    approve(&b, &ledger);
    eventually("it ships", || ledger.runs("held-ship o") == 1);
    a.lose_disk();
    eventually("it ships again", || ledger.runs("held-ship o") == 2);
    ledger.hold(false);
    assert_eq!(output_of(&c, "o"), "held-ship o");
    assert_eq!(
        (
            ledger.runs("charge o"),
            ledger.all_runs().len(),
            interruptions(&b, "o")
        ),
        (1, 3, 1)
    );

    let arn = format!("{ARN}:activity:pack");
    c.states("CreateActivity", json!({"name": "pack"})).result();
    create(
        &b,
        &chain("step", [json!({"Type": "Task", "Resource": arn})]),
    );
    Reply::of(b.calls().start("packed", "parcel")).result();
    let task = c
        .states("GetActivityTask", json!({"activityArn": arn}))
        .body;
    b.lose_disk();
    c.states(
        "SendTaskSuccess",
        json!({"taskToken": task["taskToken"], "output": task["input"]}),
    )
    .result();
    assert_eq!(output_of(&c, "packed"), "parcel");
}

pub fn a_function_answers_for_a_task_and_timers_fire_after_an_outage(daemon: &mut Daemon) {
    let answer = "import boto3, json\nstates = boto3.client('stepfunctions')\n\
        states.send_task_success(taskToken=event['token'], output=json.dumps('answered'))\n\
        try: states.list_state_machines()\nexcept Exception as error: assert 'AccessDenied' in str(error)\nelse: assert False";
    let callback = json!({
        "Type": "Task",
        "Resource": "arn:aws:states:::lambda:invoke.waitForTaskToken",
        "Parameters": {"FunctionName": daemon.probe("rewind").name, "Payload": {"code": answer, "token.$": "$$.Task.Token"}},
    });
    let states = [json!({"Type": "Wait", "Seconds": 3}), callback];
    daemon.deploy_steps("answering", states, &["--type=standard"]);
    let name = daemon
        .ok(&["workflow", "start", "answering"])
        .trim()
        .to_owned();
    let show = |daemon: &Daemon| daemon.ok(&["workflow", "show", "answering", &name]);
    eventually("it waits", || show(daemon).contains("step0"));
    daemon.crash();
    std::thread::sleep(std::time::Duration::from_secs(3));
    daemon.launch(PATIENT);
    eventually("it has ended", || !show(daemon).contains("RUNNING"));
    assert!(
        show(daemon).contains(r#"output: "answered""#),
        "{}",
        show(daemon)
    );
    let arn = format!("{ARN}:execution:answering:{name}");
    let events = daemon
        .states("GetExecutionHistory", json!({"executionArn": arn}))
        .body;
    assert!(
        events.to_string().contains("TaskSubmitted"),
        "the function failed: {events}"
    );
    daemon.ok(&["workflow", "delete", "answering"]);
}

pub fn the_commands_start_list_show_stop_and_redrive(daemon: &mut Daemon) {
    let wait = json!({"Type": "Wait", "Seconds": 3600});
    let steps = [task(daemon.probe("rewind").name, "result = 1"), wait];
    assert!(
        daemon
            .deploy_steps("slow", steps.clone(), &[])
            .contains("use --type standard")
    );
    assert_eq!(
        daemon
            .deploy_steps("slow", steps.clone(), &["--type=standard"])
            .matches("--type")
            .count(),
        0
    );
    daemon.deploy_steps("slow", steps, &[]);
    assert!(daemon.ok(&["workflow", "list"]).contains("standard"));
    let run = |words: &str| {
        daemon.ok(&Vec::from_iter(
            ["workflow"].into_iter().chain(words.split(' ')),
        ))
    };
    for name in ["one", "two", "one"] {
        assert_eq!(run(&format!("start slow --name {name}")).trim(), name);
    }
    eventually("it waits", || waits(daemon, "slow", "one") == ["a timer"]);
    let shown = run("show slow one");
    for part in [
        "RUNNING",
        "step0",
        "unfinished",
        "step1 waits for a timer, until 2",
    ] {
        assert!(shown.contains(part), "{shown}");
    }
    run("stop slow one");
    assert!(!run("show slow one").contains("unfinished"));
    assert_eq!(run("executions slow").lines().count(), 3);
    assert!(run("executions slow --status aborted").contains("one"));
    assert!(run("executions slow --limit 1").contains("two"));
    run("redrive slow one");
    eventually("it waits again", || {
        waits(daemon, "slow", "one") == ["a timer"]
    });
    assert_eq!(run("show slow one").matches("step0").count(), 1);
    for (words, cause) in [
        ("show slow none", "workflow executions slow"),
        ("redrive slow two", "RUNNING"),
        ("start absent", "workflow list"),
    ] {
        let refused = daemon
            .cli(&["workflow"])
            .args(words.split(' '))
            .output()
            .unwrap();
        assert!(stderr(&refused).contains(cause), "{refused:?}");
    }
    daemon.deploy_steps("slow", [task("rewind", "result = 2")], &[]);
    assert_eq!(run("run slow").trim(), "2");
    run("delete slow");
}
