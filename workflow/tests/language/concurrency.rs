//! How branches and iterations run together, and end together.

use fcfaas_workflow::{Progress, TaskId};
use serde_json::json;

use crate::definitions::{chain, machine, map, parallel, task, with};
use crate::fake::{Fake, describe, execution, payload, returned, run};
use crate::table::check_rows;

#[test]
fn max_concurrency_bounds_the_iterations_and_results_keep_their_order() {
    let schedule = |fields: &str| {
        let (output, fake) = run(
            &machine(&[with(map(&[task("sleep")]), fields)]),
            "[5,3,1,2]",
        );
        assert_eq!(output, "[5,3,1,2]");
        format!(
            "{} at once, at {:?}",
            fake.most_running,
            fake.call_seconds()
        )
    };
    check_rows(
        r#"
        "MaxConcurrency":0 => 4 at once, at [0.0, 0.0, 0.0, 0.0]
        "MaxConcurrency":1 => 1 at once, at [0.0, 5.0, 8.0, 9.0]
        "MaxConcurrency":2 => 2 at once, at [0.0, 0.0, 3.0, 4.0]
        "MaxConcurrencyPath":"$[1]" => 3 at once, at [0.0, 0.0, 0.0, 1.0]
    "#,
        schedule,
    );
}

#[test]
fn branches_run_together_and_results_keep_their_order() {
    let branch = |path: &str| [json!({"InputPath": path}), task("sleep")];
    let (output, fake) = run(
        &machine(&[parallel(&[&branch("$[0]"), &branch("$[1]")])]),
        "[9,2]",
    );
    assert_eq!((&*output, fake.now.as_secs()), ("[9,2]", 9));
}

#[test]
fn a_failed_branch_cancels_its_siblings_however_deep() {
    let state = parallel(&[
        &[with(task("sleep"), r#""InputPath":"$[0]""#)],
        &[map(&[task("hang")])],
        &[json!({"Type": "Wait", "Seconds": 3}), task("late")],
    ]);
    let caught = with(
        state,
        r#""End":true,"Catch":[{"ErrorEquals":["Negative"],"Next":"S1"}]"#,
    );
    let after = json!({"Type": "Wait", "Seconds": 10, "OutputPath": "$.Error"});
    let (output, fake) = run(&machine(&[caught, after]), "[-2,0]");
    assert_eq!(output, r#""Negative""#);
    assert_eq!(
        (fake.calls.len(), fake.cancelled.len(), fake.now.as_secs()),
        (3, 2, 12)
    );
}

#[test]
fn a_failed_iteration_starts_no_more() {
    let state = with(map(&[task("sleep")]), r#""MaxConcurrency":2"#);
    let (result, fake) = run(&machine(&[state]), "[9,-1,1,1]");
    assert_eq!((&*result, fake.calls.len()), ("!Negative", 2));
    assert_eq!(fake.cancelled, [TaskId(1)]);
}

#[test]
fn an_abort_cancels_all_and_late_outcomes_are_ignored() {
    let mut fake = Fake::default();
    let mut execution = execution(&machine(&[map(&[task("hang")])]), payload("[0,0]"), false);
    execution.advance(&mut fake);
    execution.abort(&mut fake);
    assert_eq!(fake.cancelled.len(), 2);
    for id in fake.cancelled.clone() {
        execution.finish_task(id, returned(payload(1)));
    }
    assert_eq!(describe(&fake.finish(execution)), "!States.Aborted");
}

#[test]
fn a_busy_loop_lets_its_caller_in() {
    let endless = chain(
        r#""Type":"Choice","Choices":[{"Variable":"$","IsNull":true,"Next":"Z"}],"Default":"S0""#,
    );
    let progress = execution(&endless, payload(0), false).advance(&mut Fake::default());
    assert!(matches!(progress, Progress::Waiting { until } if until.is_zero()));
}
