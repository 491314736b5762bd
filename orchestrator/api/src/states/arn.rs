//! The ARNs of state machines, executions and activities. The partition, region and account are ignored.

use std::fmt::Display;
use std::sync::Arc;

use fcfaas_control::executions::ExecutionId;
use fcfaas_control::registry::WorkflowEntry;
use fcfaas_model::catalog::{
    ActivityRecord, Name, StatesArn, WorkflowRecord, parse_workflow, states_arn,
};
use fcfaas_model::error::Rejected;
use fcfaas_model::principal::Principal;
use fcfaas_model::require;

use super::Reply;
use super::error::StatesError;
use crate::Context;

/// The workflow and any version or alias in an ARN, whether or not they exist.
fn qualified_name<'a>(
    context: &Context,
    principal: &Principal,
    arn: &'a str,
) -> Reply<(Name, Option<&'a str>)> {
    let parsed = StatesArn::parse(arn).filter(|it| it.kind == "stateMachine");
    let parsed = parsed.ok_or_else(|| malformed(arn, "stateMachine:NAME"))?;
    Ok((resolve(context, principal, parsed.name)?, parsed.rest))
}

/// The name of the workflow in an unqualified ARN, whether or not the workflow exists.
pub fn machine_name(context: &Context, principal: &Principal, arn: &str) -> Reply<Name> {
    match qualified_name(context, principal, arn)? {
        (name, None) => Ok(name),
        _ => Err(StatesError::invalid(
            "this call takes no version or alias; use the unqualified ARN",
        )),
    }
}

/// The workflow in an ARN, with the ARN's version or alias, which need not exist.
pub fn machine<'a>(
    context: &Context,
    principal: &Principal,
    arn: &'a str,
) -> Reply<(Arc<WorkflowEntry>, Option<&'a str>)> {
    let (name, qualifier) = qualified_name(context, principal, arn)?;
    let entry = context.registry.workflow(&name);
    Ok((entry.map_err(|_| no_machine(arn))?, qualifier))
}

pub fn version(context: &Context, principal: &Principal, arn: &str) -> Reply<(Name, u32)> {
    let (name, qualifier) = qualified_name(context, principal, arn)?;
    let number = qualifier.and_then(|it| it.parse().ok());
    Ok((
        name,
        number.ok_or_else(|| StatesError::invalid("a version's ARN ends in its number"))?,
    ))
}

pub fn alias(context: &Context, principal: &Principal, arn: &str) -> Reply<(Name, String)> {
    let (name, qualifier) = qualified_name(context, principal, arn)?;
    let alias = qualifier
        .filter(|it| it.parse::<u32>().is_err())
        .map(String::from);
    Ok((
        name,
        alias.ok_or_else(|| StatesError::invalid("an alias's ARN ends in its name"))?,
    ))
}

/// The activity that `principal` means by `NAME` or `NAME+TENANT`.
pub fn activity_named(principal: &Principal, text: &str) -> Result<Name, Rejected> {
    let reword = |why: Rejected| Rejected(why.0.replace("a workflow", "an activity"));
    let (name, tenant) = parse_workflow(text).map_err(reword)?;
    let own = principal.tenant();
    require!(
        tenant.is_none_or(|it| principal.sees(it)),
        "this caller acts only for the tenant {own}"
    );
    Ok(Name::new(name, tenant.unwrap_or(own)))
}

pub fn activity_name(principal: &Principal, arn: &str) -> Reply<Name> {
    let parsed = StatesArn::parse(arn).filter(|it| it.kind == "activity" && it.rest.is_none());
    let parsed = parsed.ok_or_else(|| malformed(arn, "activity:NAME"))?;
    activity_named(principal, parsed.name).map_err(|why| StatesError::new("InvalidArn", why))
}

pub async fn activity(
    context: &Context,
    principal: &Principal,
    arn: &str,
) -> Reply<(Name, ActivityRecord)> {
    let name = activity_name(principal, arn)?;
    let record = context.activities.get(&name).await?;
    Ok((name, record.ok_or_else(|| no_activity(arn))?))
}

/// Resolves an execution's ARN to its workflow and its id.
pub fn execution(
    context: &Context,
    principal: &Principal,
    arn: &str,
) -> Reply<(Arc<WorkflowEntry>, ExecutionId)> {
    let Some(StatesArn {
        kind: "execution" | "express",
        name,
        rest: Some(id),
    }) = StatesArn::parse(arn)
    else {
        return Err(malformed(arn, "execution:MACHINE:NAME"));
    };
    let name = resolve(context, principal, name)?;
    let entry = context.registry.workflow(&name);
    let entry = entry.map_err(|_| no_execution(arn))?;
    Ok((entry, ExecutionId(id.to_owned())))
}

/// Adds `+TENANT` for another tenant's workflow, so that an operator can use the ARN again.
pub fn of_machine(principal: &Principal, record: &WorkflowRecord) -> String {
    with_tenant(principal, record.arn(), &record.name)
}

pub fn of_activity(principal: &Principal, name: &Name, record: &ActivityRecord) -> String {
    with_tenant(
        principal,
        states_arn(&record.region, "activity", &name.short),
        name,
    )
}

fn with_tenant(principal: &Principal, arn: String, name: &Name) -> String {
    match name.tenant == principal.tenant() {
        true => arn,
        false => format!("{arn}+{}", name.tenant),
    }
}

/// The ARN of a version or an alias.
pub fn qualified(
    principal: &Principal,
    record: &WorkflowRecord,
    qualifier: impl Display,
) -> String {
    format!("{}:{qualifier}", of_machine(principal, record))
}

pub fn of_execution(principal: &Principal, record: &WorkflowRecord, id: &ExecutionId) -> String {
    let machine = of_machine(principal, record).replacen(":stateMachine:", ":execution:", 1);
    format!("{machine}:{}", id.0)
}

/// These errors use AWS's wording, which scripts look for.
pub fn no_machine(arn: &str) -> StatesError {
    let message = format!("State Machine Does Not Exist: '{arn:.256}'");
    StatesError::new(StatesError::NO_MACHINE, message)
}

pub fn no_execution(arn: &str) -> StatesError {
    let message = format!("Execution Does Not Exist: '{arn:.256}'");
    StatesError::new("ExecutionDoesNotExist", message)
}

pub fn no_activity(arn: &str) -> StatesError {
    StatesError::new(
        StatesError::NO_ACTIVITY,
        format!("Activity Does Not Exist: '{arn:.256}'"),
    )
}

fn resolve(context: &Context, principal: &Principal, name: &str) -> Reply<Name> {
    let name = context.registry.locate_workflow(principal, name);
    name.map_err(|why| StatesError::new("InvalidArn", why))
}

fn malformed(arn: &str, form: &str) -> StatesError {
    let message = format!("Invalid Arn: '{arn:.256}'; write arn:aws:states:REGION:ACCOUNT:{form}");
    StatesError::new("InvalidArn", message)
}
