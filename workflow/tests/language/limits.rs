//! The stated limits, at and just past each.

use std::rc::Rc;
use std::time::Duration;

use fcfaas_workflow::history::Limits;
use fcfaas_workflow::*;
use serde_json::{Value, json};

use crate::definitions::{chain, computing, graph, machine, map, nested, querying, task, with};
use crate::fake::{Fake, cause, describe, execution, payload, run, started};

const HISTORY: Limits = Limits::of(MachineType::Express);
use crate::payloads::Sealed;

const TOO_MUCH_DATA: &str = "!States.DataLimitExceeded";

#[track_caller]
fn is_accepted_up_to(limit: usize, define: impl Fn(usize) -> Value) {
    let refusal = |size| StateMachine::parse(&define(size).to_string()).err();
    assert_eq!(refusal(limit), None);
    assert!(refusal(limit + 1).is_some());
}

fn run_sealed(states: &[Value], size: usize) -> String {
    describe(&Fake::default().finish(execution(&machine(states), Rc::new(Sealed(size)), false)))
}

fn zeros(count: usize) -> Value {
    vec![0; count].into()
}

#[test]
fn definitions_are_bounded() {
    let commented = |bytes| machine(&[json!({"Comment": "x".repeat(bytes)})]);
    is_accepted_up_to(
        MAX_DEFINITION_BYTES - commented(0).to_string().len(),
        commented,
    );
    is_accepted_up_to(MAX_NAME_CHARS, |chars| {
        graph(&"é".repeat(chars - 1), &[json!({})])
    });
    is_accepted_up_to(MAX_NAME_CHARS, |chars| {
        machine(&[json!({"Assign": {"x".repeat(chars): 1}})])
    });
    is_accepted_up_to(MAX_NESTING, |levels| {
        (0..levels).fold(machine(&[json!({})]), |inner, level| {
            graph(
                &format!("L{level}-"),
                &[json!({"Type": "Parallel", "Branches": [inner]})],
            )
        })
    });
    let all_faulty = machine(&vec![json!({"Odd": 1}); MAX_PROBLEMS + 1]).to_string();
    assert_eq!(
        StateMachine::parse(&all_faulty).unwrap_err().problems.len(),
        MAX_PROBLEMS
    );
}

#[test]
fn expressions_are_bounded() {
    is_accepted_up_to(MAX_EXPRESSION_DEPTH, |levels| {
        computing(&nested("States.Array(", "", ")", levels))
    });
    is_accepted_up_to(MAX_EXPRESSION_DEPTH, |levels| {
        computing(&format!("${}", nested("[?(@", "", ")]", levels)))
    });
    is_accepted_up_to(MAX_JSONATA_BYTES, |bytes| {
        querying(&format!("'{}'", "x".repeat(bytes - " '' ".len())))
    });
    is_accepted_up_to(MAX_JSONATA_NESTING, |levels| {
        querying(&nested("(", "1", ")", levels))
    });
    is_accepted_up_to(MAX_JSONATA_NESTING, |levels| {
        querying(&nested("", "1", "+1", levels))
    });

    let steps = 500;
    let path = format!("{{% $a{} %}}", ".b".repeat(steps));
    let work = steps * (steps + 1) + 16 * (2 * steps + 2);
    is_accepted_up_to(MAX_JSONATA_PARSE_WORK / work, |count| {
        machine(&[json!({"QueryLanguage": "JSONata", "Output": vec![&path; count]})])
    });
}

#[test]
fn payloads_are_bounded() {
    assert_eq!(run_sealed(&[task("sink")], MAX_PAYLOAD_BYTES), "0");
    assert_eq!(
        run_sealed(&[task("sink")], MAX_PAYLOAD_BYTES + 1),
        TOO_MUCH_DATA
    );
    let doubled = json!({"Parameters": {"a.$": "$", "b.$": "$"}});
    assert_eq!(
        run_sealed(&[doubled, task("sink")], MAX_PAYLOAD_BYTES / 2),
        TOO_MUCH_DATA
    );
    let gathered = with(
        map(&[json!({"InputPath": "$$.Execution.Input"})]),
        r#""ItemsPath":"$""#,
    );
    assert_eq!(
        run_sealed(
            &[json!({"Result": [0, 0]}), gathered],
            MAX_PAYLOAD_BYTES / 2
        ),
        TOO_MUCH_DATA
    );
}

#[test]
fn depth_is_bounded() {
    let deepest = nested("[", "", "]", MAX_JSON_DEPTH);
    assert_eq!(run(&computing("$"), &deepest).0, deepest);
    assert_eq!(
        run(&computing("$"), format!("[{deepest}]")).0,
        TOO_MUCH_DATA
    );
    assert_eq!(
        run(&computing("States.Array($)"), &deepest).0,
        TOO_MUCH_DATA
    );
}

#[test]
fn variables_are_bounded() {
    let states = [
        json!({"Assign": {"a.$": "$", "b.$": "$", "c.$": "$"}}),
        task("sink"),
    ];
    assert_eq!(run_sealed(&states, MAX_VARIABLE_BYTES / 3), "0");
    assert_eq!(
        run_sealed(&states, MAX_VARIABLE_BYTES / 3 + 1),
        TOO_MUCH_DATA
    );
}

#[test]
fn held_data_is_bounded_and_given_back() {
    let states = [task("sink")];
    let hold = |_| execution(&machine(&states), Rc::new(Sealed(MAX_PAYLOAD_BYTES)), false);
    let held: Vec<_> = (1..MAX_HELD_BYTES / MAX_PAYLOAD_BYTES).map(hold).collect();
    assert_eq!(run_sealed(&states, MAX_PAYLOAD_BYTES), TOO_MUCH_DATA);
    drop(held);
    assert_eq!(run_sealed(&states, MAX_PAYLOAD_BYTES), "0");
}

#[test]
fn an_execution_is_bounded_in_time() {
    let (result, fake) = run(
        &with(machine(&[task("hang")]), r#""TimeoutSeconds":9999"#),
        0,
    );
    assert_eq!((&*result, fake.now), ("timed out", MAX_EXPRESS_DURATION));
}

#[test]
fn an_endless_loop_ends_with_a_bounded_history() {
    let endless = chain(
        r#""Type":"Choice","Choices":[{"Variable":"$","IsNull":true,"Next":"Z"}],"Default":"S0""#,
    );
    assert!(cause(&endless, 0).contains(&format!("{MAX_TRANSITIONS} transitions")));

    let (output, fake) = run(
        &machine(&[map(&[json!({})]), task("sink")]),
        zeros(HISTORY.events / 4),
    );
    assert_eq!((&*output, fake.events.len()), ("0", HISTORY.events));
}

#[test]
fn history_leaves_large_data_out() {
    let is_truncated = |event: &Event| {
        event
            .to_aws(started())
            .to_string()
            .contains(r#""truncated":true"#)
    };
    let events = |bytes: usize| {
        run(
            &machine(&vec![json!({}); 100]),
            json!("x".repeat(bytes - 2)),
        )
        .1
        .events
    };
    assert!(is_truncated(&events(HISTORY.data_bytes + 1)[0]));
    let events = events(HISTORY.data_bytes);
    assert!(!is_truncated(&events[0]) && is_truncated(&events[199]));
    assert!(events.iter().map(Event::size).sum::<usize>() <= HISTORY.bytes);
}

#[test]
fn concurrency_is_bounded() {
    let (_, fake) = run(
        &machine(&[map(&[task("echo")])]),
        zeros(MAX_CONCURRENCY + 1),
    );
    assert_eq!(
        (fake.most_running, fake.calls.len()),
        (MAX_CONCURRENCY, MAX_CONCURRENCY + 1)
    );

    let rows = MAX_LIVE_BRANCHES / MAX_CONCURRENCY + 2;
    let outer = json!({"Type": "Map", "ItemProcessor": graph("Row", &[map(&[task("echo")])])});
    let input = json!(vec![zeros(MAX_CONCURRENCY); rows]).to_string();
    let (output, fake) = run(&machine(&[outer]), &input);
    assert!(output == input && fake.most_running <= MAX_LIVE_BRANCHES);
}

#[test]
fn errors_and_causes_are_cut() {
    let definition = chain(r#""Type":"Fail","ErrorPath":"$","CausePath":"$""#);
    let long = json!("é".repeat(MAX_CAUSE_BYTES));
    assert_eq!(run(&definition, &long).0.len(), "!".len() + MAX_ERROR_BYTES);
    assert_eq!(cause(&definition, &long).len(), MAX_CAUSE_BYTES);
}

#[test]
fn paths_and_ranges_are_bounded() {
    let range = |last| {
        run(
            &computing(&format!(
                "States.ArrayLength(States.ArrayRange(1, {last}, 1))"
            )),
            0,
        )
        .0
    };
    assert_eq!(range(MAX_RANGE_ITEMS), MAX_RANGE_ITEMS.to_string());
    assert_eq!(range(MAX_RANGE_ITEMS + 1), "!States.Runtime");

    let quadratic = cause(
        &computing("$.l[?($.l subsetof $.l)]"),
        json!({"l": zeros(30_000)}),
    );
    assert!(
        quadratic.contains(&format!("{MAX_PATH_VISITS} values")),
        "{quadratic}"
    );
}

#[test]
fn jsonata_is_bounded() {
    let memory = format!("{} MiB of values", MAX_JSONATA_BUILT_BYTES >> 20);
    let (items, functions) = (
        MAX_JSONATA_ITEMS.to_string(),
        format!("{MAX_JSONATA_FUNCTIONS} functions"),
    );
    let recursion =
        format!("($f := function($n) {{ $n = 0 ? 0 : 1 + $f($n - 1) }}; $f({MAX_JSONATA_DEPTH}))");
    for (expression, limit) in [
        (&*recursion, "Stack overflow"),
        ("$range(0, 1e12, 1)", &items),
        ("[1..3000000]", &items),
        ("$pad('', 1e12)", &memory),
        ("$count([1..9999].function() { 1 })", &functions),
        ("$count([1..9999].(true ? function() { 1 }))", &functions),
        ("$join([1..999].$string(), $pad('', 1e6))", &memory),
        ("$replace($pad('', 1e5), / /, $pad('', 1e5))", &memory),
        ("$match($pad('', 1.1e6), / /)", &memory),
        (
            "($f := function($v) { $f({'a': $v, 'b': $v}) }; $f(0))",
            &memory,
        ),
        (
            "($f := function($g) { $f(function() { $g }) }; $f(0))",
            &functions,
        ),
    ] {
        let cause = cause(&querying(expression), 0);
        assert!(cause.contains(limit), "{cause}");
    }
}

#[test]
fn jsonata_stops_when_the_executions_time_is_up() {
    let endless = querying("($f := function() { $f() }; $f())");
    let mut fake = Fake {
        now: MAX_EXPRESS_DURATION - Duration::from_millis(5),
        ..Fake::default()
    };
    let outcome = fake.finish(execution(&endless, payload(0), false));
    assert!(
        matches!(outcome, Outcome::Failed(Failure { cause: Some(cause), .. }) if cause.contains("timeout after 5 "))
    );
}
