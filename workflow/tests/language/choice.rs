//! The Choice state.

use serde_json::{Value, json};

use crate::definitions::{chain, in_jsonata, machine, object, with};
use crate::table::check;

const INPUT: &str =
    r#"{"n":2,"m":2.0,"s":"a*c.log","b":false,"nil":null,"t":"2030-01-01T01:00:00+01:00"}"#;

/// A machine whose output says whether the rule holds.
fn deciding(rule: Value) -> Value {
    let choice =
        json!({"Type": "Choice", "Choices": [with(rule, r#""Next":"S1""#)], "Default": "S2"});
    machine(&[
        choice,
        json!({"Result": true, "End": true}),
        json!({"Result": false}),
    ])
}

#[test]
fn operators_test_a_variable() {
    let define = |case: &str| {
        let (variable, test) = case.split_once(' ').unwrap();
        deciding(with(json!({ "Variable": variable }), test))
    };
    check(
        INPUT,
        define,
        r#"
        $.n "NumericEquals":2.0 => true
        $.n "NumericEqualsPath":"$.m" => true
        $.n "NumericLessThan":2 => false
        $.n "NumericLessThanEquals":2 => true
        $.n "NumericGreaterThan":1.9 => true
        $.n "NumericGreaterThanEqualsPath":"$.s" => false
        $.n "StringEquals":"2" => false
        $.s "StringEqualsPath":"$.s" => true
        $.s "StringLessThan":"b" => true
        $.s "StringGreaterThan":"B" => true
        $.s "StringMatches":"*.log" => true
        $.s "StringMatches":"a\\**g" => true
        $.s "StringMatches":"\\**" => false
        $.s "StringMatches":"a*log*log" => false
        $.b "BooleanEquals":false => true
        $.nil "BooleanEquals":false => false
        $.t "TimestampEquals":"2030-01-01T00:00:00Z" => true
        $.t "TimestampLessThan":"2030-01-01T00:00:00.001Z" => true
        $.s "TimestampGreaterThanEqualsPath":"$.t" => false
        $.t "IsTimestamp":true => true
        $.s "IsTimestamp":false => true
        $.t "IsString":true => true
        $.s "IsNumeric":true => false
        $.b "IsBoolean":true => true
        $.nil "IsNull":true => true
        $.nil "IsPresent":true => true
        $.none "IsPresent":false => true
        $$.State.Name "StringEquals":"S0" => true
        $.none "IsNull":true => !States.Runtime
        $.none "NumericEquals":1 => !States.Runtime
        $.n "NumericEqualsPath":"$.none" => !States.Runtime
        $.n "NumericEquals":"2" => refused S0 Choices[0].NumericEquals
        $.t "TimestampEquals":"2030-01-01" => refused S0 Choices[0].TimestampEquals
        $.n "IsNull":true,"IsString":true => refused S0 Choices[0].IsString
    "#,
    );
}

#[test]
fn logical_rules_stop_once_decided() {
    let define = |case: &str| {
        let rule = case
            .replace("YES", r#"{"Variable":"$.n","IsNumeric":true}"#)
            .replace("NO", r#"{"Variable":"$.n","IsString":true}"#)
            .replace("FAULT", r#"{"Variable":"$.none","IsNull":true}"#);
        deciding(object(&rule))
    };
    check(
        INPUT,
        define,
        r#"
        "And":[YES,YES] => true
        "And":[YES,NO,FAULT] => false
        "And":[YES,FAULT] => !States.Runtime
        "Or":[NO,YES,FAULT] => true
        "Or":[NO,{"Not":YES}] => false
        "And":[] => refused S0 Choices[0].And
    "#,
    );
}

#[test]
fn the_first_rule_that_holds_decides() {
    check(
        INPUT,
        |fields| in_jsonata(chain(&format!(r#""Type":"Choice",{fields}"#))),
        r#"
        "Choices":[{"Condition":false,"Output":1,"Next":"Z"},{"Condition":"{% $states.input.n = 2 %}","Output":2,"Next":"Z"},{"Condition":true,"Output":3,"Next":"Z"}] => 2
        "Choices":[{"Condition":false,"Next":"Z"}],"Default":"Z","Output":"default" => "default"
        "Choices":[{"Condition":false,"Next":"Z"}] => !States.NoChoiceMatched
        "Choices":[{"Condition":"{% 1 %}","Next":"Z"}] => !States.QueryEvaluationError
    "#,
    );
    check(
        INPUT,
        chain,
        r#"
        "Type":"Choice","OutputPath":"$.n","Choices":[{"Variable":"$.b","IsBoolean":true,"Next":"Z"}] => 2
    "#,
    );
}
