//! Step Functions' API, following botocore's service model.

mod activities;
mod arn;
mod error;
mod executions;
mod history;
mod machines;
mod paging;
mod start;
mod tags;
mod tokens;
mod trial;
mod versions;

use axum::body::Bytes;
use axum::extract::Request;
use axum::http::{HeaderMap, Method, header};
use axum::response::{IntoResponse, Response};
pub(super) use error::StatesError;
use fcfaas_protocol::MAX_REQUEST_BYTES;
use fcfaas_vmm::background::blocking;
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::Context;
use super::error::ApiError;
use super::extract::{Caller, Incoming, header_text, parse_json};
use super::lambda::without_nulls;

/// Enough for the largest input when a client escapes all of it, as clients do for non-ASCII text.
pub(super) const MAX_BODY_BYTES: usize = 3 * MAX_REQUEST_BYTES + 4096;
/// Clients put this before the host's name for StartSyncExecution.
pub(super) const HOST_PREFIX: &str = "sync-";
const TARGET: &str = "x-amz-target";
/// Bodies over this many bytes are parsed on another thread, so as not to delay other requests.
const PARSED_IN_PLACE: usize = 64 * 1024;

type Reply<T = Answer> = Result<T, StatesError>;

/// A JSON response, whose null fields are left out.
struct Answer(Value);

impl IntoResponse for Answer {
    fn into_response(self) -> Response {
        let kind = [(header::CONTENT_TYPE, "application/x-amz-json-1.0")];
        (kind, without_nulls(self.0).to_string()).into_response()
    }
}

/// Whether a request is for Step Functions, whose clients expect their own error format.
pub(super) fn is_call(request: &Request) -> bool {
    request.method() == Method::POST
        && request.uri().path() == "/"
        && request.headers().contains_key(TARGET)
}

/// The operation that a request names, if it is one of Step Functions'.
pub(super) fn operation(headers: &HeaderMap) -> Option<&str> {
    header_text(headers, TARGET)?.strip_prefix("AWSStepFunctions.")
}

/// Serves a function, which may start an execution or answer for a task, but read nothing.
pub(super) async fn call_from_function(
    context: Context,
    caller: Caller,
    headers: HeaderMap,
    body: Incoming,
) -> Result<Response, StatesError> {
    if operation(&headers).is_some_and(|it| it == "StartExecution" || it.starts_with("SendTask")) {
        return call(context, caller, headers, body).await;
    }
    let message =
        "from inside a function, only StartExecution and the SendTask operations can be called";
    Err(ApiError::access_denied(message).into())
}

pub(super) async fn call(
    context: Context,
    caller: Caller,
    headers: HeaderMap,
    body: Incoming,
) -> Result<Response, StatesError> {
    let body = body.read(MAX_BODY_BYTES).await?;
    let Some(operation) = operation(&headers) else {
        let target = header_text(&headers, TARGET).unwrap_or_default();
        return Err(StatesError::new(
            "UnknownOperationException",
            format!(
                "fcfaas has no operation {target:?}; it serves Lambda, Step Functions and EventBridge Scheduler, whose schedules replace EventBridge's rules"
            ),
        ));
    };
    macro_rules! run {
        ($handler:path) => {
            $handler(context, caller, fields(body).await?)
                .await?
                .into_response()
        };
    }
    Ok(match operation {
        "CreateActivity" => run!(activities::create),
        "CreateStateMachine" => run!(machines::create),
        "CreateStateMachineAlias" => run!(versions::create_alias),
        "DeleteActivity" => run!(activities::delete),
        "DeleteStateMachine" => run!(machines::delete),
        "DeleteStateMachineAlias" => run!(versions::delete_alias),
        "DeleteStateMachineVersion" => run!(versions::delete),
        "DescribeActivity" => run!(activities::describe),
        "DescribeExecution" => run!(executions::describe),
        "DescribeStateMachine" => run!(machines::describe),
        "DescribeStateMachineAlias" => run!(versions::describe_alias),
        "DescribeStateMachineForExecution" => run!(executions::describe_machine),
        "GetActivityTask" => run!(activities::get_task),
        "GetExecutionHistory" => run!(history::get),
        "ListActivities" => run!(activities::list),
        "ListExecutions" => run!(executions::list),
        "ListStateMachineAliases" => run!(versions::list_aliases),
        "ListStateMachineVersions" => run!(versions::list),
        "ListStateMachines" => run!(machines::list),
        "ListTagsForResource" => run!(tags::list),
        "PublishStateMachineVersion" => run!(versions::publish),
        "RedriveExecution" => run!(executions::redrive),
        "SendTaskFailure" => run!(tokens::fail),
        "SendTaskHeartbeat" => run!(tokens::beat),
        "SendTaskSuccess" => run!(tokens::succeed),
        "StartExecution" => run!(start::start),
        "StartSyncExecution" => run!(start::start_and_wait),
        "StopExecution" => run!(executions::stop),
        "TagResource" => run!(tags::add),
        "TestState" => run!(trial::test_state),
        "UntagResource" => run!(tags::remove),
        "UpdateStateMachine" => run!(machines::update),
        "UpdateStateMachineAlias" => run!(versions::update_alias),
        "ValidateStateMachineDefinition" => run!(machines::validate),
        _ => return Err(StatesError::lacking(operation)),
    })
}

async fn fields<T: DeserializeOwned + Send + 'static>(body: Bytes) -> Result<T, ApiError> {
    match body.len() {
        ..=PARSED_IN_PLACE => Ok(parse_json(&body)?),
        _ => Ok(blocking(move || Ok(parse_json(&body)?)).await?),
    }
}

/// Seconds since the Unix epoch, which is how Step Functions writes a time.
fn seconds(time: Timestamp) -> f64 {
    time.as_millisecond() as f64 / 1000.0
}

/// Whether inputs, outputs and definitions are wanted.
#[derive(Default, PartialEq, serde::Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
enum Included {
    #[default]
    AllData,
    MetadataOnly,
}
