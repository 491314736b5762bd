//! Tables whose rows are `case => expected`.

use fcfaas_workflow::StateMachine;
use serde_json::Value;

use crate::fake::run;

/// Reports every row for which `result_of` the case is not what is expected.
#[track_caller]
pub fn check_rows(table: &str, result_of: impl Fn(&str) -> String) {
    assert!(!table.trim().is_empty(), "the table has no rows");
    let wrong = table.trim().lines().filter_map(|row| {
        let (case, expected) = row.rsplit_once(" => ").unwrap();
        let result = result_of(case.trim());
        (result != expected).then(|| format!("{}\n    gives {result}\n", row.trim()))
    });
    let wrong: String = wrong.collect();
    assert!(wrong.is_empty(), "\n{wrong}");
}

/// Runs the definition that `define` makes of each case. Expected is the output's text, `!` and an
/// error, `timed out`, or `refused` and the state and field of each problem.
#[track_caller]
pub fn check(input: &str, define: impl Fn(&str) -> Value, table: &str) {
    check_rows(table, |case| result(&define(case), input));
}

pub fn result(definition: &Value, input: &str) -> String {
    let Err(error) = StateMachine::parse(&definition.to_string()) else {
        return run(definition, input).0;
    };
    let places = error
        .problems
        .into_iter()
        .flat_map(|problem| [problem.state, problem.field]);
    places
        .flatten()
        .fold("refused".into(), |text, place| format!("{text} {place}"))
}
