//! Describing, listing, stopping and redriving stored executions.

use fcfaas_control::executions::{End, ExecutionId, ExecutionRecord, Selection, Status};
use fcfaas_model::catalog::{Qualifiers, WorkflowRecord, new_id};
use fcfaas_model::ensure;
use fcfaas_model::principal::Principal;
use fcfaas_workflow::{Failure, MAX_CAUSE_BYTES, MAX_ERROR_BYTES};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use super::error::StatesError;
use super::paging::Page;
use super::{Answer, Included, Reply, arn, machines, seconds};
use crate::Context;
use crate::extract::Caller;
use crate::lambda::without_nulls;

/// The response of DescribeExecution and StartSyncExecution.
pub struct Description<'a> {
    pub workflow: &'a WorkflowRecord,
    pub id: &'a ExecutionId,
    pub input: &'a str,
    pub trace_id: Option<&'a str>,
    pub accepted: Timestamp,
    pub end: Option<&'a End>,
}

impl Description<'_> {
    pub fn show(&self, principal: &Principal, included: &Included) -> Answer {
        let has_data = *included == Included::AllData;
        let (data, details) = (self.end.filter(|_| has_data), json!({"included": has_data}));
        let output = self.end.and_then(|end| end.output.as_ref());
        Answer(json!({
            "executionArn": arn::of_execution(principal, self.workflow, self.id),
            "stateMachineArn": arn::of_machine(principal, self.workflow),
            "name": self.id.name(),
            "status": self.end.map_or(Status::Running, |end| end.status),
            "startDate": seconds(self.accepted),
            "stopDate": self.end.map(|end| seconds(end.time)),
            "input": has_data.then_some(self.input),
            "inputDetails": details,
            "output": output.filter(|_| has_data),
            "outputDetails": output.map(|_| &details),
            "error": data.map(|end| &end.error),
            "cause": data.map(|end| &end.cause),
            "traceHeader": self.trace_id,
        }))
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Named {
    execution_arn: String,
    #[serde(default)]
    included_data: Included,
}

pub async fn describe(context: Context, caller: Caller, asked: Named) -> Reply {
    let record = read(&context, &caller, &asked.execution_arn).await?;
    let description = Description {
        workflow: &record.workflow,
        id: &record.id,
        input: &record.input,
        trace_id: record.trace_id.as_deref(),
        accepted: record.accepted,
        end: record.end.as_ref(),
    };
    let Answer(mut shown) = description.show(&caller.principal, &asked.included_data);
    add_lineage(
        &mut shown,
        &caller,
        &record.workflow,
        &record.qualifiers,
        record.redriven(),
    );
    let obstacle = record.check_redrive().err();
    shown["redriveStatus"] = obstacle.map_or("REDRIVABLE", |_| "NOT_REDRIVABLE").into();
    shown["redriveStatusReason"] = obstacle.into();
    Ok(Answer(shown))
}

/// Adds the version and alias that an execution runs, and its redrives.
fn add_lineage(
    shown: &mut Value,
    caller: &Caller,
    workflow: &WorkflowRecord,
    Qualifiers { version, alias }: &Qualifiers,
    redriven: Option<(u32, Timestamp)>,
) {
    let principal = &caller.principal;
    shown["stateMachineVersionArn"] = version
        .map(|it| arn::qualified(principal, workflow, it))
        .into();
    shown["stateMachineAliasArn"] = alias
        .as_ref()
        .map(|it| arn::qualified(principal, workflow, it))
        .into();
    shown["redriveCount"] = redriven.map_or(0, |(count, _)| count).into();
    shown["redriveDate"] = redriven.map(|(_, time)| seconds(time)).into();
}

pub async fn describe_machine(context: Context, caller: Caller, asked: Named) -> Reply {
    let ExecutionRecord { workflow, .. } = read(&context, &caller, &asked.execution_arn).await?;
    let mut shown = machines::show(&caller.principal, &workflow, &asked.included_data);
    shown["updateDate"] = json!(seconds(workflow.updated));
    Ok(Answer(shown))
}

async fn read(context: &Context, caller: &Caller, arn: &str) -> Reply<ExecutionRecord> {
    let (entry, id) = arn::execution(context, &caller.principal, arn)?;
    let record = context.executions.get(&entry.record, &id).await?;
    record.ok_or_else(|| arn::no_execution(arn))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Stop {
    execution_arn: String,
    error: Option<String>,
    cause: Option<String>,
}

pub async fn stop(context: Context, caller: Caller, asked: Stop) -> Reply {
    let (arn, reason) = (
        asked.execution_arn,
        checked_failure(asked.error, asked.cause)?,
    );
    let (entry, id) = arn::execution(&context, &caller.principal, &arn)?;
    let end = context.executions.stop(&entry.record, &id, reason);
    let end = end.await?.ok_or_else(|| arn::no_execution(&arn))?;
    Ok(Answer(json!({"stopDate": seconds(end.time)})))
}

pub fn checked_failure(error: Option<String>, cause: Option<String>) -> Reply<Failure> {
    let fits = |text: &Option<String>, most| text.iter().all(|it| it.chars().count() <= most);
    ensure!(
        fits(&error, MAX_ERROR_BYTES) && fits(&cause, MAX_CAUSE_BYTES),
        StatesError::invalid(format!(
            "error can have at most {MAX_ERROR_BYTES} characters, and cause {MAX_CAUSE_BYTES}"
        ))
    );
    Ok(Failure { error, cause })
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Redrive {
    execution_arn: String,
    client_token: Option<String>,
}

pub async fn redrive(context: Context, caller: Caller, asked: Redrive) -> Reply {
    let (arn, token) = (
        asked.execution_arn,
        asked.client_token.unwrap_or_else(new_id),
    );
    let (entry, id) = arn::execution(&context, &caller.principal, &arn)?;
    ensure!(
        token.len() <= 64,
        StatesError::invalid("clientToken can have at most 64 characters")
    );
    let redriven = context
        .executions
        .redrive(&entry.record, &id, token)
        .await?;
    let time = redriven.ok_or_else(|| arn::no_execution(&arn))?;
    let time = time.map_err(|why| StatesError::new("ExecutionNotRedrivable", why))?;
    Ok(Answer(json!({"redriveDate": seconds(time)})))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Listing {
    state_machine_arn: Option<String>,
    status_filter: Option<StatusFilter>,
    redrive_filter: Option<RedriveFilter>,
    map_run_arn: Option<String>,
    max_results: Option<usize>,
    next_token: Option<String>,
}

#[derive(PartialEq, Deserialize)]
#[serde(expecting = "statusFilter must be the status of an execution, such as RUNNING")]
enum StatusFilter {
    #[serde(rename = "PENDING_REDRIVE")]
    PendingRedrive,
    #[serde(untagged)]
    Only(Status),
}

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
enum RedriveFilter {
    Redriven,
    NotRedriven,
}

pub async fn list(context: Context, caller: Caller, asked: Listing) -> Reply {
    let (Some(machine), None) = (asked.state_machine_arn, asked.map_run_arn) else {
        return Err(StatesError::invalid(
            "give a stateMachineArn; a Map runs inline, and has no executions of its own",
        ));
    };
    let (entry, qualifier) = arn::machine(&context, &caller.principal, &machine)?;
    let workflow = &entry.record;
    ensure!(
        qualifier.is_none_or(|it| workflow.published.route(it, 0).is_some()),
        arn::no_machine(&machine)
    );
    let page = Page::new("executions", asked.max_results, asked.next_token)?;
    let select = |status| Selection {
        count: page.needs(),
        before: page.after.clone(),
        qualifier: qualifier.map(String::from),
        is_redriven: asked.redrive_filter.map(|it| it == RedriveFilter::Redriven),
        status,
    };
    let rest = match asked.status_filter {
        Some(StatusFilter::PendingRedrive) => Vec::new(),
        Some(StatusFilter::Only(it)) => context.executions.list(workflow, select(Some(it))).await?,
        None => context.executions.list(workflow, select(None)).await?,
    };
    Ok(page.fill(rest, |summary| {
        let mut shown = json!({
            "executionArn": arn::of_execution(&caller.principal, workflow, &summary.id),
            "stateMachineArn": arn::of_machine(&caller.principal, workflow),
            "name": summary.id.name(),
            "status": summary.status,
            "startDate": seconds(summary.accepted),
            "stopDate": summary.ended.map(seconds),
        });
        add_lineage(
            &mut shown,
            &caller,
            workflow,
            &summary.qualifiers,
            summary.redriven,
        );
        without_nulls(shown)
    }))
}
