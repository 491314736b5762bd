//! Damaged definitions and inputs are refused or run, and never panic.

use fastrand::Rng;
use fcfaas_workflow::history::timeline;
use fcfaas_workflow::{Event, Outcome, StateMachine};
use serde_json::{Value, json};

use crate::definitions::{INVOKE, chain, in_jsonata, machine, map, parallel, task, with};
use crate::fake::{Fake, execution, payload, started};

const ROUNDS: u64 = 6_000;
pub const INPUT: &str = r#"{"l":[{"n":1},{"n":2}],"s":"a,é","k":2,"t":"2030-01-01T00:00:09Z"}"#;
const FRAGMENTS: &str =
    r#"$ $$ . .. [ ] ( ) { } ' " \ , : * ? @ - é 😀 {% %} 0 1e999 99999999999999999999 \u"#;

pub fn originals() -> [Value; 4] {
    let retried = with(
        task("flaky"),
        r#""TimeoutSecondsPath":"$.k","Retry":[{"ErrorEquals":["First"],"BackoffRate":2,"IntervalSeconds":1}],"Catch":[{"ErrorEquals":["States.ALL"],"ResultPath":"$.l[-1]","Next":"Z"}]"#,
    );
    let invoke = with(
        task(INVOKE),
        r#""Parameters":{"FunctionName":"echo","Payload.$":"$"},"ResultSelector":{"p.$":"$.Payload"}"#,
    );
    let batched = r#""ItemsPath":"$.l","MaxConcurrency":1,"ToleratedFailurePercentage":50,"ItemBatcher":{"MaxItemsPerBatch":1},"ItemSelector":{"i.$":"$$.Map.Item.Index"}"#;
    [
        chain(
            r#""Parameters":{"a.$":"$.l[?(@.n > 1 && @.n in [2] || @.s =~ /a+/)].n","b.$":"$..['n','s']","c.$":"$.l[-1:2]","d.$":"States.Format('{}\\{', States.ArrayGetItem(States.StringSplit($.s, ','), 1))","e.$":"States.ArrayPartition(States.ArrayRange(1, 9, $.k), 2)"}"#,
        ),
        chain(
            r#""Type":"Choice","Choices":[{"And":[{"Variable":"$.s","StringMatches":"a*"},{"Not":{"Variable":"$.t","TimestampLessThanPath":"$.t"}}],"Next":"S1"}],"Default":"Z" >> "Type":"Wait","TimestampPath":"$.t","Assign":{"x.$":"$.s"} >> "Type":"Fail","CausePath":"$x""#,
        ),
        machine(&[
            parallel(&[
                &[with(map(&[invoke]), batched)],
                &[json!({"Type": "Wait", "Seconds": 1})],
            ]),
            retried,
        ]),
        in_jsonata(chain(
            r#""Assign":{"x":"{% $states.input.l[n > 0].{'m': n * 2} %}"} >> "Output":["{% $map($x, function($v) { $pad($string($v.m), 3) }) %}","{% $partition($range(0, $states.input.k, 1), 2) %}","{% $split($states.input.s, /,/) ~> $distinct() %}"]"#,
        )),
    ]
}

fn damage_text(text: &str, random: &mut Rng) -> String {
    let mut chars: Vec<char> = text.chars().collect();
    let start = random.usize(..=chars.len());
    let end = chars.len().min(start + random.usize(..3));
    let fragments: Vec<&str> = FRAGMENTS.split(' ').chain([""]).collect();
    chars.splice(start..end, random.choice(fragments).unwrap().chars());
    chars.into_iter().collect()
}

/// Changes one place, mostly a leaf.
pub fn damage(value: &mut Value, random: &mut Rng) {
    let goes_on = random.u8(..12) > 0;
    match value {
        Value::Object(members) if goes_on && !members.is_empty() => {
            // Skip `StartAt`: damage there tests little, and half of all walks would end at it.
            let places = members.iter_mut().filter(|(name, _)| *name != "StartAt");
            if let Some((_, member)) = random.choice(places.collect::<Vec<_>>()) {
                damage(member, random);
            }
        }
        Value::Array(items) if goes_on && !items.is_empty() => {
            damage(random.choice(items).unwrap(), random)
        }
        Value::String(text) if goes_on => *text = damage_text(text, random),
        _ => {
            let odd = json!([
                null,
                true,
                0,
                -1,
                0.5,
                1e308,
                u64::MAX,
                i64::MIN,
                "",
                "$",
                [],
                {},
                [[]]
            ]);
            *value = random.choice(odd.as_array().unwrap()).unwrap().clone();
        }
    }
}

#[test]
fn nothing_panics() {
    let originals = originals();
    let (mut refused, mut succeeded, mut failed) = (0, 0, 0);
    for seed in 0..ROUNDS {
        let random = &mut Rng::with_seed(seed);
        let mut definition = random.choice(&originals).unwrap().clone();
        let mut input: Value = serde_json::from_str(INPUT).unwrap();
        damage(
            if random.u8(..3) > 0 {
                &mut definition
            } else {
                &mut input
            },
            random,
        );

        let text = definition.to_string();
        let refusals =
            [&damage_text(&text, random), &text].map(|text| StateMachine::parse(text).err());
        assert!(
            refusals
                .iter()
                .flatten()
                .all(|refusal| !refusal.problems.is_empty()),
            "seed {seed}"
        );
        if refusals[1].is_some() {
            refused += 1;
            continue;
        }
        let input = if random.u8(..8) > 0 {
            input.to_string()
        } else {
            damage_text(INPUT, random)
        };
        let mut fake = Fake::default();
        if let Outcome::Succeeded(output) =
            fake.finish(execution(&definition, payload(input), true))
        {
            assert!(
                serde_json::from_slice::<serde::de::IgnoredAny>(output.bytes()).is_ok(),
                "seed {seed}"
            );
            succeeded += 1;
        } else {
            failed += 1;
        }
        assert!(
            !timeline(fake.events.iter().filter_map(Event::mark)).is_empty(),
            "seed {seed}"
        );
        assert!(
            fake.events
                .iter()
                .all(|event| event.to_aws(started())["id"] == event.id())
        );
    }
    assert!(
        [refused, succeeded, failed]
            .iter()
            .all(|count| *count > ROUNDS / 20),
        "{refused} {succeeded} {failed}"
    );
}
