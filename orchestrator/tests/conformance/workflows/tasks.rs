//! Tasks: their errors, their payloads, and where they run.

use reqwest::Method;
use serde_json::{Value, json};

use super::steps::{task, with};
use crate::daemon::{Daemon, stderr};
use crate::host::eventually;
use crate::packages;

pub fn errors_are_retried_and_caught_and_a_dead_sandbox_is_replaced(daemon: &mut Daemon) {
    let probe = daemon.probe("rewind").name;
    let risky = json!({
        "Type": "Task", "Resource": probe, "TimeoutSecondsPath": "$.limit",
        "Parameters": {"code.$": "$.code", "tries.$": "$$.State.RetryCount"},
        "Retry": [{"ErrorEquals": ["ValueError"], "MaxAttempts": 1}],
        "Catch": [{"ErrorEquals": ["States.ALL"], "Next": "step1"}],
    });
    let after = task(probe, "result = [event['input'].get('Error'), counter]");
    daemon.deploy_steps("risky", [risky, after], &[]);
    for (code, limit, error) in [
        (
            "result = {} if event['tries'] else int('x')",
            200,
            Value::Null,
        ),
        ("1 / 0", 200, "ZeroDivisionError".into()),
        ("time.sleep(100)", 1, "States.Timeout".into()),
        ("os._exit(3)", 200, "Runtime.ExitError".into()),
        ("result = {}", 200, Value::Null),
    ] {
        let reply = daemon.execute("risky", &json!({"code": code, "limit": limit}));
        assert_eq!(reply.output(), &json!([error, 1]), "{code}");
    }
    daemon.ok(&["workflow", "delete", "risky"]);
}

pub fn the_largest_payload_passes_and_a_larger_one_fails(daemon: &mut Daemon) {
    daemon.deploy("roomy", &packages::function("probe.py"), &["--memory=1024"]);
    let call = json!({"Type": "Task", "Resource": "roomy"});
    daemon.deploy_steps("bulk", [call.clone(), call], &[]);
    // The first task's result is the second's event.
    let run = |bytes: usize| {
        let code = format!(
            "import json\nresult = {{'code': 'result = event[\"data\"].count(\"x\")', 'data': ''}}\n\
             result['data'] = 'x' * ({bytes} - len(json.dumps(result)))"
        );
        daemon.execute("bulk", &json!({"code": code}))
    };
    let counted = run(64 << 20).output().as_u64().unwrap();
    assert!(((64 << 20) - 100..64 << 20).contains(&counted), "{counted}");
    assert_eq!(
        run((64 << 20) + 10).body["Error"],
        "Function.ResponseSizeTooLarge"
    );
    let large = daemon.execute(
        "bulk",
        &json!({"code": "result = {'code': 'result = \"x\" * (7 << 20)'}"}),
    );
    assert_eq!(large.body["Error"], "States.DataLimitExceeded");
    daemon.ok(&["workflow", "delete", "bulk"]);
    daemon.ok(&["delete", "roomy"]);
}

pub fn a_workflow_follows_its_functions_and_survives_a_restart(daemon: &mut Daemon) {
    let deploy = |daemon: &Daemon, word: &str| {
        daemon.deploy(
            "speaker",
            &packages::function("probe.py"),
            &[&format!("--env=WORD={word}")],
        );
    };
    let say = |daemon: &Daemon| daemon.execute("speech", &json!({}));
    deploy(daemon, "old");
    daemon.deploy_steps(
        "speech",
        [task("speaker", "result = os.environ['WORD']")],
        &[],
    );
    assert_eq!(say(daemon).output(), "old");
    deploy(daemon, "new");
    assert_eq!(say(daemon).output(), "new");

    daemon.restore_settings();
    let reply = say(daemon);
    assert_eq!(reply.output(), "new");
    assert_eq!(
        reply.start(),
        if daemon.backend.is_vm() {
            "wake"
        } else {
            "boot"
        }
    );
    assert!(daemon.instances("speaker").is_empty());
    if !daemon.backend.is_vm() {
        daemon.ok(&["delete", "speaker"]);
        assert_eq!(
            say(daemon).body["Error"],
            "Lambda.ResourceNotFoundException"
        );
        deploy(daemon, "back");
        assert_eq!(say(daemon).output(), "back");
    }
    daemon.ok(&["workflow", "delete", "speech"]);
    daemon.ok(&["delete", "speaker"]);
    eventually("its instance has ended", || {
        daemon.instances("speech").is_empty()
    });
}

pub fn functions_that_cannot_share_a_vm_run_in_their_own(daemon: &mut Daemon) {
    let [apart, kept, plain] = ["vm", "none", "rewind"].map(|it| daemon.probe(it).name);
    daemon.deploy("rationed", &packages::function("probe.py"), &[]);
    let ration = json!({"ReservedConcurrentExecutions": 0});
    daemon
        .call(
            Method::PUT,
            "2017-10-31/functions/rationed/concurrency",
            &ration,
        )
        .result();
    let into = |state, key: &str| with(state, json!({"ResultPath": format!("$.{key}")}));
    let invoke = |parameters| json!({"Type": "Task", "Resource": "arn:aws:states:::lambda:invoke", "Parameters": parameters});
    let throttled = json!({"Catch": [{"ErrorEquals": ["States.ALL"], "ResultPath": "$.refusal", "Next": "step3"}]});
    let states = [
        into(task(apart, "result = counter"), "apart"),
        into(task(kept, "result = counter"), "kept"),
        with(task("rationed", "pass"), throttled),
        into(
            invoke(json!({"FunctionName.$": "$.callee", "Payload": {"code": "result = 7"}})),
            "chosen",
        ),
        into(
            invoke(
                json!({"FunctionName": plain, "InvocationType": "Event", "Payload": {"code": "print('queued by a task')"}}),
            ),
            "queued",
        ),
    ];
    let warnings = daemon.deploy_steps("spread", states, &[]);
    assert!(
        warnings.contains("`vm` isolation") && warnings.contains("reserved concurrency"),
        "{warnings}"
    );
    for count in 1..=2 {
        let output = daemon
            .execute("spread", &json!({"callee": apart}))
            .output()
            .clone();
        assert_eq!([&output["apart"], &output["kept"]], [1, count]);
        assert_eq!(
            output["refusal"]["Error"],
            "Lambda.TooManyRequestsException"
        );
        assert_eq!(
            [
                &output["chosen"]["Payload"],
                &output["queued"]["StatusCode"]
            ],
            [7, 202]
        );
    }
    eventually("the event has run", || {
        daemon.ok(&["logs", plain]).contains("queued by a task")
    });
    let foreign = daemon.execute("spread", &json!({"callee": format!("{plain}+other")}));
    assert_eq!(
        foreign.body["Error"],
        "Lambda.InvalidParameterValueException"
    );

    daemon.ok(&["delete", "rationed"]);
    let file = daemon.dir.path().join("steps.json");
    let refused = daemon
        .cli(&["workflow", "deploy", "spread"])
        .arg(file)
        .output()
        .unwrap();
    let said = stderr(&refused);
    assert!(
        ["step2", "Resource", "rationed"]
            .iter()
            .all(|it| said.contains(it)),
        "{said}"
    );
    daemon.ok(&["workflow", "delete", "spread"]);
}

pub fn a_task_in_another_vm_is_stopped_at_its_time_out(daemon: &mut Daemon) {
    let apart = daemon.probe("vm").name;
    let endless = with(
        task(apart, "while True: pass"),
        json!({"TimeoutSeconds": 1}),
    );
    daemon.deploy_steps("curt", [endless], &[]);
    assert_eq!(
        daemon.execute("curt", &json!({})).body["Error"],
        "States.Timeout"
    );
    eventually("it has been stopped", || daemon.instances(apart).is_empty());
    assert!(!daemon.ok(&["logs", apart]).contains("timed out after"));
    daemon.ok(&["workflow", "delete", "curt"]);
}

pub fn data_that_outgrows_the_vm_fails_the_execution_alone(daemon: &mut Daemon) {
    let apart = daemon.probe("vm").name;
    let rows = task(
        apart,
        "result = [{'qty': 1, 'tags': [[]]}] * event['input']",
    );
    let sum = json!({"Type": "Pass", "QueryLanguage": "JSONata", "Output": "{% $sum($states.input.qty) %}"});
    daemon.deploy_steps("greedy", [rows, sum], &[]);
    let [small, large, again] =
        [1000, 800_000, 50_000].map(|it| daemon.execute("greedy", &it.into()));
    assert_eq!([small.output(), again.output()], [1000, 50_000]);
    assert!(
        large.body["Cause"]
            .as_str()
            .unwrap()
            .contains("more memory"),
        "{large:?}"
    );
    assert_eq!(small.instance(), again.instance());
    daemon.ok(&["workflow", "delete", "greedy"]);
}
