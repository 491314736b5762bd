//! Events, in AWS's form and as a timeline.

use fcfaas_workflow::Event;
use fcfaas_workflow::history::{MARK, timeline};
use serde_json::{Value, json};

use crate::definitions::{INVOKE, chain, machine, map, parallel, querying, task, with};
use crate::fake::{run, started};

fn events(definition: &Value, input: &str) -> Vec<Value> {
    let events = run(definition, input).1.events;
    let show = |event: &Event| {
        let mut shown = event.to_aws(started());
        shown.as_object_mut().unwrap().remove(MARK);
        shown
    };
    events.iter().map(show).collect()
}

/// Each event's type, and the id that it follows from. The first has the id 2.
fn outline(state: Value, input: &str) -> String {
    let events = events(&machine(&[state]), input);
    let steps = events.iter().map(|event| {
        format!(
            "{}<{}",
            event["type"].as_str().unwrap(),
            event["previousEventId"]
        )
    });
    steps.collect::<Vec<_>>().join(" ")
}

#[test]
fn events_follow_from_each_other() {
    assert_eq!(
        outline(task("echo"), "0"),
        "TaskStateEntered<0 LambdaFunctionScheduled<2 LambdaFunctionStarted<3 LambdaFunctionSucceeded<4 TaskStateExited<5"
    );
    assert_eq!(
        outline(
            with(
                task(INVOKE),
                r#""Parameters":{"FunctionName":"hang"},"TimeoutSeconds":1"#
            ),
            "0"
        ),
        "TaskStateEntered<0 TaskScheduled<2 TaskStarted<3 TaskTimedOut<4"
    );
    assert_eq!(
        outline(map(&[json!({})]), "[0]"),
        "MapStateEntered<0 MapStateStarted<2 MapIterationStarted<3 PassStateEntered<4 PassStateExited<5 \
         MapIterationSucceeded<6 MapStateSucceeded<7 MapStateExited<7"
    );
    assert_eq!(
        outline(
            parallel(&[
                &[json!({"Type": "Wait", "Seconds": 1})],
                &[json!({"Type": "Fail"})]
            ]),
            "0"
        ),
        "ParallelStateEntered<0 ParallelStateStarted<2 WaitStateEntered<3 FailStateEntered<3 \
         WaitStateAborted<4 ParallelStateFailed<5"
    );
}

#[test]
fn details_hold_data_only_when_asked() {
    let definition = chain(r#""Type":"Wait","Seconds":2,"Assign":{"x":[1]}"#);
    let whole = json!({"truncated": false});
    let expected = json!({
        "id": 3, "previousEventId": 2, "timestamp": 1_893_456_002.0, "type": "WaitStateExited",
        "stateExitedEventDetails": {
            "name": "S0", "output": "5", "outputDetails": whole,
            "assignedVariables": {"x": "[1]"}, "assignedVariablesDetails": whole,
        },
    });
    assert_eq!(events(&definition, "5")[1], expected);
}

#[test]
fn failures_have_details() {
    let refused = machine(&[with(
        task(INVOKE),
        r#""Parameters":{"FunctionName":"busy"}"#,
    )]);
    let expected = json!({
        "resourceType": "lambda", "resource": "invoke", "error": "Lambda.TooManyRequestsException", "cause": "no room",
    });
    assert_eq!(events(&refused, "0")[3]["taskFailedEventDetails"], expected);

    let details = &events(&querying("$none"), "0")[1]["evaluationFailedEventDetails"];
    assert_eq!([&details["state"], &details["location"]], ["S0", "Output"]);
}

#[test]
fn a_timeline_has_one_span_for_each_visit() {
    let retried = with(
        task("sleep"),
        r#""Retry":[{"ErrorEquals":["Negative"],"MaxAttempts":1}]"#,
    );
    let (_, fake) = run(&machine(&[map(&[retried])]), "[1,-2,60]");
    let spans = timeline(fake.events.iter().filter_map(Event::mark));
    let rows = spans.iter().map(|span| {
        let seconds = span.end_us.unwrap() / 1_000_000;
        (
            &*span.state,
            span.depth,
            span.item,
            seconds,
            span.attempts,
            span.error.as_deref(),
        )
    });
    assert_eq!(
        rows.collect::<Vec<_>>(),
        [
            ("S0", 0, None, 5, 1, Some("Negative")),
            ("Item0", 1, Some(0), 1, 1, None),
            ("Item0", 1, Some(1), 5, 2, Some("Negative")),
            ("Item0", 1, Some(2), 5, 1, None),
        ]
    );
}

#[test]
fn events_cross_the_wire_within_their_stated_size() {
    let definition = machine(&[json!({"Assign": {"x": 1}}), map(&[task("sleep")])]);
    let faulty = run(&querying("$none"), 0).1.events;
    for event in run(&definition, "[1,-2]")
        .1
        .events
        .into_iter()
        .chain(faulty)
    {
        let bytes = postcard::to_stdvec(&event).unwrap();
        assert!(bytes.len() <= event.size());
        assert_eq!(postcard::from_bytes::<Event>(&bytes).unwrap(), event);
    }
}
