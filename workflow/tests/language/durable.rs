//! Standard executions: saved, resumed, called back and redriven.

use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use fcfaas_workflow::durable::{Callback, Delivery, News, Redrive, Resumption, Source, Step};
use fcfaas_workflow::{Execution, Failure, MAX_SAVED_BYTES, Outcome, Progress, StateMachine};
use serde_json::{Value, json};

use crate::definitions::{chain, machine, map, parallel, task, with};
use crate::fake::{Fake, context, describe, run, started, text};
use crate::mutation::{INPUT, damage, originals};

const TOKEN: &str = "arn:aws:states:::lambda:invoke.waitForTaskToken";

/// Keeps a journal, and resumes from it after every step, as after a crash.
struct Host {
    machine: Rc<StateMachine>,
    saved: Resumption,
    callbacks: Vec<Callback>,
    fake: Fake,
}

impl Host {
    fn new(definition: &Value, input: impl ToString) -> Self {
        Self {
            machine: StateMachine::parse(&definition.to_string()).unwrap().into(),
            saved: Resumption {
                input: input.to_string(),
                ..Resumption::default()
            },
            callbacks: Vec::new(),
            fake: Fake::default(),
        }
    }

    /// Resumes, takes in the tasks that end at once unless it `crashes`, and saves.
    fn turn(&mut self, crashes: bool) -> Progress {
        let from = self.saved.clone();
        let mut execution =
            Execution::resume(self.machine.clone(), context(true), from, &mut self.fake);
        let mut progress = execution.advance(&mut self.fake);
        while !crashes && let Some((id, (_, outcome))) = self.fake.running.pop_first() {
            execution.finish_task(id, outcome);
            progress = execution.advance(&mut self.fake);
        }
        self.fake.running.clear();
        let mut step = execution.save();
        step.apply_to(&mut self.saved.parts);
        self.saved.taken = step.taken;
        self.saved.deliveries.clear();
        self.saved
            .redrive
            .iter_mut()
            .for_each(|it| it.is_new = false);
        self.callbacks.extend(step.opened);
        self.callbacks.retain(|it| !step.closed.contains(&it.token));
        execution.outcome().map_or(progress, Progress::Done)
    }

    fn finish(&mut self) -> String {
        describe(&self.outcome())
    }

    fn outcome(&mut self) -> Outcome {
        loop {
            match self.turn(false) {
                Progress::Waiting { until } => self.fake.now = self.fake.now.max(until),
                Progress::Done(outcome) => return outcome,
            }
        }
    }

    fn tell(&mut self, callback: usize, news: News) {
        let number = self.saved.taken + self.saved.deliveries.len() as u64 + 1;
        let token = self.callbacks[callback].token.clone();
        self.saved.deliveries.push(Delivery {
            number,
            token,
            news,
        });
    }

    fn redrive(&mut self) {
        let (count, at, is_new) = (
            self.saved.redrive.map_or(1, |it| it.count + 1),
            self.fake.now,
            true,
        );
        self.saved.redrive = Some(Redrive { count, at, is_new });
    }

    fn events(&self) -> Vec<&str> {
        self.fake
            .calls
            .iter()
            .map(|(_, call)| text(&call.payload))
            .collect()
    }

    fn types(&self) -> String {
        let name =
            |it: &fcfaas_workflow::Event| it.to_aws(started())["type"].as_str().unwrap().to_owned();
        Vec::from_iter(self.fake.events.iter().map(name)).join(" ")
    }
}

#[test]
fn a_resumed_execution_ends_as_an_uninterrupted_one_and_repeats_no_task() {
    let mut compared = 0;
    for seed in 0..1500 {
        let random = &mut Rng::with_seed(seed);
        let mut definition = random.choice(&originals()).unwrap().clone();
        if seed % 10 > 0 {
            damage(&mut definition, random);
        }
        if StateMachine::parse(&definition.to_string()).is_err() {
            continue;
        }
        let (expected, express) = run(&definition, INPUT);
        if expected != "timed out" {
            let mut host = Host::new(&definition, INPUT);
            let outcome = (host.finish(), host.fake.calls.len(), host.fake.events.len());
            assert_eq!(
                outcome,
                (expected, express.calls.len(), express.events.len()),
                "seed {seed}"
            );
            compared += 1;
        }
    }
    assert!(compared > 200, "{compared}");
}

#[test]
fn nested_branches_keep_their_variables_items_and_outputs_through_waits() {
    let wait = json!({"Type": "Wait", "SecondsPath": "$.n", "InputPath": "$.it", "Assign": {"own.$": "$.n"}});
    let sum =
        json!({"Parameters": {"sum.$": "States.MathAdd($own, $outer)"}, "OutputPath": "$.sum"});
    let each = with(
        map(&[wait, sum, task("echo")]),
        r#""InputPath":"$.in","ItemsPath":"$.l","MaxConcurrency":2,"ItemSelector":{"it":{"n.$":"$$.Map.Item.Value"}}"#,
    );
    let long = json!({"Type": "Wait", "Seconds": 86_400 * 300, "OutputPath": "$.in.l[0]"});
    let definition = machine(&[
        json!({"Assign": {"outer": 10}}),
        parallel(&[&[each], &[long]]),
    ]);
    let mut host = Host::new(&definition, r#"{"in":{"l":[3,1,12,2,0,5,4,9,8,7,6,11]}}"#);
    assert_eq!(host.finish(), "[[13,11,22,12,10,15,14,19,18,17,16,21],3]");
    assert_eq!(
        (host.fake.calls.len(), host.fake.now.as_secs()),
        (12, 86_400 * 300)
    );
    let ids = host.fake.events.iter().map(|it| it.id());
    assert!(ids.eq(2..2 + host.fake.events.len() as u64));
}

#[test]
fn a_call_in_flight_is_repeated_as_it_was_and_uses_up_no_retry() {
    let definition = machine(&[with(
        task("echo"),
        r#""Parameters":{"key.$":"States.UUID()","n.$":"$$.State.RetryCount"}"#,
    )]);
    let mut host = Host::new(&definition, "{}");
    host.turn(true);
    let output = host.finish();
    assert_eq!(host.events(), [&output, &output]);
    let attempt = "LambdaFunctionScheduled LambdaFunctionStarted LambdaFunction";
    assert_eq!(
        host.types(),
        format!("TaskStateEntered {attempt}Failed {attempt}Succeeded TaskStateExited")
    );
}

#[test]
fn a_token_outlasts_a_repeat_and_its_result_spares_one() {
    let definition = machine(&[with(
        task(TOKEN),
        r#""Parameters":{"FunctionName":"echo","Payload.$":"$$.Task.Token"}"#,
    )]);
    let mut host = Host::new(&definition, "{}");
    host.turn(true);
    host.turn(true);
    let token = json!(host.callbacks[0].token).to_string();
    assert_eq!(host.events(), [&token, &token]);
    host.tell(0, News::Succeeded("7".into()));
    assert_eq!(
        (host.finish(), host.fake.calls.len(), host.callbacks.len()),
        ("7".into(), 2, 0)
    );
}

#[test]
fn an_activity_is_retried_with_a_new_token_and_its_siblings_failure_closes_it() {
    let retried = r#""HeartbeatSeconds":5,"Retry":[{"ErrorEquals":["States.HeartbeatTimeout"]}]"#;
    let activity = with(task("arn:aws:states:moon-1:0:activity:pack"), retried);
    let mut host = Host::new(&machine(&[map(&[activity])]), "[1,2]");
    host.turn(false);
    let (name, input) = ("pack".into(), "2".into());
    assert_eq!(host.callbacks[1].source, Source::Activity { name, input });
    let first = host.callbacks[0].token.clone();
    host.tell(0, News::Started(None));
    host.tell(0, News::MissedHeartbeat);
    host.turn(false);
    host.fake.now += Duration::from_secs(1);
    host.turn(false);
    assert!(host.callbacks.len() == 2 && host.callbacks.iter().all(|it| it.token != first));
    host.tell(0, News::Failed(Failure::new(Some("Torn"), None)));
    assert_eq!((host.finish(), host.callbacks.len()), ("!Torn".into(), 0));
}

#[test]
fn a_redrive_runs_only_what_did_not_succeed() {
    let check = chain(
        r#""Type":"Choice","Choices":[{"And":[{"Variable":"$","NumericEquals":2},{"Variable":"$$.Execution.RedriveCount","NumericEquals":0}],"Next":"S1"}],"Default":"Z" >> "Type":"Task","Resource":"raise","Next":"Z""#,
    );
    for tolerance in ["", r#""ToleratedFailureCount":0,"#] {
        let fails_at_first = with(
            task("arn:aws:states:::lambda:invoke"),
            r#""Parameters":{"FunctionName.$":"States.ArrayGetItem($, $$.Execution.RedriveCount)","Payload.$":"$[2]"},"OutputPath":"$.Payload""#,
        );
        let each = with(
            map(&[fails_at_first]),
            &format!(r#"{tolerance}"MaxConcurrency":1"#),
        );
        let late = [task("sink"), json!({"Type": "Wait", "Seconds": 60})];
        let definition = machine(&[task("echo"), parallel(&[&late, &[each]])]);
        let input = r#"[["echo","raise",1],["raise","echo",2],["raise","echo",3]]"#;
        let mut host = Host::new(&definition, input);
        assert!(host.finish().starts_with('!'));
        host.redrive();
        assert_eq!(host.finish(), "[0,[1,2,3]]");
        assert_eq!(host.events(), [input, input, "1", "2", "2", "3"]);
    }
    let mut host = Host::new(&check, 2);
    host.finish();
    host.redrive();
    assert!(
        host.finish().starts_with('!'),
        "a Choice that has been made is not made again"
    );
}

#[test]
fn a_state_that_is_too_large_fails_before_its_task_may_start() {
    let mut host = Host::new(
        &machine(&[task("echo")]),
        json!("x".repeat(MAX_SAVED_BYTES)),
    );
    let Progress::Done(outcome) = host.turn(true) else {
        panic!("it goes on");
    };
    assert_eq!(
        (describe(&outcome), host.saved.parts.len()),
        ("!States.DataLimitExceeded".into(), 0)
    );
}

#[test]
fn a_damaged_journal_fails_its_execution_and_never_panics() {
    let definition = &originals()[2];
    for seed in 0..500 {
        let (mut host, random) = (Host::new(definition, INPUT), &mut Rng::with_seed(seed));
        host.turn(random.bool());
        let name = random.choice(host.saved.parts.keys()).unwrap().clone();
        let mut part: Value =
            serde_json::from_str(&host.saved.parts.remove(&name).unwrap()).unwrap();
        damage(&mut part, random);
        host.saved
            .parts
            .extend(random.bool().then(|| (name, part.to_string())));
        assert!(!host.finish().is_empty());
    }
}

#[test]
fn a_redrive_uses_a_result_that_was_accepted_before_the_stop() {
    let activity = task("arn:aws:states:moon-1:0:activity:pack");
    let mut host = Host::new(&machine(&[activity]), 0);
    host.turn(false);
    host.tell(0, News::Succeeded("7".into()));
    host.redrive();
    assert_eq!(host.finish(), "7");
}

#[test]
fn a_step_with_too_many_items_is_refused_as_it_is_read() {
    let read = |count| {
        let closed = vec![String::new(); count];
        let step = postcard::to_stdvec(&Step {
            closed,
            ..Step::default()
        })
        .unwrap();
        postcard::from_bytes::<Step>(&step).map(|it| it.closed.len())
    };
    assert_eq!((read(1000).ok(), read(1_000_000).ok()), (Some(1000), None));
}
