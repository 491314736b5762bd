//! Reads a Task state, and notes the functions that it names.

use super::fields::{Fields, Language};
use super::report::code;
use super::uses::{FunctionUse, Functions};
use crate::jsonata::Sees;
use crate::kinds::Integration;
use crate::lambda;
use crate::model::{Resource, Task};
use crate::setting::{POSITIVE, STRING, Setting};
use crate::spelling::suggestion;
use crate::value::Value;

pub fn read(fields: &Fields<'_>, functions: &mut Functions) -> Task {
    fields.require("Resource");
    let resource = fields.given("Resource", &STRING).and_then(|text| {
        resource(&text)
            .inspect_err(|refusal| fields.problem(code::INVALID_RESOURCE, "Resource", refusal))
            .ok()
    });
    let named = match &resource {
        Some(Resource::Function(name)) => Some((name.clone(), "Resource".into())),
        Some(Resource::Invoke(_)) => check_request(fields),
        None => None,
    };
    if let Some((name, field)) = named {
        let state = fields.state.unwrap_or_default().to_owned();
        let used = FunctionUse {
            name,
            state,
            field,
            width: 1,
        };
        functions.add(used, u32::max);
    }

    // There are no roles to assume, but a definition for AWS should still be checked and run.
    if let Some(credentials) = fields.get("Credentials") {
        fields.template("Credentials", credentials, Sees::Input);
        let lacks = |name| credentials.get(name).is_none();
        if credentials.as_object().is_some() && lacks("RoleArn") && lacks("RoleArn.$") {
            fields.invalid("Credentials.RoleArn", "it is required");
        }
    }
    let timeout = fields.setting("TimeoutSeconds", "TimeoutSecondsPath", &POSITIVE);
    let heartbeat = fields.setting("HeartbeatSeconds", "HeartbeatSecondsPath", &POSITIVE);
    if let (Some(Setting::Given(timeout)), Some(Setting::Given(heartbeat))) = (&timeout, &heartbeat)
        && heartbeat > timeout
    {
        let message = "it must not be more than TimeoutSeconds";
        fields.invalid("HeartbeatSeconds", message);
    }
    Task {
        resource: resource.unwrap_or(Resource::Invoke(Integration::Optimized)),
        timeout,
        heartbeat,
    }
}

#[derive(Debug, thiserror::Error)]
enum Refusal {
    #[error("activities are not supported; call a function instead")]
    Activity,
    #[error("the pattern .{0} is not supported; a task can only wait for a function's result")]
    Pattern(String),
    #[error("the service integration {0} is not supported; call the service from a function")]
    Integration(String),
    #[error("it must be a function's ARN or name, or arn:aws:states:::lambda:invoke")]
    Unknown,
}

fn resource(text: &str) -> Result<Resource, Refusal> {
    match text.splitn(6, ':').collect::<Vec<_>>().as_slice() {
        ["arn", _, "states", _, _, rest] => match (*rest, rest.split_once('.')) {
            ("lambda:invoke", _) => Ok(Resource::Invoke(Integration::Optimized)),
            ("aws-sdk:lambda:invoke", _) => Ok(Resource::Invoke(Integration::Sdk)),
            _ if rest.starts_with("activity:") => Err(Refusal::Activity),
            (_, Some((call, pattern))) if call.ends_with("lambda:invoke") => {
                Err(Refusal::Pattern(pattern.into()))
            }
            _ => Err(Refusal::Integration((*rest).into())),
        },
        _ if lambda::is_function(text) => Ok(Resource::Function(text.into())),
        _ => Err(Refusal::Unknown),
    }
}

/// Checks the arguments of `lambda:invoke`. Returns the function's name and field, if it is
/// literal.
fn check_request(fields: &Fields<'_>) -> Option<(String, String)> {
    let field = match fields.language {
        Language::Jsonata => "Arguments",
        Language::JsonPath => "Parameters",
    };
    let is_computed = |value: &Value| value.as_str().is_some_and(|text| fields.is_query(text));
    // Without arguments, a JSONata state's input is the request.
    if fields.language == Language::JsonPath {
        fields.require(field);
    }
    let value = fields.get(field).filter(|value| !is_computed(value))?;
    let request = fields.nested(field, value)?;

    for (name, _) in value.as_object()?.members() {
        let parameter = name.strip_suffix(".$").unwrap_or(name);
        if !lambda::PARAMETERS.contains(&parameter) && !fields.report.is_full() {
            let nearest = suggestion(parameter, lambda::PARAMETERS);
            let message = format!("Lambda's Invoke has no such parameter{nearest}");
            request.invalid(name, message);
        }
    }
    if !request.has("FunctionName.$") {
        request.require("FunctionName");
    }
    let is_literal = |name| value.get(name).is_some_and(|value| !is_computed(value));
    if is_literal("InvocationType") {
        request.word("InvocationType", &lambda::CALL_KINDS);
    }
    let literal = |name| is_literal(name).then(|| request.given(name, &STRING))?;
    let (function, qualifier) = (literal("FunctionName"), literal("Qualifier"));
    let name = lambda::qualified(&function?, qualifier.as_deref());
    if !lambda::is_function(&name) {
        request.invalid("FunctionName", "it must be a function's ARN or name");
    }
    Some((name, request.locate("FunctionName")))
}
