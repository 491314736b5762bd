//! What a tick sends to its target, and to its dead-letter queue. No I/O.

use fcfaas_aws::{Attribute, Letter};
use fcfaas_model::catalog::{ACCOUNT, Firing, ScheduleRecord};
use fcfaas_model::checks::check_json;
use fcfaas_model::error::Rejected;
use fcfaas_model::text::brief;
use fcfaas_model::{Error, require};
use serde_json::json;

const MAX_INPUT_BYTES: usize = 256 * 1024;

pub fn check(record: &ScheduleRecord) -> Result<(), Rejected> {
    require!(
        record
            .target
            .input
            .as_ref()
            .is_none_or(|it| it.len() <= MAX_INPUT_BYTES),
        "a schedule's input has at most {MAX_INPUT_BYTES} bytes"
    );
    let trial = Firing {
        id: "id".to_owned(),
        tick: record.timed,
        session: None,
        target: record.target.clone(),
    };
    check_json("the input", input(record, &trial, 1).as_bytes())
}

/// The target's input with Scheduler's four keywords filled in, or else Scheduler's own event.
pub fn input(record: &ScheduleRecord, firing: &Firing, attempt: u32) -> String {
    let time = format!("{:.0}", firing.tick);
    let Some(input) = &firing.target.input else {
        let event = json!({
            "version": "0",
            "id": firing.id,
            "detail-type": "Scheduled Event",
            "source": "aws.scheduler",
            "account": ACCOUNT,
            "time": time,
            "region": record.region,
            "resources": [record.arn()],
            "detail": "{}",
        });
        return event.to_string();
    };
    let keywords = [
        ("schedule-arn", record.arn()),
        ("scheduled-time", time),
        ("execution-id", firing.id.clone()),
        ("attempt-number", attempt.to_string()),
    ];
    keywords
        .iter()
        .fold(input.clone(), |input, (keyword, value)| {
            // Terraform's `jsonencode` escapes the angle brackets.
            let plain = input.replace(&format!("<aws.scheduler.{keyword}>"), value);
            plain.replace(&format!(r"\u003caws.scheduler.{keyword}\u003e"), value)
        })
}

/// The input, with Scheduler's attributes about why it was not delivered.
pub fn dead_letter(
    record: &ScheduleRecord,
    firing: &Firing,
    retries: u32,
    error: &Error,
) -> Letter {
    let attributes = [
        ("ERROR_CODE", error.kind.exception().to_owned()),
        ("ERROR_MESSAGE", brief(&error.to_string())),
        ("EXECUTION_ID", firing.id.clone()),
        ("IS_PAYLOAD_TRUNCATED", "false".to_owned()),
        ("RETRY_ATTEMPTS", retries.to_string()),
        ("SCHEDULED_TIME", format!("{:.0}", firing.tick)),
        ("SCHEDULE_ARN", record.arn()),
        ("TARGET_ARN", firing.target.arn.clone()),
    ];
    Letter {
        body: input(record, firing, retries + 1),
        attributes: attributes
            .map(|(name, it)| (name, Attribute::Text(it)))
            .into(),
    }
}
