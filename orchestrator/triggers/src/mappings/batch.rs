//! A batch's event, and which of its messages a response says were taken. No I/O.

use std::collections::HashSet;

use fcfaas_aws::Message;
use fcfaas_model::catalog::ResourceArn;
use fcfaas_model::checks::check_json;
use fcfaas_protocol::MAX_REQUEST_BYTES;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

const OPENING: &str = r#"{"Records":["#;
const CLOSING: &str = "]}";
const REPORT: &str = r#"{"batchItemFailures": [{"itemIdentifier": ID}]}"#;

/// A message as one of an event's `Records`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Record<'r> {
    #[serde(flatten)]
    pub message: &'r Message,
    event_source: &'static str,
    #[serde(rename = "eventSourceARN")]
    event_source_arn: &'r ResourceArn,
    aws_region: &'r str,
}

impl<'r> Record<'r> {
    pub fn of(message: &'r Message, queue: &'r ResourceArn) -> Self {
        Self {
            message,
            event_source: "aws:sqs",
            event_source_arn: queue,
            aws_region: &queue.region,
        }
    }
}

/// A message that is to go to the function.
#[derive(Debug)]
pub struct Item {
    pub id: String,
    pub receipt: String,
    /// Set if the queue is FIFO.
    group: Option<String>,
    /// The record, or for a mapping that unwraps, the body.
    json: String,
    is_unwrapped: bool,
}

impl Item {
    pub fn new(message: Message, queue: &ResourceArn, unwraps: bool) -> Self {
        let group = message.attributes.get("MessageGroupId");
        Self {
            group: group.filter(|_| queue.is_fifo()).cloned(),
            json: match unwraps {
                true => message.body,
                false => serde_json::to_string(&Record::of(&message, queue)).unwrap_or_default(),
            },
            id: message.message_id,
            receipt: message.receipt_handle,
            is_unwrapped: unwraps,
        }
    }

    /// Whether this is the message with which S3 tests a new notification, and which a function
    /// that S3 calls directly never sees.
    pub fn is_bucket_test(&self) -> bool {
        let body = || serde_json::from_str::<Value>(&self.json);
        self.is_unwrapped && body().is_ok_and(|it| it["Event"] == "s3:TestEvent")
    }

    /// Its memory here, and again in the event.
    pub fn bytes(&self) -> u64 {
        2 * self.json.len() as u64
    }

    /// Whether one of `earlier` is in this message's FIFO group.
    pub fn follows_any(&self, earlier: &[Self]) -> bool {
        self.group.is_some() && earlier.iter().any(|it| it.group == self.group)
    }
}

/// How many of the first `items` go in one event. It is at least one, if there is one.
pub fn fitting(items: &[Item], batch_size: usize) -> usize {
    let mut bytes = OPENING.len() + CLOSING.len();
    let fit = items.iter().take(batch_size).take_while(|item| {
        bytes += item.json.len() + 1;
        bytes <= MAX_REQUEST_BYTES && !item.is_unwrapped
    });
    fit.count().max(items.len().min(1))
}

pub fn event(items: &[Item]) -> Result<String, String> {
    if let [
        item @ Item {
            is_unwrapped: true, ..
        },
    ] = items
    {
        check_json("a message's body", item.json.as_bytes()).map_err(|why| why.0)?;
        return Ok(item.json.clone());
    }
    let records = Vec::from_iter(items.iter().map(|it| it.json.as_str()));
    Ok([OPENING, &records.join(","), CLOSING].concat())
}

/// Whether each item was taken, given the `response` of a function that did not fail. An error
/// means that none was.
///
/// Reported failures count even if `is_report` is not set, where Lambda would delete the messages.
pub fn taken(items: &[Item], response: &[u8], is_report: bool) -> Result<Vec<bool>, String> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Report<'r> {
        #[serde(borrow)]
        batch_item_failures: Option<&'r RawValue>,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Failure {
        item_identifier: String,
    }
    let malformed = || format!("the response is not of the form {REPORT}");
    let response = response.trim_ascii();
    let report = serde_json::from_slice::<Report>(response).ok();
    let listed = match report.filter(|_| response.starts_with(b"{")) {
        Some(report) => report.batch_item_failures,
        None if is_report && !matches!(response, b"" | b"null") => return Err(malformed()),
        None => None,
    };
    let failures: Vec<Failure> =
        serde_json::from_str(listed.map_or("[]", RawValue::get)).map_err(|_| malformed())?;
    let mut unmatched = HashSet::<&str>::from_iter(failures.iter().map(|it| &*it.item_identifier));
    let mut failed_groups = HashSet::new();
    let taken = Vec::from_iter(items.iter().map(|item| {
        // A group's later messages stay behind a failed one, or they would overtake it.
        let is_failed = unmatched.remove(&*item.id) || failed_groups.contains(&item.group);
        if is_failed && item.group.is_some() {
            failed_groups.insert(&item.group);
        }
        !is_failed
    }));
    match unmatched.is_empty() {
        true => Ok(taken),
        false => Err("batchItemFailures has an id that is not in the batch".to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn items(queue: &str, groups: &str, body: &str) -> Vec<Item> {
        let queue = ResourceArn::of_queue(&format!("arn:aws:sqs:r:1:{queue}")).unwrap();
        let item = |(id, group): (usize, char)| {
            let message = Message {
                message_id: id.to_string(),
                attributes: [("MessageGroupId".into(), group.into())].into(),
                body: body.into(),
                ..Message::default()
            };
            Item::new(message, &queue, false)
        };
        groups.chars().enumerate().map(item).collect()
    }

    fn failing(id: &str) -> String {
        format!(r#"{{"batchItemFailures": [{{"itemIdentifier": {id}}}]}}"#)
    }

    #[test]
    fn a_message_that_is_reported_or_in_doubt_is_never_taken() {
        let batch = items("q", "aaa", "");
        for is_report in [true, false] {
            let judge = |response: &str| taken(&batch, response.as_bytes(), is_report);
            assert_eq!(judge(&failing(r#""1""#)).unwrap(), [true, false, true]);
            for whole in [
                "",
                "null",
                "{}",
                r#"{"batchItemFailures": null}"#,
                r#"{"batchItemFailures": []}"#,
            ] {
                assert_eq!(judge(whole).unwrap(), [true; 3], "{whole}");
            }
            let wrong_key = r#"{"batchItemFailures": [{"id": "1"}]}"#.to_owned();
            for doubtful in [
                failing(r#""""#),
                failing("null"),
                failing("1"),
                failing(r#""9""#),
                wrong_key,
            ] {
                assert!(judge(&doubtful).is_err(), "{doubtful}");
            }
            for other in [r#""done""#, "[null]", "{"] {
                assert_eq!(judge(other).is_err(), is_report, "{other}");
            }
        }
    }

    #[test]
    fn a_failure_holds_back_the_rest_of_its_fifo_group_only() {
        let batch = items("q.fifo", "aabab", "");
        let taken = taken(&batch, failing(r#""1""#).as_bytes(), true);
        assert_eq!(taken.unwrap(), [true, false, true, false, true]);
    }

    #[test]
    fn an_event_stays_within_the_limit_on_requests_once_escaped() {
        let batch = items("q", "aaaaa", &"\"".repeat(1 << 20));
        assert_eq!([1, 10].map(|size| fitting(&batch, size)), [1, 2]);
        let event: Value = serde_json::from_str(&event(&batch[..2]).unwrap()).unwrap();
        assert_eq!(event["Records"][1]["eventSourceARN"], "arn:aws:sqs:r:1:q");
    }
}
