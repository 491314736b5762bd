//! A payload that is only passed on is neither read nor copied.

use std::rc::Rc;

use fcfaas_workflow::MachineType;
use fcfaas_workflow::history::Limits;
use fcfaas_workflow::{Outcome, Payload, Text};
use serde_json::{Value, json};

use crate::definitions::{INVOKE, machine, parallel, task, with};
use crate::fake::{Fake, execution, payload};
use crate::table::result;

/// Text of this size, which fails the test if it is read.
pub struct Sealed(pub usize);

impl Text for Sealed {
    fn len(&self) -> usize {
        self.0
    }

    fn bytes(&self) -> &[u8] {
        panic!("the payload was read")
    }
}

fn passing_on() -> Vec<Value> {
    let invoke = |fields| with(task(INVOKE), fields);
    vec![
        task("echo"),
        json!({"InputPath": "$", "OutputPath": "$"}),
        json!({"Type": "Wait", "Seconds": 1}),
        invoke(r#""Parameters":{"FunctionName":"echo","Payload.$":"$"},"OutputPath":"$.Payload""#),
        invoke(
            r#""QueryLanguage":"JSONata","Arguments":{"FunctionName":"echo","Payload":"{% $states.input %}"},"Output":"{% $states.result.Payload %}""#,
        ),
        json!({"Parameters": {"wrapped.$": "$"}, "Assign": {"kept.$": "$.wrapped"}}),
        with(task("echo"), r#""InputPath":"$kept""#),
        with(
            parallel(&[&[task("echo")], &[task("echo")]]),
            r#""OutputPath":"$[1]""#,
        ),
        with(task("sink"), r#""ResultPath":null"#),
        with(task("sink"), r#""InputPath":"$$.Execution.Input""#),
    ]
}

#[test]
fn every_task_gets_the_same_unread_payload() {
    for (size, records_data) in [
        (10, false),
        (Limits::of(MachineType::Express).data_bytes + 1, true),
    ] {
        let sealed: Payload = Rc::new(Sealed(size));
        let mut fake = Fake::default();
        let outcome = fake.finish(execution(
            &machine(&passing_on()),
            sealed.clone(),
            records_data,
        ));
        assert!(matches!(outcome, Outcome::Succeeded(_)));
        assert_eq!(fake.calls.len(), 8);
        assert!(
            fake.calls
                .iter()
                .all(|(_, call)| Rc::ptr_eq(&call.payload, &sealed))
        );
    }
}

#[test]
fn the_output_is_checked_but_not_copied() {
    let (definition, input) = (machine(&[task("echo")]), payload("[ 1 ]"));
    let outcome = Fake::default().finish(execution(&definition, input.clone(), false));
    assert!(matches!(outcome, Outcome::Succeeded(output) if Rc::ptr_eq(&output, &input)));
    for malformed in [
        " ", "[1,]", "01", "1 2", r#""\x""#, r#"{"a"}"#, "\"\n\"", "nul",
    ] {
        assert_eq!(
            result(&definition, malformed),
            "!States.Runtime",
            "{malformed}"
        );
    }
}
