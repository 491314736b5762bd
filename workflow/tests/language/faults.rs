//! Definitions that are refused.

use fcfaas_workflow::{DefinitionError, StateMachine};
use serde_json::json;

use crate::definitions::{chain, machine, map, parallel, task, with};
use crate::table::{check, check_rows, result};

fn refusal(definition: impl ToString) -> DefinitionError {
    StateMachine::parse(&definition.to_string()).unwrap_err()
}

#[test]
fn a_fault_names_its_state_and_field() {
    check(
        "0",
        chain,
        r#"
        "Type":"Sleep" => refused S0 Type
        "Next":"Nowhere" => refused S0 Next States
        "Next":"Z","End":true => refused S0 End
        "End":false => refused S0 Next
        "End":true >> "End":true => refused S1
        "Next":"S0" => refused States
        "Retry":[] => refused S0 Retry
        "InputPath":3 => refused S0 InputPath
        "ResultPath":"$.a[*]" => refused S0 ResultPath
        "ResultPath":"$$.a" => refused S0 ResultPath
        "Parameters":{"a":[{"b.$":1}]} => refused S0 Parameters.a[0].b.$
        "Parameters":{"a":1,"a.$":"$"} => refused S0 Parameters.a.$
        "Type":"Succeed","End":true => refused S0 End
        "Type":"Fail","Error":"E","ErrorPath":"$" => refused S0 ErrorPath
        "Type":"Wait" => refused S0 Seconds
        "Type":"Choice","Choices":[],"Default":"Z" => refused S0 Choices
        "Type":"Parallel","Branches":[] => refused S0 Branches
        "Type":"Parallel","Branches":[{"StartAt":"X"}] => refused S0 Branches[0].States
        "Type":"Map" => refused S0 ItemProcessor
        "Type":"Task" => refused S0 Resource
        "InputPath":"a" >> "OutputPath":"b" => refused S0 InputPath S1 OutputPath
    "#,
    );
}

#[test]
fn a_tasks_fields_are_checked() {
    check(
        "0",
        |fields| machine(&[with(task("f"), fields)]),
        r#"
        "TimeoutSeconds":0 => refused S0 TimeoutSeconds
        "TimeoutSeconds":1,"HeartbeatSeconds":2 => refused S0 HeartbeatSeconds
        "Credentials":{"RoleArn":"any"} => 0
        "Credentials":{} => refused S0 Credentials.RoleArn
        "Retry":[{}] => refused S0 Retry[0].ErrorEquals
        "Retry":[{"ErrorEquals":["States.ALL","E"]}] => refused S0 Retry[0].ErrorEquals
        "Retry":[{"ErrorEquals":["States.ALL"]},{"ErrorEquals":["E"]}] => refused S0 Retry[1].ErrorEquals
        "Retry":[{"ErrorEquals":["E"],"BackoffRate":0.5}] => refused S0 Retry[0].BackoffRate
        "Catch":[{"ErrorEquals":["E"]}] => refused S0 Catch[0].Next
        "Resource":"arn:aws:states:::lambda:invoke" => refused S0 Parameters
        "Resource":"arn:aws:states:::lambda:invoke","Parameters":{"Body":1} => refused S0 Parameters.Body S0 Parameters.FunctionName
    "#,
    );
}

#[test]
fn what_we_lack_is_refused_by_name() {
    let resources = [
        ("arn:aws:states:::sqs:deleteMessage", "sqs:deleteMessage"),
        (
            "arn:aws:states:::aws-sdk:s3:getObject",
            "aws-sdk:s3:getObject",
        ),
        ("arn:aws:states:::sqs:sendMessage.sync:2", ".sync:2"),
        (
            "arn:aws:states:::dynamodb:getItem.waitForTaskToken",
            ".waitForTaskToken",
        ),
        (
            "arn:aws:states:moon-1:0:activity:",
            "the ARN of an activity",
        ),
        ("arn:aws:sns:moon-1:0:topic", "name of a function"),
    ];
    for (resource, named) in resources {
        let message = refusal(machine(&[task(resource)])).to_string();
        assert!(
            message.contains(r#"state "S0", field Resource"#) && message.contains(named),
            "{message}"
        );
    }
    check(
        "[]",
        |fields| machine(&[with(map(&[json!({})]), fields)]),
        r#"
        "ItemReader":{} => refused S0 ItemReader
        "ResultWriter":{} => refused S0 ResultWriter
    "#,
    );
}

#[test]
fn a_transition_stays_within_its_graph() {
    let escaping = parallel(&[&[json!({"Next": "S1"}), json!({})]]);
    assert_eq!(
        result(&machine(&[escaping, json!({})]), "0"),
        "refused A0 Next A1"
    );
}

#[test]
fn faults_have_aws_codes() {
    check_rows(
        r#"
        {"StartAt": => INVALID_JSON_DESCRIPTION
        [] => SCHEMA_VALIDATION_FAILED
        {"StartAt":"B","States":{"A":{"Type":"Succeed"}}} => MISSING_TRANSITION_TARGET
        {"StartAt":"A","States":{"A":{"Type":"Succeed"},"A":{"Type":"Fail"}}} => DUPLICATE_STATE_NAME
        {"StartAt":"A","States":{"A":{"Type":"Map","End":true,"Iterator":{"StartAt":"A","States":{"A":{"Type":"Fail"}}}}}} => DUPLICATE_STATE_NAME
        {"StartAt":"A","States":{"A":{"Type":"Pass","Next":"A"}}} => MISSING_END_STATE
    "#,
        |definition| refusal(definition).problems[0].code.into(),
    );
}

#[test]
fn a_misspelling_gets_a_suggestion() {
    for (state, meant) in [
        (r#""ResultPth":"$""#, "ResultPath"),
        (r#""Type":"pass""#, "Pass"),
        (
            r#""Parameters":{"a.$":"States.Fromat('')"}"#,
            "States.Format",
        ),
    ] {
        let message = refusal(chain(state)).to_string();
        assert!(
            message.contains(&format!("did you mean {meant:?}?")),
            "{message}"
        );
    }
}
