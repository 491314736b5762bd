//! The Task state and Lambda's `Invoke`.

use fcfaas_workflow::{CallKind, StateMachine};
use serde_json::{Value, json};

use crate::definitions::{INVOKE, machine, map, parallel, task, with};
use crate::fake::{cause, run, text};
use crate::table::{check, check_rows, result};

fn invoking(parameters: &str) -> Value {
    with(task(INVOKE), &format!(r#""Parameters":{{{parameters}}}"#))
}

#[test]
fn parameters_make_the_call() {
    let call_of = |parameters: &str| {
        let (_, fake) = run(&machine(&[invoking(parameters)]), r#"{"f":"found"}"#);
        let call = &fake.calls[0].1;
        format!("{} {}", call.function, text(&call.payload))
    };
    check_rows(
        r#"
        "FunctionName":"f" => f {}
        "FunctionName":"f","Payload":null => f {}
        "FunctionName.$":"$.f","Qualifier":"live","Payload":{"a.$":"$.f"} => found:live {"a":"found"}
        "FunctionName":"f","Payload":"plain" => f "plain"
        "FunctionName":"f","Payload":"[1, 2]" => f [1, 2]
    "#,
        call_of,
    );
}

#[test]
fn a_computed_request_cannot_hide_a_parameter() {
    let whole = r#""QueryLanguage":"JSONata","Arguments":"{% $states.input %}","Output":1"#;
    let definition = machine(&[with(task(INVOKE), whole)]);
    check_rows(
        r#"
        {"FunctionName":"echo","Qualifier":"live"} => 1
        {"FunctionName":"echo","Qualifer":"live"} => !States.Runtime
        {"FunctionName":"echo","TenantId":"ann"} => !States.Runtime
    "#,
        |input| result(&definition, input),
    );
}

#[test]
fn only_a_new_definition_is_refused_for_a_field_that_has_no_effect() {
    let fields_of = |case: &str| {
        let (resource, fields) = case.split_once(' ').unwrap();
        let resource = resource.replace('~', "arn:aws:states:::");
        let definition = machine(&[with(task(&resource), fields)]);
        let stored = StateMachine::parse(&definition.to_string()).unwrap();
        let refused = stored.check_as_new().err();
        refused.map_or("none".into(), |it| it.problems[0].field.clone().unwrap())
    };
    check_rows(
        r#"
        f "Credentials":{"RoleArn":"r"} => Credentials
        ~activity:a "Credentials":{"RoleArn":"r"} => Credentials
        ~lambda:invoke "Parameters":{"FunctionName":"f"},"Credentials":{"RoleArn":"r"} => Credentials
        ~states:startExecution "Parameters":{"StateMachineArn":"m"},"Credentials":{"RoleArn":"r"} => Credentials
        ~sns:publish "Parameters":{"Message":"m"},"Credentials":{"RoleArn":"r"} => none
        ~lambda:invoke "Parameters":{"FunctionName":"f","LogType":"Tail"} => Parameters.LogType
        ~lambda:invoke "Parameters":{"FunctionName":"f","LogType.$":"$.a"} => Parameters.LogType.$
        ~lambda:invoke "Parameters":{"FunctionName":"f","LogType":"None"} => none
    "#,
        fields_of,
    );
}

#[test]
fn the_result_is_in_an_envelope() {
    let define = |path: &str| {
        let mut state = invoking(r#""FunctionName":"echo","Payload":[1]"#);
        state["OutputPath"] = path.into();
        machine(&[state])
    };
    check(
        "{}",
        define,
        r#"
        $['Payload','StatusCode','ExecutedVersion'] => {"Payload":[1],"StatusCode":200,"ExecutedVersion":"7"}
        $.SdkResponseMetadata.RequestId => "request"
        $.SdkHttpMetadata.HttpHeaders.Date => "Tue, 01 Jan 2030 00:00:00 GMT"
        $.SdkHttpMetadata.AllHttpHeaders.Content-Length => ["3"]
    "#,
    );
}

#[test]
fn the_sdk_integration_gives_the_payload_as_text() {
    let mut state = invoking(r#""FunctionName":"echo","Payload":[1]"#);
    state["Resource"] = "arn:aws:states:::aws-sdk:lambda:invoke".into();
    let expected = r#"{"ExecutedVersion":"7","Payload":"[1]","StatusCode":200}"#;
    assert_eq!(result(&machine(&[state]), "{}"), expected);
}

#[test]
fn an_event_is_only_accepted() {
    let state = invoking(r#""FunctionName":"f","InvocationType":"Event","ClientContext":"e30=""#);
    let (output, fake) = run(
        &machine(&[with(state, r#""OutputPath":"$.StatusCode""#)]),
        "{}",
    );
    let call = &fake.calls[0].1;
    assert_eq!(output, "202");
    assert_eq!(
        (call.kind, call.client_context.as_deref()),
        (CallKind::Event, Some("e30="))
    );
}

#[test]
fn outcomes_become_results_and_errors() {
    let result_of = |case: &str| {
        let (function, event) = case.split_once(' ').unwrap();
        result(
            &machine(&[task(function), json!({"Parameters": {"r.$": "$"}})]),
            event,
        )
    };
    check_rows(
        r#"
        arn:aws:lambda:moon-1:0:function:echo:3 [1] => {"r":[1]}
        say "" => {"r":null}
        say "1,\"injected\":2" => !States.Runtime
        raise "KeyError" => !KeyError
        raise null => !Lambda.Unknown
        busy 0 => !Lambda.TooManyRequestsException
    "#,
        result_of,
    );
    assert_eq!(
        cause(&machine(&[task("raise")]), r#""E""#),
        r#"{"errorType":"E"}"#
    );
}

#[test]
fn a_machine_lists_its_functions_with_their_widths() {
    let definition = machine(&[
        parallel(&[&[task("pair"), task("pair")], &[task("pair")]]),
        with(map(&[task("bounded")]), r#""MaxConcurrency":5"#),
        invoking(r#""FunctionName":"named","Qualifier":"2""#),
        invoking(r#""FunctionName.$":"$.computed""#),
    ]);
    let machine = StateMachine::parse(&definition.to_string()).unwrap();
    let uses = machine.functions().into_iter();
    let uses: Vec<_> = uses
        .map(|it| format!("{} {} {} {}", it.name, it.state, it.field, it.width))
        .collect();
    assert!(machine.has_tasks());
    assert_eq!(
        uses,
        [
            "pair A0 Resource 2",
            "bounded Item0 Resource 5",
            "named:2 S2 Parameters.FunctionName 1"
        ]
    );
}

#[test]
fn a_time_out_leaves_out_the_wait_for_a_turn() {
    let task = json!({"Type": "Task", "Resource": "sleep", "TimeoutSeconds": 4, "End": true});
    let definition = json!({"StartAt": "A", "States": {"A": task}});
    for (seconds, expected, ended) in [(3, "3", 13), (5, "!States.Timeout", 14)] {
        let mut fake = crate::fake::Fake {
            queueing: std::time::Duration::from_secs(10),
            ..Default::default()
        };
        let outcome = fake.finish(crate::fake::execution(
            &definition,
            crate::fake::payload(seconds),
            false,
        ));
        assert_eq!(
            (&*crate::fake::describe(&outcome), fake.now.as_secs()),
            (expected, ended)
        );
    }
}

#[test]
fn a_result_that_is_not_json_is_blamed_on_its_task() {
    let look = json!({"Type": "Pass", "InputPath": "$.a", "End": true});
    for last in [look, json!({"Type": "Succeed"})] {
        let task = json!({"Type": "Task", "Resource": "say", "Next": "Later"});
        let definition = json!({"StartAt": "Culprit", "States": {"Culprit": task, "Later": last}});
        let cause = crate::fake::cause(&definition, json!("hello"));
        assert!(
            cause.contains("the result of the state 'Culprit' is not valid JSON"),
            "{cause}"
        );
    }
}
