//! Reads a Task state, and notes the functions that it names.

use super::fields::{Fields, Language};
use super::report::code;
use super::uses::{FunctionUse, Functions};
use crate::jsonata::Sees;
use crate::model::Task;
use crate::setting::{POSITIVE, STRING, Setting};
use crate::spelling::suggestion;
use crate::task_kind::{Integration, Pattern, TaskKind};
use crate::value::Value;
use crate::{MAX_NAME_CHARS, lambda};

pub fn read(fields: &Fields<'_>, functions: &mut Functions) -> Task {
    fields.require("Resource");
    let resource = fields.given("Resource", &STRING);
    let kind = resource.as_ref().and_then(|text| {
        kind_of(text)
            .inspect_err(|refusal| fields.problem(code::INVALID_RESOURCE, "Resource", refusal))
            .ok()
    });
    let resource = resource.map(|it| it.to_string()).unwrap_or_default();
    let named = match kind {
        Some(TaskKind::Function) => Some((resource.clone(), "Resource".into())),
        Some(TaskKind::Integration(integration, _)) => check_request(fields, integration),
        Some(TaskKind::Activity) | None => None,
    };
    if let Some((name, field)) = named {
        let state = fields.state.unwrap_or_default().to_owned();
        let used = FunctionUse {
            name,
            state,
            field,
            width: 1,
            runs_alone: true,
            runs_beside_others: false,
        };
        functions.add(used, u32::max);
    }

    let mut role = None;
    if let Some(credentials) = fields.get("Credentials") {
        role = fields.template("Credentials", credentials, Sees::Input);
        if !matches!(kind, Some(TaskKind::Integration(it, _)) if it.is_signed()) {
            role = None;
            let message = "it cannot choose another account here, since functions, activities \
                and workflows are always the tenant's own; leave it out";
            fields.ineffective("Credentials", message);
        }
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
        kind: kind.unwrap_or(TaskKind::Function),
        resource,
        role,
        timeout,
        heartbeat,
    }
}

#[derive(Debug, thiserror::Error)]
enum Refusal {
    #[error("{0} has no pattern .{1}")]
    Pattern(&'static str, String),
    #[error("the service integration {0} is not supported; call the service from a function")]
    Integration(String),
    #[error("the service integration {0} is not supported; use arn:aws:states:::{1}")]
    SdkIntegration(String, &'static str),
    #[error(
        "it must be the ARN or name of a function, the ARN of an activity, or an integration such as arn:aws:states:::lambda:invoke"
    )]
    Unknown,
}

fn kind_of(resource: &str) -> Result<TaskKind, Refusal> {
    let rest = match resource.splitn(6, ':').collect::<Vec<_>>()[..] {
        ["arn", _, "states", _, _, rest] => rest,
        _ if lambda::is_function(resource) => return Ok(TaskKind::Function),
        _ => return Err(Refusal::Unknown),
    };
    if let Some(name) = rest.strip_prefix("activity:") {
        let is_name = (1..=MAX_NAME_CHARS).contains(&name.len())
            && name
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
        return is_name
            .then_some(TaskKind::Activity)
            .ok_or(Refusal::Unknown);
    }
    let (name, suffix) = rest.split_at(rest.find('.').unwrap_or(rest.len()));
    let integration = Integration::ALL.into_iter().find(|it| it.name() == name);
    let optimized = |it: &Integration| {
        Some(it.name())
            == name
                .replace("sfn:", "states:")
                .replace("eventbridge:", "events:")
                .strip_prefix("aws-sdk:")
    };
    let integration =
        integration.ok_or_else(|| match Integration::ALL.into_iter().find(optimized) {
            Some(optimized) => Refusal::SdkIntegration(rest.into(), optimized.name()),
            None => Refusal::Integration(rest.into()),
        })?;
    let fits = |it: &Pattern| it.suffix() == suffix && integration.has_pattern(*it);
    match Pattern::ALL.into_iter().find(fits) {
        Some(pattern) => Ok(TaskKind::Integration(integration, pattern)),
        None => Err(Refusal::Pattern(integration.name(), suffix[1..].into())),
    }
}

/// Checks an integration's arguments. If they name a function literally, returns its name and field.
fn check_request(fields: &Fields<'_>, integration: Integration) -> Option<(String, String)> {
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
        if !integration.parameters().any(|it| it == parameter) && !fields.report.is_full() {
            let nearest = suggestion(parameter, integration.parameters());
            let message = format!("{} has no such parameter{nearest}", integration.name());
            request.invalid(name, message);
        }
    }
    for name in integration.required_parameters() {
        if !request.has(&format!("{name}.$")) {
            request.require(name);
        }
    }
    if !integration.is_lambda() {
        return None;
    }
    let is_literal = |name| value.get(name).is_some_and(|value| !is_computed(value));
    if is_literal("InvocationType") {
        request.word("InvocationType", &lambda::CALL_KINDS);
    }
    let asks_for_logs = |name: &&str| {
        value
            .get(name)
            .is_some_and(|it| it.as_str() != Some("None"))
    };
    if let Some(name) = ["LogType", "LogType.$"].into_iter().find(asks_for_logs) {
        let message = "a task's result has no LogResult; leave it out, and use `fcfaas logs`";
        request.ineffective(name, message);
    }
    let literal = |name| is_literal(name).then(|| request.given(name, &STRING))?;
    let (function, qualifier) = (literal("FunctionName"), literal("Qualifier"));
    let name = lambda::qualified(&function?, qualifier.as_deref());
    if !lambda::is_function(&name) {
        request.invalid("FunctionName", "it must be a function's ARN or name");
    }
    Some((name, request.locate("FunctionName")))
}
