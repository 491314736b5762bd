mod executions;
mod local;
mod run;
mod timeline;

use std::path::Path;

use anyhow::{Context, Result, anyhow};
use fcfaas_control::registry::WorkflowInfo;
use fcfaas_model::catalog::{Lanes, Name};
use fcfaas_model::text::name_of;
use fcfaas_rootfs::Progress;
use fcfaas_workflow::{MAX_DEFINITION_BYTES, MachineType, StateMachine};
use reqwest::Method;

use super::args::{TypeChoice, WorkflowAction, WorkflowDeployArgs};
use super::client::WORKFLOWS;
use super::deploy::show_failed_init;
use super::input::read_file;
use super::output::{self, Steps, size};
use super::{Client, Outcome, inspect};
use fcfaas_api::wire::{WorkflowDeployRequest, WorkflowDeployResponse};

/// The parser and the interpreter recurse as deep as a definition or a payload nests.
const STACK_BYTES: usize = 256 << 20;

pub fn run(endpoint: &str, action: WorkflowAction) -> Result<Outcome> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES);
        let acting = thread.spawn_scoped(scope, || act(endpoint, action))?;
        (acting.join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

fn act(endpoint: &str, action: WorkflowAction) -> Result<Outcome> {
    let client = || Client::new(endpoint);
    match action {
        WorkflowAction::Run(args) => return run::run(endpoint, &args),
        WorkflowAction::Deploy(args) => deploy(&client()?, args),
        WorkflowAction::Start(args) => executions::start(&client()?, &args),
        WorkflowAction::Executions(args) => executions::list(&client()?, &args),
        WorkflowAction::Show { execution, json } => executions::show(&client()?, &execution, json),
        WorkflowAction::Stop(args) => executions::stop(&client()?, &args),
        WorkflowAction::Redrive(args) => executions::redrive(&client()?, &args),
        WorkflowAction::List { json } => list(&client()?, json),
        WorkflowAction::Delete { name } => delete(&client()?, &name),
    }
    .map(|()| Outcome::Success)
}

/// Parses the definition here, so that its errors are reported even without a daemon.
fn read_definition(path: &Path) -> Result<(String, StateMachine)> {
    let text = read_file(path, MAX_DEFINITION_BYTES)
        .with_context(|| format!("cannot read the definition from {}", path.display()))?;
    let machine = StateMachine::parse(&text).with_context(|| path.display().to_string())?;
    Ok((text, machine))
}

fn deploy(client: &Client, args: WorkflowDeployArgs) -> Result<()> {
    let request = client.workflow(Method::PUT, &args.name, "")?;
    let request = request.json(&WorkflowDeployRequest {
        definition: read_definition(&args.file)?.0,
        of_type: args.of_type.map(|it| match it {
            TypeChoice::Express => MachineType::Express,
            TypeChoice::Standard => MachineType::Standard,
        }),
        memory_mb: args.memory,
        vcpus: args.vcpus,
        lanes: args.lanes.as_ref().map(name_of),
        tenant: args.tenant,
    });
    let steps = Steps::new();
    steps.step(&format!("deploying {}", args.name));
    let deployed: WorkflowDeployResponse = client.json(request).map_err(explain_failed_init)?;
    drop(steps);
    for warning in &deployed.warnings {
        output::remark(format_args!("warning: {warning}"));
    }
    if args.json {
        return output::json(&deployed);
    }
    let workflow = &deployed.workflow;
    let mut summary = format!(
        "deployed {}: {}, functions {}, memory {} MB, vCPUs {}",
        workflow.name,
        name_of(&workflow.of_type).to_lowercase(),
        workflow.functions.len() + workflow.outside.len(),
        workflow.memory_mb,
        workflow.vcpus
    );
    if workflow.lanes != Lanes::Processes {
        summary += &format!(", lanes {}", name_of(&workflow.lanes));
    }
    if workflow.snapshot_bytes > 0 {
        summary += &format!(", snapshot {}", size(workflow.snapshot_bytes));
    }
    output::result(summary)
}

fn list(client: &Client, json: bool) -> Result<()> {
    let headings = [
        "NAME",
        "TYPE",
        "MEMORY",
        "VCPUS",
        "SNAPSHOT",
        "STORED",
        "FUNCTIONS",
        "OUTSIDE",
        "MISSING",
    ];
    let joined = |names: &[String]| match names {
        [] => "-".to_owned(),
        _ => names.join(","),
    };
    inspect::show(client, WORKFLOWS, json, headings, |it: WorkflowInfo| {
        [
            Name::new(&it.name, &it.tenant).to_string(),
            name_of(&it.of_type).to_lowercase(),
            format!("{} MB", it.memory_mb),
            it.vcpus.to_string(),
            size(it.snapshot_bytes),
            size(it.stored_bytes),
            joined(&it.functions),
            joined(&it.outside),
            joined(&it.missing),
        ]
    })
}

fn delete(client: &Client, name: &str) -> Result<()> {
    client.send(client.workflow(Method::DELETE, name, "")?)?;
    output::result(format!("deleted {name}"))
}

/// A failed init is the command's error rather than a result, since the workflow has not run.
fn explain_failed_init(error: anyhow::Error) -> anyhow::Error {
    match super::client::failed_init(&error) {
        Some(failed) => anyhow!(show_failed_init(failed)),
        None => error,
    }
}
