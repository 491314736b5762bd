//! Variables and their scopes.

use serde_json::json;

use crate::definitions::{chain, in_jsonata, machine, map, object, parallel, with};
use crate::table::{check, result};

#[test]
fn jsonpath_states_assign_and_read() {
    check(
        r#"{"a":{"b":1}}"#,
        chain,
        r#"
        "Assign":{"x.$":"$.a"} >> "InputPath":"$x.b" => 1
        "Assign":{"x":2} >> "Parameters":{"v.$":"States.MathAdd($x, $.a.b)"} => {"v":3}
        "Result":7,"ResultPath":null,"Assign":{"x.$":"$"} >> "OutputPath":"$x" => 7
        "Type":"Task","Resource":"echo","ResultSelector":{},"Assign":{"x.$":"$.a.b"} >> "OutputPath":"$x" => 1
        "Type":"Task","Resource":"busy","End":true,"Catch":[{"ErrorEquals":["States.ALL"],"Assign":{"x.$":"$.Cause"},"Next":"S1"}] >> "OutputPath":"$x" => "no room"
        "InputPath":"$x" => !States.Runtime
        "Assign":{"states":1} => refused S0 Assign.states
        "Assign":{"1x":1} => refused S0 Assign.1x
        "Assign":{"x":1},"ResultPath":"$x" => refused S0 ResultPath
    "#,
    );
}

#[test]
fn a_state_sees_only_the_old_values() {
    check(
        "0",
        |states| in_jsonata(chain(states)),
        r#"
        "Assign":{"x":1,"y":2} >> "Assign":{"x":"{% $y %}","y":"{% $x %}"} >> "Output":"{% [$x, $y] %}" => [2,1]
        "Assign":{"x":1} >> "Assign":{"x":2},"Output":"{% $x %}" => 1
        "Assign":{"x":1} >> "Output":"{% ($x := 5; $x) %}" >> "Output":"{% [$states.input, $x] %}" => [5,1]
        "Assign":{"x":1},"Output":"{% $x %}" => !States.QueryEvaluationError
        "Type":"Choice","Assign":{"y":1},"Choices":[{"Condition":true,"Assign":{"x":1},"Next":"S1"}] >> "Output":"{% [$exists($x), $exists($y)] %}" => [true,false]
    "#,
    );
}

#[test]
fn a_variable_may_have_a_functions_name() {
    let names = "count type now millis match split distinct range hash uuid random weigh";
    for name in names.split(' ') {
        let uses = [
            format!("$replace('a', 'a', ${name})"),
            format!("(${name} := function() {{ 'own' }}; ${name}())"),
            format!("function(${name}) {{ ${name} & '' }}('given')"),
        ];
        let output = uses.map(|expression| format!("{{% {expression} %}}"));
        let states = [
            json!({"Assign": {name: "assigned"}}),
            json!({ "Output": output }),
        ];
        assert_eq!(
            result(&in_jsonata(machine(&states)), "0"),
            r#"["assigned","own","given"]"#,
            "{name}"
        );
    }
}

#[test]
fn an_iteration_reads_the_outer_scope_and_keeps_its_own() {
    let iteration = [
        json!({"Assign": {"own": "{% $states.input + $outer %}"}}),
        json!({"Type": "Wait", "Seconds": 1, "Output": "{% $own %}"}),
    ];
    let definition = in_jsonata(machine(&[
        json!({"Assign": {"outer": 10}}),
        map(&iteration),
        json!({"Output": ["{% $states.input %}", "{% $exists($own) %}"]}),
    ]));
    assert_eq!(result(&definition, "[1,2]"), "[[11,12],false]");
}

#[test]
fn only_siblings_may_assign_the_same_name() {
    let assigns = [object(r#""Assign":{"x":1}"#)];
    let siblings = parallel(&[&assigns, &assigns]);
    let shadowed = with(parallel(&[&assigns]), r#""Assign":{"x":2}"#);
    assert_eq!(result(&machine(&[siblings]), "0"), "[0,0]");
    assert_eq!(result(&machine(&[shadowed]), "0"), "refused A0 Assign.x");
}
