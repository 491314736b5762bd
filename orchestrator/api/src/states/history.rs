//! GetExecutionHistory.

use fcfaas_control::executions::HistoryRange;
use fcfaas_workflow::history::MARK;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::paging::Page;
use super::{Reply, arn};
use crate::Context;
use crate::extract::Caller;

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
    let after = page.after.as_deref().map(str::parse).transpose();
    let range = HistoryRange {
        after: after.map_err(|_| Page::invalid_token())?,
        is_reversed: asked.reverse_order,
        count: page.size,
    };
    let found = context
        .executions
        .history(&entry.record, &id, range)
        .await?;
    let found = found.ok_or_else(|| arn::no_execution(&asked.execution_arn))?;
    let has_data = asked.include_execution_data != Some(false);
    let events = found.events.iter();
    let events = events.map(|(place, event)| (place.to_string(), show(event, has_data)));
    Ok(page.of(events.collect(), found.has_more))
}

fn show(event: &RawValue, has_data: bool) -> Value {
    let mut event: serde_json::Map<_, _> = serde_json::from_str(event.get()).unwrap_or_default();
    event.remove(MARK);
    for details in event.values_mut().filter_map(Value::as_object_mut) {
        details.retain(|field, _| has_data || !DATA.contains(&field.as_str()));
    }
    event.into()
}
