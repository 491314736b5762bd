//! Deep definitions fit the daemon's stacks when parsed, and the agent's when run.

use std::thread;

use fcfaas_workflow::{
    MAX_JSON_DEPTH, MAX_JSONATA_BYTES, MAX_JSONATA_NESTING, MAX_NESTING, StateMachine,
};
use serde_json::json;

use crate::definitions::{computing, graph, in_jsonata, machine, nested, querying};
use crate::fake::run;

const DAEMON_STACK: usize = 2 << 20;
const AGENT_STACK: usize = 8 << 20;

/// The opening, innermost and closing text of each way to nest JSONata.
const NESTINGS: [[&str; 3]; 16] = [
    ["(", "1", ")"],
    ["[", "1", "]"],
    ["{'a':", "1", "}"],
    ["-", "$millis()", ""],
    ["", "1", "&1"],
    ["", "1", "~>$string"],
    ["0?0:", "1", ""],
    ["$a:=", "1", ""],
    ["function(){", "1", "}"],
    ["$string(", "1", ")"],
    ["", "$f", "()"],
    ["$a.$f(", "1", ")"],
    ["$states[", "0", "]"],
    ["", "$states", "^(a)"],
    ["|a|", "{}", "|"],
    ["(", "1", "+1+1+1+1+1+1+1+1+1+1+1+1+1+1+1+1+1+1+1+1)"],
];

fn on_stack<T: Send>(bytes: usize, work: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| {
        let thread = thread::Builder::new()
            .stack_size(bytes)
            .spawn_scoped(scope, work);
        thread.unwrap().join().unwrap()
    })
}

fn is_accepted(definition: impl ToString) -> bool {
    let text = definition.to_string();
    on_stack(DAEMON_STACK, || StateMachine::parse(&text).is_ok())
}

#[test]
fn the_deepest_jsonata_that_is_accepted_runs() {
    for [open, core, close] in NESTINGS {
        let define = |levels| querying(&nested(open, core, close, levels));
        let most = (MAX_JSONATA_BYTES - 20) / (open.len() + close.len());
        assert!(!is_accepted(define(most)), "{open}{close}");

        let levels: Vec<usize> = (1..=MAX_JSONATA_NESTING).collect();
        let deepest = levels.partition_point(|levels| is_accepted(define(*levels)));
        assert!(deepest >= 15, "{open}{close}");
        let result = on_stack(AGENT_STACK, || run(&define(deepest), 0).0);
        assert_ne!(result, "timed out");
    }
}

#[test]
fn deep_signatures_paths_calls_and_json_are_refused() {
    let deep = |open, core, close| nested(open, core, close, 10_000);
    for definition in [
        querying(&format!("function($a)<{}>{{1}}", deep("a<", "s", ">"))).to_string(),
        querying(&format!("$a{}", deep("", "", ".b"))).to_string(),
        computing(&deep("States.Array(", "", ")")).to_string(),
        computing(&deep("", "$", ".a")).to_string(),
        computing(&format!("$[?({})]", deep("!", "@", ""))).to_string(),
        computing(&format!("$[?(@ in {})]", deep("[", "", "]"))).to_string(),
        computing(&format!("$[?(@ =~ /{}/)]", deep("(", "", ")"))).to_string(),
        deep(r#"{"States":"#, "0", "}"),
    ] {
        assert!(!is_accepted(&definition), "{definition:.200}");
    }
}

#[test]
fn all_kinds_of_nesting_fit_at_once() {
    let sum = format!("{{% 0{} %}}", "+1".repeat(MAX_JSONATA_NESTING));
    let innermost = machine(&[json!({ "Output": sum })]);
    let definition = in_jsonata((0..MAX_NESTING).fold(innermost, |inner, level| {
        graph(
            &format!("M{level}-"),
            &[json!({"Type": "Map", "Items": [0], "ItemProcessor": inner})],
        )
    }));
    assert!(is_accepted(&definition));
    let output = on_stack(AGENT_STACK, || run(&definition, 0).0);
    assert_eq!(
        output,
        nested("[", &MAX_JSONATA_NESTING.to_string(), "]", MAX_NESTING)
    );
}

#[test]
fn the_deepest_rule_searches_the_deepest_data() {
    let search = json!({"Variable": format!("${}", "..[0]".repeat(2)), "IsPresent": true});
    let mut rule = (0..MAX_JSON_DEPTH - 6).fold(search, |rule, _| json!({ "Not": rule }));
    rule["Next"] = "Z".into();
    let definition = machine(&[json!({"Type": "Choice", "Choices": [rule]})]);
    assert!(is_accepted(&definition));
    let input = nested("[", "", "]", MAX_JSON_DEPTH);
    assert_eq!(on_stack(AGENT_STACK, || run(&definition, &input).0), input);
}
