//! Reads `Retry` and `Catch`.

use super::fields::Fields;
use super::graph::{Builder, Graph};
use super::state::output;
use crate::failure::ALL;
use crate::jsonata::Sees;
use crate::model::{Catcher, Exit, Retrier};
use crate::setting::{COUNT, POSITIVE, STRING, Type};
use crate::value::Str;

const RATE: Type<f64> = Type {
    wanted: "a number of at least 1",
    read: |value| Some(value.as_number()?.to_f64()).filter(|rate| *rate >= 1.0),
};

const JITTER: [(&str, bool); 2] = [("FULL", true), ("NONE", false)];

impl Builder {
    pub fn recovery(
        &mut self,
        fields: &Fields<'_>,
        graph: &mut Graph,
    ) -> (Vec<Retrier>, Vec<Catcher>) {
        let mut follows_all = false;
        let retriers = fields.each("Retry", true, |retrier| Retrier {
            errors: errors(retrier, &mut follows_all),
            max_attempts: retrier.given("MaxAttempts", &COUNT).unwrap_or(3),
            interval_seconds: retrier.given("IntervalSeconds", &COUNT).unwrap_or(1),
            backoff_rate: retrier.given("BackoffRate", &RATE).unwrap_or(2.0),
            max_delay_seconds: retrier.given("MaxDelaySeconds", &POSITIVE),
            has_jitter: retrier.word("JitterStrategy", &JITTER).unwrap_or(false),
        });

        let mut follows_all = false;
        let catchers = fields.each("Catch", true, |catcher| {
            catcher.require("Next");
            let exit = Exit {
                assign: self.assignments(catcher, Sees::ErrorOutput, graph),
                result_selector: None,
                result_path: catcher.result_path().unwrap_or_default(),
                output: output(catcher, Sees::ErrorOutput, "ResultPath"),
                next: graph.target(catcher, "Next"),
            };
            let errors = errors(catcher, &mut follows_all);
            Catcher { errors, exit }
        });
        (retriers, catchers)
    }
}

fn errors(fields: &Fields<'_>, follows_all: &mut bool) -> Vec<Str> {
    let field = "ErrorEquals";
    let read = |error| fields.typed(field, error, &STRING);
    let errors: Vec<Str> = fields.list(field, false).iter().filter_map(read).collect();
    let has_all = errors.iter().any(|error| **error == *ALL);
    if has_all && errors.len() > 1 {
        fields.invalid(field, format!("{ALL} must stand alone"));
    }
    if std::mem::replace(follows_all, has_all) {
        fields.invalid(field, format!("it can never match, since it follows {ALL}"));
    }
    errors
}
