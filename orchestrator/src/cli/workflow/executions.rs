//! The commands for stored executions: `start`, `executions`, `show`, `stop` and `redrive`.

use anyhow::{Result, anyhow, ensure};
use fcfaas_control::executions::{End, Status, Timeline};
use fcfaas_model::catalog::{
    DEFAULT_REGION, StatesArn, check_execution_name, parse_workflow, states_arn,
};
use fcfaas_model::text::{name_of, printable};
use jiff::Timestamp;
use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json};

use super::timeline;
use crate::cli::args::{ExecutionArgs, ExecutionsArgs, StatusChoice, WorkflowStartArgs};
use crate::cli::{Client, output};

/// Step Functions' limit.
const MAX_PAGE: usize = 1000;

fn call(client: &Client, operation: &str, fields: &Value) -> Result<Value> {
    let request = client.request(Method::POST, "/").json(fields);
    let called =
        client.json(request.header("x-amz-target", format!("AWSStepFunctions.{operation}")));
    called.map_err(|error| match error.to_string().split_once(" Does Not Exist") {
        Some(("State Machine", _)) => anyhow!("there is no such workflow, version or alias; `fcfaas workflow list` shows what is deployed"),
        Some(("Execution", _)) => anyhow!("there is no such execution; `fcfaas workflow executions NAME` lists them"),
        _ => error,
    })
}

/// `workflow` is an ARN, or a name that may end in `:VERSION` or `:ALIAS`.
fn machine_arn(workflow: &str) -> Result<String> {
    if StatesArn::parse(workflow).is_some() {
        return Ok(workflow.to_owned());
    }
    parse_workflow(workflow.split(':').next().unwrap_or_default())?;
    Ok(states_arn(DEFAULT_REGION, "stateMachine", workflow))
}

impl ExecutionArgs {
    fn arn(&self) -> Result<String> {
        parse_workflow(&self.workflow)?;
        check_execution_name(id_in(&self.execution).split(':').next().unwrap_or_default())?;
        Ok(states_arn(
            DEFAULT_REGION,
            "execution",
            &format!("{}:{}", self.workflow, id_in(&self.execution)),
        ))
    }
}

/// The end of an execution's ARN, by which the other commands name it. Any other text stays whole.
fn id_in(arn: &str) -> &str {
    StatesArn::parse(arn).and_then(|it| it.rest).unwrap_or(arn)
}

pub fn start(client: &Client, args: &WorkflowStartArgs) -> Result<()> {
    let (arn, input) = (machine_arn(&args.workflow)?, args.input.read("the input")?);
    let fields = json!({"stateMachineArn": arn, "name": args.name, "input": input});
    let started = call(client, "StartExecution", &fields)?;
    match args.json {
        true => output::json(&started),
        false => output::result(id_in(started["executionArn"].as_str().unwrap_or_default())),
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Listed {
    execution_arn: String,
    status: Status,
    start_date: f64,
    stop_date: Option<f64>,
}

pub fn list(client: &Client, args: &ExecutionsArgs) -> Result<()> {
    let status = args.status.map(|status| match status {
        StatusChoice::Running => Status::Running,
        StatusChoice::Succeeded => Status::Succeeded,
        StatusChoice::Failed => Status::Failed,
        StatusChoice::TimedOut => Status::TimedOut,
        StatusChoice::Aborted => Status::Aborted,
    });
    let mut fields =
        json!({"stateMachineArn": machine_arn(&args.workflow)?, "statusFilter": status});
    let mut all = Vec::new();
    loop {
        fields["maxResults"] = (args.limit.get() - all.len()).min(MAX_PAGE).into();
        let mut page = call(client, "ListExecutions", &fields)?;
        all.extend(Vec::<Value>::deserialize(page["executions"].take())?);
        fields["nextToken"] = page["nextToken"].take();
        if fields["nextToken"].is_null() || all.len() >= args.limit.get() {
            break;
        }
    }
    if args.json {
        return output::json(&all);
    }
    let time = |seconds: f64| {
        let time =
            jiff::SignedDuration::try_from_secs_f64(seconds).and_then(Timestamp::from_duration);
        time.map_or_else(|_| "-".to_owned(), |it| format!("{it:.0}"))
    };
    let row = |it: Listed| {
        let ended = it.stop_date.map_or_else(|| "-".to_owned(), time);
        [
            printable(id_in(&it.execution_arn)).into(),
            name_of(&it.status),
            time(it.start_date),
            ended,
        ]
    };
    let rows = Vec::<Listed>::deserialize(Value::from(all))?
        .into_iter()
        .map(row);
    output::table(["NAME", "STATUS", "STARTED", "ENDED"], rows)
}

pub fn show(client: &Client, args: &ExecutionArgs, json: bool) -> Result<()> {
    let request = client.workflow(Method::GET, &args.workflow, "/timeline")?;
    let shown: Value = client.json(request.query(&[("execution", id_in(&args.execution))]))?;
    if json {
        return output::json(&shown);
    }
    let Timeline {
        accepted,
        age_us,
        end,
        spans,
        waits,
    } = Timeline::deserialize(shown)?;
    let mut lines = vec![match &end {
        Some(end) => format!(
            "{} at {:.0}, started at {accepted:.0}",
            name_of(&end.status),
            end.time
        ),
        None => format!("RUNNING since {accepted:.0}"),
    }];
    let now_us = if end.is_none() { age_us } else { 0 };
    lines.extend((!spans.is_empty()).then(|| timeline::draw(&spans, now_us)));
    for wait in waits {
        let until = wait
            .until
            .map(|it| format!(", until {it:.0}"))
            .unwrap_or_default();
        lines.push(printable(&format!("{} waits for {}{until}", wait.state, wait.what)).into());
    }
    if let Some(End {
        output,
        error,
        cause,
        ..
    }) = end
    {
        let texts = [("output", output), ("error", error), ("cause", cause)].into_iter();
        lines.extend(
            texts.filter_map(|(label, text)| Some(format!("{label}: {}", printable(&text?)))),
        );
    }
    output::result(lines.join("\n"))
}

pub fn stop(client: &Client, args: &ExecutionArgs) -> Result<()> {
    let named = json!({"executionArn": args.arn()?});
    call(client, "StopExecution", &named)?;
    let status = Status::deserialize(&call(client, "DescribeExecution", &named)?["status"])?;
    ensure!(
        status == Status::Aborted,
        "{} had ended already, as {}",
        args.execution,
        name_of(&status)
    );
    output::result(format!("stopped {}", args.execution))
}

pub fn redrive(client: &Client, args: &ExecutionArgs) -> Result<()> {
    call(
        client,
        "RedriveExecution",
        &json!({"executionArn": args.arn()?}),
    )?;
    output::result(format!("{} goes on from where it stopped", args.execution))
}
