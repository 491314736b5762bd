//! The ARNs of state machines and executions. The partition, region and account are ignored.

use std::sync::Arc;

use fcfaas_control::executions::ExecutionId;
use fcfaas_control::registry::WorkflowEntry;
use fcfaas_model::catalog::{Name, WorkflowRecord};
use fcfaas_model::principal::Principal;

use super::Reply;
use super::error::StatesError;
use crate::api::Context;

const MAX_NAME_CHARS: usize = 80;

/// The name of the workflow in an ARN, whether or not the workflow exists.
pub fn machine_name(context: &Context, principal: &Principal, arn: &str) -> Reply<Name> {
    let form = "stateMachine:NAME";
    match resource(arn).ok_or_else(|| malformed(arn, form))? {
        ("stateMachine", name, None) => resolve(context, principal, name),
        ("stateMachine", _, Some(_)) => Err(StatesError::invalid(
            "fcfaas has no versions or aliases of state machines; use the unqualified ARN",
        )),
        _ => Err(malformed(arn, form)),
    }
}

pub fn machine(context: &Context, principal: &Principal, arn: &str) -> Reply<Arc<WorkflowEntry>> {
    let name = machine_name(context, principal, arn)?;
    context
        .registry
        .workflow(&name)
        .map_err(|_| no_machine(arn))
}

/// Resolves an execution's ARN to its workflow and its id.
pub fn execution(
    context: &Context,
    principal: &Principal,
    arn: &str,
) -> Reply<(Arc<WorkflowEntry>, ExecutionId)> {
    let Some(("execution" | "express", machine, Some(id))) = resource(arn) else {
        return Err(malformed(arn, "execution:MACHINE:NAME"));
    };
    let name = resolve(context, principal, machine)?;
    let entry = context.registry.workflow(&name);
    let entry = entry.map_err(|_| no_execution(arn))?;
    Ok((entry, ExecutionId(id.to_owned())))
}

/// Adds `+TENANT` for another tenant's workflow, so that an operator can use the ARN again.
pub fn of_machine(principal: &Principal, record: &WorkflowRecord) -> String {
    match record.name.tenant == principal.tenant() {
        true => record.arn(),
        false => format!("{}+{}", record.arn(), record.name.tenant),
    }
}

pub fn of_execution(principal: &Principal, record: &WorkflowRecord, id: &ExecutionId) -> String {
    let machine = of_machine(principal, record).replacen(":stateMachine:", ":execution:", 1);
    format!("{machine}:{}", id.0)
}

pub fn check_execution_name(name: &str) -> Reply<()> {
    const RESERVED: &str = "<>{}[]?*\"#%\\^|~`$&,;:/\u{fffe}\u{ffff}\u{10ffff}";
    let is_refused = |c: char| c.is_whitespace() || c.is_control() || RESERVED.contains(c);
    if (1..=MAX_NAME_CHARS).contains(&name.chars().count()) && !name.contains(is_refused) {
        return Ok(());
    }
    let message = format!(
        "Invalid Name: '{name:.100}'; use at most {MAX_NAME_CHARS} characters, with no white \
         space and none of <>{{}}[]?*\"#%\\^|~`$&,;:/"
    );
    Err(StatesError::new("InvalidName", message))
}

/// `no_machine` and `no_execution` use AWS's wording, which scripts look for.
pub fn no_machine(arn: &str) -> StatesError {
    let message = format!("State Machine Does Not Exist: '{arn:.256}'");
    StatesError::new(StatesError::NO_MACHINE, message)
}

pub fn no_execution(arn: &str) -> StatesError {
    let message = format!("Execution Does Not Exist: '{arn:.256}'");
    StatesError::new("ExecutionDoesNotExist", message)
}

/// Splits an ARN into its resource type, the state machine's name, and any remainder.
fn resource(arn: &str) -> Option<(&str, &str, Option<&str>)> {
    match arn.splitn(8, ':').collect::<Vec<_>>()[..] {
        ["arn", _, "states", _, _, kind, name, ref rest @ ..] => {
            Some((kind, name, rest.first().copied()))
        }
        _ => None,
    }
}

fn resolve(context: &Context, principal: &Principal, name: &str) -> Reply<Name> {
    let name = context.registry.locate_workflow(principal, name);
    name.map_err(|why| StatesError::new("InvalidArn", why))
}

fn malformed(arn: &str, form: &str) -> StatesError {
    let message = format!("Invalid Arn: '{arn:.256}'; write arn:aws:states:REGION:ACCOUNT:{form}");
    StatesError::new("InvalidArn", message)
}
