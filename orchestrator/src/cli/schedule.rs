//! `schedule`, through the same calls that an AWS client would make.

use anyhow::Result;
use fcfaas_api::wire::ScheduleInfo;
use fcfaas_model::catalog::{
    ACCOUNT, DEFAULT_GROUP, DEFAULT_REGION, Name, Reference, function_arn, schedule_key, states_arn,
};
use jiff::Timestamp;
use reqwest::Method;
use reqwest::blocking::RequestBuilder;
use serde_json::{Value, json};

use super::args::{ScheduleAction, ScheduleArgs, ScheduleChoice};
use super::client::{Absent, WORKFLOWS};
use super::{Client, output};

const OVERVIEW: &str = "/fcfaas/v1/schedules";

pub fn run(client: &Client, action: ScheduleAction) -> Result<()> {
    match action {
        ScheduleAction::Set(args) => set(client, &args),
        ScheduleAction::List { json: true } => {
            output::json(&client.get::<Vec<ScheduleInfo>>(OVERVIEW)?)
        }
        ScheduleAction::List { json: false } => list(client),
        ScheduleAction::Pause(it) => set_state(client, &it, "DISABLED", "paused"),
        ScheduleAction::Resume(it) => set_state(client, &it, "ENABLED", "resumed"),
        ScheduleAction::Delete(it) => {
            client.send(request(client, Method::DELETE, &it)?)?;
            output::result(format!("deleted {}", it.name))
        }
    }
}

fn request(client: &Client, method: Method, choice: &ScheduleChoice) -> Result<RequestBuilder> {
    let name = Name::from(choice.name.clone());
    schedule_key(&name.tenant, &choice.group, &name.short)?;
    let request = client.request(method, &format!("/schedules/{}", choice.name));
    Ok(request.query(&[("groupName", &choice.group)]))
}

/// The ARN of the function or workflow, which must exist.
fn target_arn(client: &Client, args: &ScheduleArgs) -> Result<String> {
    if let Some(function) = &args.function {
        Reference::parse(function, None)?;
        client.get::<Value>(&format!("/2015-03-31/functions/{function}/configuration"))?;
        let short = function.rsplit(":function:").next().unwrap_or(function);
        return Ok(function_arn(DEFAULT_REGION, short, None));
    }
    let workflow = args.workflow.as_deref().unwrap_or_default();
    let name = Name::from(workflow.split(':').next().unwrap_or_default().to_owned());
    let deployed: Vec<Value> = client.get(WORKFLOWS)?;
    anyhow::ensure!(
        deployed.iter().any(|it| it["name"] == name.short),
        fcfaas_model::error::NotFound::workflow(&name)
    );
    Ok(states_arn(DEFAULT_REGION, "stateMachine", workflow))
}

/// Unlike Scheduler's own event, its `detail` is an object, as typed handlers expect.
fn rules_event() -> String {
    let event = json!({
        "version": "0",
        "id": "<aws.scheduler.execution-id>",
        "detail-type": "Scheduled Event",
        "source": "aws.events",
        "account": ACCOUNT,
        "time": "<aws.scheduler.scheduled-time>",
        "region": DEFAULT_REGION,
        "resources": ["<aws.scheduler.schedule-arn>"],
        "detail": {},
    });
    event.to_string()
}

fn set(client: &Client, args: &ScheduleArgs) -> Result<()> {
    let (choice, has_input) = (
        &args.schedule,
        args.input.data.is_some() || args.input.file.is_some(),
    );
    let input = has_input
        .then(|| args.input.read("the input"))
        .transpose()?;
    let fields = json!({
        "GroupName": choice.group,
        "ScheduleExpression": args.expression,
        "ScheduleExpressionTimezone": args.time_zone,
        "FlexibleTimeWindow": {"Mode": "OFF"},
        "Target": {
            "Arn": target_arn(client, args)?,
            "RoleArn": format!("arn:aws:iam::{ACCOUNT}:role/none"),
            "Input": input.or_else(|| args.as_rule.then(rules_event)),
        },
    });
    match client.send(request(client, Method::PUT, choice)?.json(&fields)) {
        Err(error) if error.is::<Absent>() => {
            client.send(request(client, Method::POST, choice)?.json(&fields))
        }
        updated => updated,
    }?;
    let all: Vec<ScheduleInfo> = client.get(OVERVIEW)?;
    let is_it = |it: &&ScheduleInfo| {
        it.group == choice.group && [&it.name, &full_name(it)].contains(&&choice.name)
    };
    output::result(match all.iter().find(is_it).and_then(|it| it.next_tick) {
        Some(tick) if tick > Timestamp::now() => format!("{} next fires at {tick:.0}", choice.name),
        Some(tick) => format!("{} fires now, as {tick:.0} has come", choice.name),
        None => format!("{} has no tick still to come", choice.name),
    })
}

fn set_state(client: &Client, choice: &ScheduleChoice, state: &str, done: &str) -> Result<()> {
    let mut fields: serde_json::Map<String, Value> =
        client.json(request(client, Method::GET, choice)?)?;
    fields.retain(|field, _| {
        !["Arn", "Name", "CreationDate", "LastModificationDate"].contains(&field.as_str())
    });
    fields.insert("State".to_owned(), state.into());
    client.send(request(client, Method::PUT, choice)?.json(&fields))?;
    output::result(format!("{done} {}", choice.name))
}

fn full_name(schedule: &ScheduleInfo) -> String {
    Name::new(&schedule.name, &schedule.tenant).to_string()
}

fn list(client: &Client) -> Result<()> {
    let row = |it: ScheduleInfo| {
        let name = match it.group.as_str() {
            DEFAULT_GROUP => full_name(&it),
            group => format!("{} in {group}", full_name(&it)),
        };
        let next = match it.next_tick {
            Some(tick) => format!("{tick:.0}"),
            None if it.is_enabled => "-".to_owned(),
            None => "paused".to_owned(),
        };
        [
            name,
            format!("{} {}", it.expression, it.time_zone),
            it.target
                .splitn(6, ':')
                .last()
                .unwrap_or_default()
                .to_owned(),
            next,
            it.problem.unwrap_or("-".to_owned()),
        ]
    };
    let all: Vec<ScheduleInfo> = client.get(OVERVIEW)?;
    output::table(
        ["NAME", "WHEN", "TARGET", "NEXT", "PROBLEM"],
        all.into_iter().map(row),
    )
}
