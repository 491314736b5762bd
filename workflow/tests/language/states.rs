//! Wait, Succeed, Fail, and the data of Parallel and Map.

use serde_json::json;

use crate::definitions::{chain, in_jsonata, machine, map, object, parallel, task, with};
use crate::fake::{cause, run};
use crate::table::{check, result};

#[test]
fn a_wait_lasts_as_long_as_it_says() {
    let input = r#"{"s":3,"quoted":"4","half":1.5,"t":"2030-01-01T00:01:00Z"}"#;
    let define = |fields: &str| {
        chain(&format!(
            r#""Type":"Wait",{fields} >> "InputPath":"$$.State.EnteredTime""#
        ))
    };
    check(
        input,
        define,
        r#"
        "Seconds":0 => "2030-01-01T00:00:00.000Z"
        "SecondsPath":"$.s" => "2030-01-01T00:00:03.000Z"
        "SecondsPath":"$.quoted" => "2030-01-01T00:00:04.000Z"
        "TimestampPath":"$.t" => "2030-01-01T00:01:00.000Z"
        "Timestamp":"2030-01-01T02:00:05.5+02:00" => "2030-01-01T00:00:05.500Z"
        "Timestamp":"1999-01-01T00:00:00Z" => "2030-01-01T00:00:00.000Z"
        "QueryLanguage":"JSONata","Seconds":"{% $states.input.s * 2 %}" => "2030-01-01T00:00:06.000Z"
        "QueryLanguage":"JSONata","Timestamp":"{% 'soon' %}" => !States.QueryEvaluationError
        "SecondsPath":"$.half" => !States.Runtime
        "TimestampPath":"$.quoted" => !States.Runtime
        "Timestamp":"2200-01-01T00:00:00Z" => !States.Runtime
        "Seconds":3600 => timed out
        "Seconds":-1 => refused S0 Seconds
        "Seconds":1,"TimestampPath":"$.t" => refused S0 TimestampPath
    "#,
    );
}

#[test]
fn succeed_and_fail_end_the_execution() {
    let input = r#"{"e":"Oops","o":{"n":1}}"#;
    check(
        input,
        chain,
        r#"
        "Type":"Succeed","InputPath":"$.o","OutputPath":"$.n" => 1
        "Type":"Fail" => !
        "Type":"Fail","Error":"Given" => !Given
        "Type":"Fail","ErrorPath":"$.e" => !Oops
        "Type":"Fail","ErrorPath":"$.o" => !States.Runtime
    "#,
    );
    let explained = chain(r#""Type":"Fail","CausePath":"States.Format('n is {}', $.o.n)""#);
    assert_eq!(cause(&explained, input), "n is 1");
}

#[test]
fn a_choice_makes_a_loop() {
    let definition = chain(concat!(
        r#""Parameters":{"n.$":"States.MathAdd($.n, 3)"} >> "#,
        r#""Type":"Choice","Choices":[{"Variable":"$.n","NumericLessThan":10,"Next":"S0"}],"Default":"Z""#,
    ));
    assert_eq!(result(&definition, r#"{"n":0}"#), r#"{"n":12}"#);
}

#[test]
fn each_branch_gets_the_arguments() {
    let branches = parallel(&[&[json!({"Type": "Succeed"})], &[json!({"Result": 2})]]);
    check(
        r#"{"a":1}"#,
        |fields| machine(&[with(branches.clone(), fields)]),
        r#"
        "InputPath":"$.a" => [1,2]
        "Parameters":{"b.$":"$.a"},"ResultPath":"$.r" => {"a":1,"r":[{"b":1},2]}
        "ResultSelector":{"last.$":"$[1]"} => {"last":2}
        "QueryLanguage":"JSONata","Arguments":"{% 5 %}","Output":"{% $sum($states.result) %}" => 7
    "#,
    );
}

#[test]
fn a_map_makes_each_iterations_input() {
    let define = |fields: &str| machine(&[with(map(&[json!({})]), fields)]);
    check(
        r#"{"l":["a","b","c"],"none":[],"k":2}"#,
        define,
        r#"
        "ItemsPath":"$.l" => ["a","b","c"]
        "ItemsPath":"$.none" => []
        "ItemsPath":"$.l[:2]","ItemSelector":{"i.$":"$$.Map.Item.Index","k.$":"$.k"} => [{"i":0,"k":2},{"i":1,"k":2}]
        "ItemsPath":"$.l[2:]","Parameters":{"v.$":"$$.Map.Item.Value"} => [{"v":"c"}]
        "ItemsPath":"$.l","ItemBatcher":{"MaxItemsPerBatchPath":"$.k"} => [{"Items":["a","b"]},{"Items":["c"]}]
        "ItemsPath":"$.l","ItemBatcher":{"MaxInputBytesPerBatch":19} => [{"Items":["a","b"]},{"Items":["c"]}]
        "ItemsPath":"$.l[2:]","ItemBatcher":{"MaxItemsPerBatch":1,"BatchInput":{"k.$":"$.k"}} => [{"BatchInput":{"k":2},"Items":["c"]}]
        "ItemsPath":"$.l","ItemBatcher":{"MaxInputBytesPerBatch":5} => !States.DataLimitExceeded
        "ItemsPath":"$.k" => !States.Runtime
        "QueryLanguage":"JSONata","Items":[1,"{% $states.input.k %}"],"ItemSelector":"{% $states.context.Map.Item.Value * 2 %}" => [2,4]
        "QueryLanguage":"JSONata","Items":"{% 1 %}" => !States.QueryEvaluationError
    "#,
    );
}

#[test]
fn a_distributed_map_runs_inline_and_tolerates_failures() {
    let mut state = with(
        map(&[task("sleep")]),
        r#""ResultSelector":{"errors.$":"$..Error"}"#,
    );
    state["ItemProcessor"]["ProcessorConfig"] =
        object(r#""Mode":"DISTRIBUTED","ExecutionType":"EXPRESS""#);
    check(
        "[1,-1,1,-1]",
        |fields| machine(&[with(state.clone(), fields)]),
        r#"
        "ItemsPath":"$[:1]" => {"errors":[]}
        "Label":"Strict" => !States.ExceedToleratedFailureThreshold
        "ToleratedFailureCount":2 => {"errors":["Negative","Negative"]}
        "ToleratedFailureCount":1 => !States.ExceedToleratedFailureThreshold
        "ToleratedFailurePercentage":50 => {"errors":["Negative","Negative"]}
        "ToleratedFailurePercentage":49,"ToleratedFailureCount":2 => !States.ExceedToleratedFailureThreshold
    "#,
    );
}

#[test]
fn the_older_name_of_a_processor_works() {
    let mut state = map(&[json!({"Output": "{% $states.input + 1 %}"})]);
    state["Iterator"] = state
        .as_object_mut()
        .unwrap()
        .remove("ItemProcessor")
        .unwrap();
    assert_eq!(run(&in_jsonata(machine(&[state])), "[1]").0, "[2]");
}
