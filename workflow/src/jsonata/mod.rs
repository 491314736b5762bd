//! JSONata in AWS's dialect, evaluated by `jsonata-core`.

mod budget;
mod convert;
mod distinct;
mod extras;
mod rewrite;
mod shape;
mod tree;
mod usage;

use std::panic::{AssertUnwindSafe, catch_unwind};

use jsonata_core::ast::AstNode;
use jsonata_core::evaluator::{Context, Evaluator, EvaluatorError, EvaluatorOptions};
use jsonata_core::value::JValue;

use crate::failure::{Fault, cut};
use crate::scope::Scope;
use crate::value::Value;
use crate::{
    MAX_JSONATA_BYTES, MAX_JSONATA_DEPTH, MAX_JSONATA_DURATION, MAX_JSONATA_ITEMS,
    MAX_JSONATA_NESTING,
};
pub use shape::Effort;
use usage::Usage;

/// How many bytes of an expression are quoted in an error's cause.
const QUOTED_BYTES: usize = 200;

#[derive(Debug, thiserror::Error)]
pub enum QueryError {
    #[error("the JSONata expression is longer than {} KiB", MAX_JSONATA_BYTES >> 10)]
    TooLong,
    #[error("the JSONata expression nests deeper than {MAX_JSONATA_NESTING} levels")]
    TooDeep,
    #[error(
        "the definition's JSONata expressions are too much to parse; make them fewer or shorter"
    )]
    TooIntricate,
    #[error("the JSONata expression is faulty: {0}")]
    Syntax(String),
    #[error("$eval is not available; use $parse to read JSON")]
    Eval,
    #[error("a JSONata expression has no input here; start from $states.input or a variable")]
    NoInput,
    #[error("$states.{0} does not exist in this field")]
    NotInStates(String),
}

/// The member of `$states` that a field can read, besides `input` and `context`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sees {
    Input,
    Result,
    ErrorOutput,
}

impl Sees {
    fn has(self, member: &str) -> bool {
        match member {
            "result" => self == Self::Result,
            "errorOutput" => self == Self::ErrorOutput,
            _ => matches!(member, "input" | "context"),
        }
    }
}

#[derive(Debug)]
pub struct Query {
    source: String,
    source_bytes: usize,
    tree: AstNode,
    usage: Usage,
    /// The variable and the members, if it is only `$name.member.member`.
    reference: Option<(String, Vec<String>)>,
}

impl Query {
    pub fn parse(source: &str, sees: Sees, effort: &Effort) -> Result<Self, QueryError> {
        if source.len() > MAX_JSONATA_BYTES {
            return Err(QueryError::TooLong);
        }
        let mut tree = catch_unwind(AssertUnwindSafe(|| {
            shape::check(source, effort)?;
            tree::parse(source)
        }))
        .map_err(|_| QueryError::Syntax("it cannot be read".into()))??;
        let reference = tree::as_reference(&tree);
        let usage = Usage::of(&mut tree, sees)?;
        let tree = rewrite::metered(tree, &usage, effort)?;
        Ok(Self {
            source: cut(source.trim(), QUOTED_BYTES).to_owned(),
            source_bytes: source.len(),
            tree,
            usage,
            reference,
        })
    }

    pub fn evaluate(&self, scope: &Scope<'_>) -> Result<Value, Fault> {
        if let Some(value) = self.follow_reference(scope)? {
            return Ok(value);
        }
        let mut context = Context::new();
        for name in &self.usage.names {
            if let Some(value) = scope.variables.get(name) {
                context.bind(rewrite::renamed(name), convert::to_jsonata(value)?);
            }
        }
        let mut states = Vec::new();
        for member in &self.usage.states {
            let value = states_member(member, None, scope)?;
            states.extend(value.map(|value| (member.as_str(), value)));
        }
        let states = convert::to_jsonata(&Value::record(states)?)?;
        context.bind("states".into(), states);

        let timeout = scope.time_left()?.min(MAX_JSONATA_DURATION);
        let options = EvaluatorOptions {
            timeout_ms: timeout.as_millis().try_into().ok(),
            cancel: None,
            max_stack_depth: Some(MAX_JSONATA_DEPTH),
            max_sequence_length: Some(MAX_JSONATA_ITEMS),
        };
        // Catching is safe: the evaluator is dropped with any state that a panic left inconsistent.
        let evaluated = catch_unwind(AssertUnwindSafe(|| {
            let mut evaluator = Evaluator::with_options(context, options);
            budget::register(&mut evaluator, self.source_bytes)?;
            extras::register(&mut evaluator, &self.usage, scope)?;
            evaluator.evaluate(&self.tree, &JValue::Undefined)
        }));
        let fault =
            |what: &str| Fault::query(format!("the JSONata expression '{}' {what}", self.source));
        match evaluated {
            Ok(Ok(JValue::Undefined)) => Err(fault("returned nothing (undefined)")),
            Ok(Ok(result)) => convert::from_jsonata(&result)?
                .ok_or_else(|| fault("returned what is not JSON, such as a function")),
            Ok(Err(error)) => Err(fault(&format!(
                "threw an error: {}",
                rewrite::restored(error.message())
            ))),
            Err(_) => Err(fault("could not be evaluated")),
        }
    }

    /// Finds a plain reference without converting anything, so raw text stays unread and numbers
    /// keep their digits. Whatever it does not find is left to the evaluator.
    fn follow_reference(&self, scope: &Scope<'_>) -> Result<Option<Value>, Fault> {
        let Some((variable, members)) = &self.reference else {
            return Ok(None);
        };
        let (start, members) = match members.split_first() {
            Some((member, rest)) if variable == "states" => (
                states_member(member, rest.first().map(String::as_str), scope)?,
                rest,
            ),
            _ => (scope.variables.get(variable).cloned(), members.as_slice()),
        };
        let mut found = start.as_ref();
        for member in members {
            let Some(value) = found else { break };
            found = value.parsed()?.get(member);
        }
        Ok(found.cloned())
    }
}

fn states_member(
    member: &str,
    section: Option<&str>,
    scope: &Scope<'_>,
) -> Result<Option<Value>, Fault> {
    Ok(match member {
        "input" => Some(scope.input.clone()),
        "context" => Some(scope.context(section)?),
        _ => scope.outcome.cloned(),
    })
}

fn thrown(message: impl ToString) -> EvaluatorError {
    EvaluatorError::EvaluationError(message.to_string())
}
