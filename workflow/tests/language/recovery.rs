//! Retry, Catch and time-outs.

use serde_json::json;

use crate::definitions::{chain, machine, parallel, task, with};
use crate::fake::run;
use crate::table::{check, check_rows};

#[test]
fn retriers_space_their_attempts() {
    let attempts = |retriers: &str| {
        let state = with(task("flaky"), &format!(r#""Retry":[{retriers}]"#));
        format!("{:?}", run(&machine(&[state]), 0).1.call_seconds())
    };
    check_rows(
        r#"
        {"ErrorEquals":["States.ALL"]} => [0.0, 1.0, 3.0, 7.0]
        {"ErrorEquals":["States.TaskFailed"],"IntervalSeconds":2,"BackoffRate":1.5,"MaxAttempts":2} => [0.0, 2.0, 5.0]
        {"ErrorEquals":["First","Second"],"BackoffRate":10,"MaxDelaySeconds":4} => [0.0, 1.0, 5.0, 9.0]
        {"ErrorEquals":["First"]} => [0.0, 1.0]
        {"ErrorEquals":["First"],"MaxAttempts":0},{"ErrorEquals":["States.ALL"]} => [0.0]
        {"ErrorEquals":["First"],"MaxAttempts":2},{"ErrorEquals":["Second"],"IntervalSeconds":10} => [0.0, 1.0, 11.0, 13.0, 33.0]
        {"ErrorEquals":["States.ALL"],"BackoffRate":1e300} => [0.0, 1.0]
    "#,
        attempts,
    );
}

#[test]
fn jitter_shortens_each_delay_differently() {
    let retry =
        r#""Retry":[{"ErrorEquals":["States.ALL"],"BackoffRate":1,"JitterStrategy":"FULL"}]"#;
    let times = run(&machine(&[with(task("flaky"), retry)]), 0)
        .1
        .call_seconds();
    let delays: Vec<f64> = times.windows(2).map(|pair| pair[1] - pair[0]).collect();
    assert!(delays.iter().all(|delay| (0.0..1.0).contains(delay)));
    assert!((delays[0] - delays[1]).abs() > 1e-6);
}

#[test]
fn each_attempt_sees_its_retry_count() {
    let fields = r#""Parameters":{"n.$":"$$.State.RetryCount"},"Retry":[{"ErrorEquals":["States.ALL"],"MaxAttempts":1}]"#;
    let (_, fake) = run(&machine(&[with(task("flaky"), fields)]), 0);
    let events: Vec<_> = fake
        .calls
        .iter()
        .map(|(_, call)| call.payload.bytes())
        .collect();
    assert_eq!(events, [br#"{"n":0}"#, br#"{"n":1}"#]);
}

#[test]
fn a_retry_runs_every_branch_again() {
    let state = parallel(&[&[task("echo")], &[task("busy")]]);
    let retried = with(
        state,
        r#""Retry":[{"ErrorEquals":["States.ALL"],"MaxAttempts":1}]"#,
    );
    assert_eq!(
        run(&machine(&[retried]), 0).1.call_seconds(),
        [0.0, 0.0, 1.0, 1.0]
    );
}

#[test]
fn catchers_match_by_name() {
    let define = |case: &str| {
        let (error, fields) = case.split_once(' ').unwrap();
        let catchers = json!([{"ErrorEquals": [error], "Next": "S1"}]);
        let state = json!({"Type": "Task", "Catch": catchers, "End": true});
        machine(&[with(state, fields), json!({"Result": "caught"})])
    };
    check(
        r#""Mine""#,
        define,
        r#"
        Mine "Resource":"raise" => "caught"
        mine "Resource":"raise" => !Mine
        States.TaskFailed "Resource":"raise" => "caught"
        States.Timeout "Resource":"hang","TimeoutSeconds":1 => "caught"
        States.ALL "Resource":"hang","TimeoutSeconds":1 => "caught"
        States.TaskFailed "Resource":"hang","TimeoutSeconds":1 => !States.Timeout
        States.HeartbeatTimeout "Resource":"hang","HeartbeatSeconds":1 => "caught"
        States.HeartbeatTimeout "Resource":"hang","TimeoutSeconds":1 => !States.Timeout
        States.ALL "Resource":"hang" => timed out
        States.ALL "Resource":"echo","InputPath":"$.none" => !States.Runtime
        States.ALL "Resource":"echo","ResultPath":"$.a" => "caught"
        States.QueryEvaluationError "Resource":"echo","QueryLanguage":"JSONata","Output":"{% $none %}" => "caught"
    "#,
    );
}

#[test]
fn a_catcher_shapes_the_error_output() {
    let define = |fields: &str| {
        chain(&format!(
            r#""Type":"Task",{}"#,
            fields.replace("ANY", r#""ErrorEquals":["States.ALL"],"Next":"Z""#)
        ))
    };
    check(
        r#"{"a":1}"#,
        define,
        r#"
        "Resource":"busy","Catch":[{ANY}] => {"Error":"Lambda.TooManyRequestsException","Cause":"no room"}
        "Resource":"busy","OutputPath":"$.a","Catch":[{ANY,"ResultPath":null}] => {"a":1}
        "Resource":"hang","TimeoutSecondsPath":"$.a","Catch":[{ANY,"ResultPath":"$.e"}] => {"a":1,"e":{"Error":"States.Timeout","Cause":""}}
        "Resource":"busy","QueryLanguage":"JSONata","Catch":[{ANY,"Output":"{% $states.errorOutput.Cause & $states.input.a %}"}] => "no room1"
        "Resource":"flaky","Retry":[{"ErrorEquals":["First"]}],"Catch":[{ANY}] => {"Error":"Second","Cause":"{\"errorType\":\"Second\"}"}
        "Resource":"busy","Catch":[{ANY,"ResultPath":"$.a.b"}] => !States.ResultPathMatchFailure
    "#,
    );
}

#[test]
fn each_attempt_has_its_own_time_out_and_is_cancelled() {
    let fields =
        r#""TimeoutSeconds":5,"Retry":[{"ErrorEquals":["States.Timeout"],"MaxAttempts":1}]"#;
    let (result, fake) = run(&machine(&[with(task("hang"), fields)]), 0);
    assert_eq!(result, "!States.Timeout");
    assert_eq!(
        (fake.call_seconds(), fake.cancelled.len()),
        (vec![0.0, 6.0], 2)
    );
}

#[test]
fn a_finished_task_leaves_no_alarm_behind() {
    let definition = machine(&[with(task("sleep"), r#""TimeoutSeconds":5"#), task("sleep")]);
    assert_eq!(run(&definition, 4).0, "4");
}

#[test]
fn the_machines_time_out_cancels_its_tasks() {
    let (result, fake) = run(&with(machine(&[task("hang")]), r#""TimeoutSeconds":7"#), 0);
    assert_eq!(
        (&*result, fake.now.as_secs(), fake.cancelled.len()),
        ("timed out", 7, 1)
    );
}
