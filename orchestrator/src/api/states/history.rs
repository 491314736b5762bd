//! GetExecutionHistory. The host adds a start event and an end event to the interpreter's events.

use fcfaas_control::executions::{End, ExecutionRecord, Status};
use serde::Deserialize;
use serde_json::{Value, json};

use super::paging::Page;
use super::{Reply, arn, seconds};
use crate::api::Context;
use crate::api::extract::Caller;
use crate::api::lambda::without_nulls;

/// The fields of event details that are omitted when `includeExecutionData` is false.
const DATA: [&str; 7] = [
    "assignedVariables",
    "assignedVariablesDetails",
    "input",
    "inputDetails",
    "output",
    "outputDetails",
    "parameters",
];

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Asked {
    execution_arn: String,
    #[serde(default)]
    reverse_order: bool,
    include_execution_data: Option<bool>,
    max_results: Option<usize>,
    next_token: Option<String>,
}

pub async fn get(context: Context, caller: Caller, asked: Asked) -> Reply {
    let (entry, id) = arn::execution(&context, &caller.principal, &asked.execution_arn)?;
    let page = Page::new("events", asked.max_results, asked.next_token)?;
    let after = page.after.as_deref().map(str::parse::<usize>).transpose();
    let after = after.map_err(|_| Page::invalid_token())?;
    let record = context.executions.get_with_history(&entry.record, &id);
    let record = (record.await?).ok_or_else(|| arn::no_execution(&asked.execution_arn))?;

    let count = 1 + record.history.len() + usize::from(record.end.is_some());
    let places: Box<dyn Iterator<Item = usize>> = match asked.reverse_order {
        false => Box::new(after.map_or(0, |it| it.saturating_add(1))..count),
        true => Box::new((0..after.unwrap_or(count).min(count)).rev()),
    };
    let rest = places.map(|place| (place.to_string(), place));
    Ok(page.fill(rest, |place| {
        let mut event = event_at(&record, place);
        if asked.include_execution_data == Some(false) {
            remove_data(&mut event);
        }
        event
    }))
}

fn event_at(record: &ExecutionRecord, place: usize) -> Value {
    let Some(previous) = place.checked_sub(1) else {
        return opening(record);
    };
    match (record.history.get(previous), &record.end) {
        (Some(event), _) => serde_json::from_str(event.get()).unwrap_or_default(),
        (None, Some(end)) => closing(end, event_at(record, previous)["id"].as_u64().unwrap_or(1)),
        (None, None) => Value::Null,
    }
}

fn opening(record: &ExecutionRecord) -> Value {
    json!({
        "id": 1,
        "previousEventId": 0,
        "timestamp": seconds(record.accepted),
        "type": "ExecutionStarted",
        "executionStartedEventDetails": {
            "input": record.input,
            "inputDetails": {"truncated": false},
            "roleArn": record.workflow.role_arn(),
        },
    })
}

fn closing(end: &End, previous_id: u64) -> Value {
    let how = match end.status {
        Status::Succeeded => "Succeeded",
        Status::TimedOut => "TimedOut",
        Status::Aborted => "Aborted",
        Status::Failed | Status::Running => "Failed",
    };
    json!({
        "id": previous_id.saturating_add(1),
        "previousEventId": previous_id,
        "timestamp": seconds(end.time),
        "type": format!("Execution{how}"),
        format!("execution{how}EventDetails"): without_nulls(json!({
            "output": end.output,
            "outputDetails": end.output.as_ref().map(|_| json!({"truncated": false})),
            "error": end.error,
            "cause": end.cause,
        })),
    })
}

fn remove_data(event: &mut Value) {
    let fields = event.as_object_mut().into_iter().flatten();
    for details in fields.filter_map(|(_, value)| value.as_object_mut()) {
        details.retain(|field, _| !DATA.contains(&field.as_str()));
    }
}
