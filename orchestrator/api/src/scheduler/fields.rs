//! Converts between a schedule's record and Scheduler's JSON.

use fcfaas_model::catalog::{
    DEFAULT_GROUP, Name, Reference, ResourceArn, ScheduleRecord, ScheduleTarget, StatesArn, Target,
    Timing,
};
use fcfaas_model::error::Rejected;
use fcfaas_model::principal::Principal;
use fcfaas_model::require;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::Daemon;
use crate::lambda::{epoch_seconds, without_nulls};

/// The request body of CreateSchedule and UpdateSchedule.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "PascalCase")]
pub struct Fields {
    group_name: Option<String>,
    schedule_expression: String,
    schedule_expression_timezone: Option<String>,
    start_date: Option<f64>,
    end_date: Option<f64>,
    description: Option<String>,
    state: Option<State>,
    kms_key_arn: Option<String>,
    target: TargetFields,
    flexible_time_window: Window,
    client_token: Option<String>,
    action_after_completion: Option<Action>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum State {
    Enabled,
    Disabled,
}

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
enum Action {
    None,
    Delete,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "PascalCase")]
struct Window {
    mode: Mode,
    maximum_window_in_minutes: Option<u32>,
}

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
enum Mode {
    Off,
    Flexible,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct TargetFields {
    arn: String,
    role_arn: String,
    input: Option<String>,
    dead_letter_config: Option<DeadLetters>,
    #[serde(default)]
    retry_policy: RetryPolicy,
    /// The parameters of other kinds of target.
    #[serde(flatten)]
    others: Map<String, Value>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "PascalCase")]
struct DeadLetters {
    arn: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "PascalCase")]
struct RetryPolicy {
    maximum_event_age_in_seconds: Option<u32>,
    maximum_retry_attempts: Option<u32>,
}

impl State {
    pub fn of(record: &ScheduleRecord) -> Self {
        if record.is_enabled {
            Self::Enabled
        } else {
            Self::Disabled
        }
    }
}

fn given(text: Option<String>) -> Option<String> {
    text.filter(|it| !it.is_empty())
}

fn time(seconds: f64) -> Result<Timestamp, Rejected> {
    let span = jiff::SignedDuration::try_from_secs_f64(seconds.floor()).ok();
    let time = span.and_then(|it| Timestamp::from_duration(it).ok());
    time.ok_or_else(|| Rejected::because("a date is out of range"))
}

impl Fields {
    /// The record of a schedule that has not yet fired. `name` has the tenant whose targets it may name.
    pub fn into_record(
        self,
        daemon: &Daemon,
        name: &Name,
        region: String,
    ) -> Result<ScheduleRecord, Rejected> {
        require!(
            given(self.kms_key_arn).is_none(),
            "fcfaas does not support KmsKeyArn"
        );
        let (window, now) = (self.flexible_time_window, Timestamp::now());
        require!(
            (window.mode == Mode::Flexible) == window.maximum_window_in_minutes.is_some(),
            "MaximumWindowInMinutes goes with the mode FLEXIBLE, and only with that"
        );
        Ok(ScheduleRecord {
            group: given(self.group_name).unwrap_or(DEFAULT_GROUP.to_owned()),
            name: name.short.clone(),
            description: given(self.description),
            timing: Timing {
                expression: self.schedule_expression,
                time_zone: given(self.schedule_expression_timezone).unwrap_or("UTC".to_owned()),
                start: self.start_date.map(time).transpose()?,
                end: self.end_date.map(time).transpose()?,
            },
            is_enabled: self.state != Some(State::Disabled),
            window_minutes: window.maximum_window_in_minutes,
            deletes_itself: self.action_after_completion == Some(Action::Delete),
            target: self
                .target
                .resolve(daemon, &Principal::Tenant(name.tenant.clone()))?,
            client_token: given(self.client_token),
            created: now,
            modified: now,
            timed: now,
            done_until: now,
            skipped: None,
            firing: None,
            region,
        })
    }
}

impl TargetFields {
    /// As on AWS, the function or workflow need not exist yet.
    fn resolve(self, daemon: &Daemon, owner: &Principal) -> Result<ScheduleTarget, Rejected> {
        let machine = StatesArn::parse(&self.arn).filter(|it| it.kind == "stateMachine");
        let resolved = match (machine, ResourceArn::service_of(&self.arn)) {
            (Some(arn), _) => Target {
                name: daemon.registry.locate_workflow(owner, arn.name)?,
                qualifier: arn.rest.map(str::to_owned),
            },
            (None, Some("lambda")) => daemon
                .registry
                .locate(owner, Reference::parse(&self.arn, None)?)?,
            _ => {
                return Err(Rejected(format!(
                    "fcfaas does not support the target {:.200}; give the ARN of a function or a state machine",
                    self.arn
                )));
            }
        };
        if let Some(field) = self.others.keys().next() {
            return Err(Rejected(format!(
                "{field:.64} does not apply to a function or a state machine"
            )));
        }
        let dead_letters = given(self.dead_letter_config.and_then(|it| it.arn));
        let dead_letters = dead_letters
            .as_deref()
            .map(ResourceArn::of_queue)
            .transpose()?;
        require!(
            dead_letters.iter().all(|it| !it.is_fifo()),
            "a FIFO queue cannot be a schedule's dead-letter queue"
        );
        Ok(ScheduleTarget {
            is_workflow: machine.is_some(),
            arn: self.arn,
            role: self.role_arn,
            input: given(self.input),
            max_age_seconds: self
                .retry_policy
                .maximum_event_age_in_seconds
                .unwrap_or(86_400),
            retries: self.retry_policy.maximum_retry_attempts.unwrap_or(185),
            resolved,
            dead_letters,
        })
    }
}

/// A schedule as ListSchedules shows it.
pub fn summary(record: &ScheduleRecord) -> Value {
    json!({
        "Arn": record.arn(),
        "Name": record.name,
        "GroupName": record.group,
        "State": State::of(record),
        "CreationDate": epoch_seconds(record.created),
        "LastModificationDate": epoch_seconds(record.modified),
        "Target": {"Arn": record.target.arn},
    })
}

/// A schedule as GetSchedule shows it.
pub fn show(record: &ScheduleRecord) -> Value {
    let (timing, target, mut shown) = (&record.timing, &record.target, summary(record));
    let window = match record.window_minutes {
        Some(minutes) => json!({"Mode": "FLEXIBLE", "MaximumWindowInMinutes": minutes}),
        None => json!({"Mode": "OFF"}),
    };
    let target = without_nulls(json!({
        "Arn": target.arn,
        "RoleArn": target.role,
        "Input": target.input,
        "DeadLetterConfig": target.dead_letters.as_ref().map(|it| json!({"Arn": it})),
        "RetryPolicy": {
            "MaximumEventAgeInSeconds": target.max_age_seconds,
            "MaximumRetryAttempts": target.retries,
        },
    }));
    for (field, value) in [
        ("Description", json!(record.description)),
        ("ScheduleExpression", json!(timing.expression)),
        ("ScheduleExpressionTimezone", json!(timing.time_zone)),
        ("StartDate", json!(timing.start.map(epoch_seconds))),
        ("EndDate", json!(timing.end.map(epoch_seconds))),
        (
            "ActionAfterCompletion",
            json!(if record.deletes_itself {
                "DELETE"
            } else {
                "NONE"
            }),
        ),
        ("FlexibleTimeWindow", window),
        ("Target", target),
    ] {
        shown[field] = value;
    }
    without_nulls(shown)
}
