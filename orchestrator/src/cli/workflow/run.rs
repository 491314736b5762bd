//! `workflow run`, through a daemon or without one.

use std::path::Path;

use anyhow::{Context, Result, anyhow};
use fcfaas_model::catalog::parse_workflow;
use fcfaas_workflow::history::Span;
use reqwest::Method;
use reqwest::blocking::RequestBuilder;

use super::{explain_failed_init, local, read_definition, timeline};
use crate::cli::args::WorkflowRunArgs;
use crate::cli::client::{Absent, WORKFLOWS};
use crate::cli::{Client, Outcome, output};
use fcfaas_api::wire::{SPILLED_HEADER, TransientRun, WORKFLOW_ERROR_HEADER};

pub struct Report {
    /// The execution's output, or else its error JSON.
    pub result: Result<Vec<u8>, Vec<u8>>,
    /// Empty unless a timeline was asked for.
    pub spans: Vec<Span>,
    pub spilled_tasks: u32,
}

pub fn run(endpoint: &str, args: &WorkflowRunArgs) -> Result<Outcome> {
    let report = match is_name(&args.target) {
        true => by_name(endpoint, args)?,
        false => from_file(endpoint, args)?,
    };
    if args.timeline {
        output::remark(timeline::draw(&report.spans, 0));
        if report.spilled_tasks > 0 {
            let count = report.spilled_tasks;
            output::remark(format_args!("tasks that spilled to other VMs: {count}"));
        }
    }
    match report.result {
        Ok(json) => output::result(json).map(|()| Outcome::Success),
        Err(error_json) => output::failure(&error_json),
    }
}

/// As for `invoke`, a plain word is a workflow's name even if a file has that name.
fn is_name(target: &str) -> bool {
    let is_file = target == "-"
        || target.to_ascii_lowercase().ends_with(".json")
        || target.contains('.') && Path::new(target).is_file();
    !is_file && parse_workflow(target).is_ok()
}

fn by_name(endpoint: &str, args: &WorkflowRunArgs) -> Result<Report> {
    let (name, input) = (&args.target, args.input.read("the input")?);
    let client = Client::new(endpoint)?;
    let request = client.workflow(Method::POST, name, "/run")?.body(input);
    ask(&client, request, args.timeline).map_err(|error| {
        match error.is::<Absent>() && Path::new(name).is_file() {
            true => anyhow!("{error:#} (to run the file instead, write ./{name})"),
            false => error,
        }
    })
}

fn from_file(endpoint: &str, args: &WorkflowRunArgs) -> Result<Report> {
    let path = Path::new(&args.target);
    let (definition, machine) = read_definition(path)?;
    let input = args.input.read("the input")?;
    if !machine.has_tasks() {
        return local::run(machine, path, input, args.timeline);
    }
    let client = Client::new(endpoint)?;
    let request = client.request(Method::POST, WORKFLOWS);
    let request = request.json(&TransientRun { definition, input });
    ask(&client, request, args.timeline)
}

fn ask(client: &Client, request: RequestBuilder, timeline: bool) -> Result<Report> {
    let response = client.send(request.query(&[("timeline", timeline)]));
    let response = response.map_err(explain_failed_init)?;
    let has_failed = response.headers().contains_key(WORKFLOW_ERROR_HEADER);
    let spilled = response.headers().get(SPILLED_HEADER);
    let spilled = spilled.and_then(|count| count.to_str().ok()?.parse().ok());
    let (mut body, mut spans) = (response.bytes().context("lost the daemon")?, Vec::new());
    if timeline {
        let line_end = body.iter().position(|&byte| byte == b'\n');
        let line = body.split_to(line_end.map_or(0, |end| end + 1));
        spans = serde_json::from_slice(&line).context("the daemon gave no timeline")?;
    }
    let json = body.into();
    Ok(Report {
        result: if has_failed { Err(json) } else { Ok(json) },
        spans,
        spilled_tasks: spilled.unwrap_or(0),
    })
}
