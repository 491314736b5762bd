//! The calls by which the holder of a task token answers for its task.

use fcfaas_control::executions::{Message, Receipt};
use fcfaas_model::checks::check_json;
use fcfaas_model::ensure;
use fcfaas_workflow::durable::News;
use serde::Deserialize;
use serde_json::json;

use super::error::StatesError;
use super::executions::checked_failure;
use super::{Answer, Reply};
use crate::Context;
use crate::extract::Caller;

/// As on AWS.
const MAX_OUTPUT_BYTES: usize = 256 << 10;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Success {
    task_token: String,
    output: String,
}

pub async fn succeed(context: Context, caller: Caller, asked: Success) -> Reply {
    ensure!(
        asked.output.len() <= MAX_OUTPUT_BYTES,
        StatesError::invalid(format!(
            "the output can have at most {MAX_OUTPUT_BYTES} bytes"
        ))
    );
    check_json("the output", asked.output.as_bytes())
        .map_err(|why| StatesError::new("InvalidOutput", why))?;
    let news = News::Succeeded(asked.output);
    tell(context, caller, asked.task_token, Message::News(news)).await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Failed {
    task_token: String,
    error: Option<String>,
    cause: Option<String>,
}

pub async fn fail(context: Context, caller: Caller, asked: Failed) -> Reply {
    let news = News::Failed(checked_failure(asked.error, asked.cause)?);
    tell(context, caller, asked.task_token, Message::News(news)).await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Heartbeat {
    task_token: String,
}

pub async fn beat(context: Context, caller: Caller, asked: Heartbeat) -> Reply {
    tell(context, caller, asked.task_token, Message::Heartbeat).await
}

async fn tell(context: Context, caller: Caller, token: String, message: Message) -> Reply {
    match context
        .executions
        .tell(&caller.principal, &token, message)
        .await?
    {
        Receipt::Stored(_) => Ok(Answer(json!({}))),
        Receipt::TooLate => Err(StatesError::new(
            "TaskTimedOut",
            "Task Timed Out: 'Provided task does not exist anymore'",
        )),
        Receipt::Invalid => Err(StatesError::new(
            "InvalidToken",
            "Invalid Token: 'Invalid token'",
        )),
    }
}
