//! Sends the outcome of an event to the function's destination and its dead-letter queue.

use fcfaas_aws::{Attribute, Letter};
use fcfaas_engine::answer::Answer;
use fcfaas_engine::request::Request;
use fcfaas_model::catalog::{Destination, LATEST, Name, Target, Version, new_id};
use fcfaas_model::error::{Rejected, Retry, summarise_error};
use fcfaas_model::text::printable;
use fcfaas_model::{Error, Result, ensure};
use fcfaas_store::Error as StoreError;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::{Dispatcher, Outcome, QueuePlace};
use crate::events::{Condition, Ending, EventRecord, LastAnswer, MAX_EVENT_BYTES};
use crate::registry::FunctionEntry;

/// Lambda's limit on the error message of a dead letter.
const MAX_ERROR_BYTES: usize = 1024;

impl Dispatcher {
    /// Ends an event that the function is done with. A failed event is kept unless it is delivered.
    pub(super) async fn conclude(
        &self,
        entry: &FunctionEntry,
        record: &mut EventRecord,
        condition: Condition,
        answer: Option<Answer>,
        tenure: &CancellationToken,
    ) -> Outcome {
        let has_succeeded = condition == Condition::Success;
        if !has_succeeded {
            self.events.tally(&record.function, |it| it.failures += 1);
        }
        let (destination, dead_letters) = match places(entry, record, condition) {
            (None, None) if has_succeeded => return Outcome::Finished,
            (None, None) => return Outcome::Unsuccessful,
            places => places,
        };
        record.ending = Some(Ending {
            time: Timestamp::now(),
            answer: answer.map(|it| LastAnswer {
                version: it.origin.version,
                payload: String::from_utf8_lossy(&it.payload).into_owned(),
            }),
            condition,
            destination,
            dead_letters,
        });
        self.deliver(entry, record, None, tenure).await
    }

    /// Tries each place that has yet to get the outcome. The delivery takes the place of `queued`.
    pub(super) async fn deliver(
        &self,
        entry: &FunctionEntry,
        record: &mut EventRecord,
        queued: Option<QueuePlace>,
        tenure: &CancellationToken,
    ) -> Outcome {
        let function = record.function.clone();
        self.events.with(&function, |it| it.delivering += 1);
        drop(queued);
        let outcome = self.send_all(entry, record, tenure).await;
        self.events.with(&function, |it| it.delivering -= 1);
        outcome
    }

    async fn send_all(
        &self,
        entry: &FunctionEntry,
        record: &mut EventRecord,
        tenure: &CancellationToken,
    ) -> Outcome {
        let Some(mut ending) = record.ending.take() else {
            return Outcome::Finished;
        };
        follow_changes(entry, record, &mut ending);
        let has_no_place = ending.destination.is_none() && ending.dead_letters.is_none();
        if has_no_place && ending.condition != Condition::Success {
            record.due = None;
            return Outcome::Unsuccessful;
        }
        let (report, dead_letter) = (report(entry, record, &ending), dead_letter(record, &ending));
        let mut failures = Vec::new();
        for (place, letter) in [
            (&mut ending.destination, report),
            (&mut ending.dead_letters, dead_letter),
        ] {
            let Some(to) = place else { continue };
            match (self.send(entry, record, ending.condition, (to, letter), tenure)).await {
                Ok(()) => *place = None,
                Err(error) => failures.push(error.context(to.arn())),
            }
        }
        record.ending = Some(ending);
        let may_pass = |error: &Error| error.kind.retry() != Retry::Never;
        let Some(error) = failures.into_iter().max_by_key(may_pass) else {
            return Outcome::Finished;
        };
        if tenure.is_cancelled() {
            return Outcome::HeldBack;
        }
        (self.events).tally(&record.function, |it| it.failed_deliveries += 1);
        record.count_failed_delivery(&error.to_string(), may_pass(&error), Timestamp::now());
        Outcome::Unsuccessful
    }

    async fn send(
        &self,
        entry: &FunctionEntry,
        record: &EventRecord,
        condition: Condition,
        (to, letter): (&Destination, Letter),
        tenure: &CancellationToken,
    ) -> Result<()> {
        let too_large = format!("it has over {MAX_EVENT_BYTES} bytes");
        ensure!(letter.body.len() <= MAX_EVENT_BYTES, Rejected(too_large));
        let tenant = &record.function.tenant;
        if let Some(function) = to.function() {
            let target = Target {
                name: Name::new(function.name, tenant),
                qualifier: function.qualifier.map(str::to_owned),
            };
            let request = Request {
                caller_id: record.tenant_id.clone(),
                trace_id: record.trace_id.clone(),
                depth: record.depth.saturating_add(1),
                ..Request::new(new_id(), letter.body)
            };
            return self.events.accept_in_tenure(target, request).await;
        }
        let role = version_of(entry, record).settings.role.as_deref();
        let (aws, keys) = (&self.services.aws, self.services.keys_of(tenant, role)?);
        let send = async {
            match to {
                Destination::Topic(topic) => aws.publish(topic, &keys, letter).await,
                Destination::EventBus(bus) => {
                    let detail_type = match condition {
                        Condition::Success => "Lambda Function Invocation Result - Success",
                        _ => "Lambda Function Invocation Result - Failure",
                    };
                    let function = function_arn(entry, record);
                    (aws.put_event(bus, &keys, &function, (detail_type, letter.body))).await
                }
                queue => aws.send(queue.arn(), &keys, letter).await,
            }
        };
        let sent = tenure.run_until_cancelled(Box::pin(send)).await;
        sent.ok_or(StoreError::Ousted)?
    }
}

/// The destination and the dead-letter queue that are set now for an event that ends so.
fn places(
    entry: &FunctionEntry,
    record: &EventRecord,
    condition: Condition,
) -> (Option<Destination>, Option<Destination>) {
    let qualifier = record.qualifier.as_deref().unwrap_or(LATEST);
    let config = entry.record.event_configs.get(qualifier);
    if condition == Condition::Success {
        return (config.and_then(|it| it.on_success.clone()), None);
    }
    let dead_letters = version_of(entry, record).dead_letters();
    (
        config.and_then(|it| it.on_failure.clone()),
        dead_letters.and_then(|it| Destination::of_dead_letters(it).ok()),
    )
}

/// Redirects what is undelivered to the places that are set now, as their owner may have mended or removed them.
fn follow_changes(entry: &FunctionEntry, record: &EventRecord, ending: &mut Ending) {
    let (destination, dead_letters) = places(entry, record, ending.condition);
    for (place, present) in [
        (&mut ending.destination, destination),
        (&mut ending.dead_letters, dead_letters),
    ] {
        if place.is_some() {
            *place = present;
        }
    }
}

/// The version that the event is for, or `$LATEST` if that has been deleted.
fn version_of<'e>(entry: &'e FunctionEntry, record: &EventRecord) -> &'e Version {
    let function = &entry.record;
    let id = function.resolve(record.qualifier.as_deref());
    (id.and_then(|id| function.version(id))).unwrap_or(&function.latest)
}

fn function_arn(entry: &FunctionEntry, record: &EventRecord) -> String {
    (entry.record).arn(Some(record.qualifier.as_deref().unwrap_or(LATEST)))
}

/// Lambda's record of an invocation. The event and the response keep their own text.
fn report(entry: &FunctionEntry, record: &EventRecord, ending: &Ending) -> Letter {
    #[derive(Serialize)]
    #[serde(rename_all = "camelCase")]
    struct Report {
        version: &'static str,
        timestamp: String,
        request_context: Value,
        request_payload: Box<RawValue>,
        #[serde(skip_serializing_if = "Option::is_none")]
        response_context: Option<Value>,
        #[serde(skip_serializing_if = "Option::is_none")]
        response_payload: Option<Box<RawValue>>,
    }
    let has_succeeded = ending.condition == Condition::Success;
    let as_json = |text: &str| {
        let quoted = |_| to_raw_value(&Some(text).filter(|it| !it.is_empty()));
        (RawValue::from_string(text.to_owned()).or_else(quoted)).unwrap_or_default()
    };
    let context = |answer: &LastAnswer| {
        let mut context = json!({"statusCode": 200, "executedVersion": answer.version});
        if !has_succeeded {
            context["functionError"] = "Unhandled".into();
        }
        context
    };
    let report = Report {
        version: "1.0",
        timestamp: format!("{:.3}", ending.time),
        request_context: json!({
            "requestId": record.request_id,
            "functionArn": function_arn(entry, record),
            "condition": ending.condition,
            "approximateInvokeCount": record.attempts + u32::from(has_succeeded),
        }),
        request_payload: as_json(&record.event),
        response_context: ending.answer.as_ref().map(context),
        response_payload: ending.answer.as_ref().map(|it| as_json(&it.payload)),
    };
    Letter {
        body: serde_json::to_string(&report).unwrap_or_default(),
        attributes: Vec::new(),
    }
}

/// The event as it came, with Lambda's three attributes.
fn dead_letter(record: &EventRecord, ending: &Ending) -> Letter {
    let status = match ending.condition {
        _ if ending.answer.is_some() => 200,
        Condition::RetriesExhausted => 500,
        _ => 429,
    };
    let of_answer = (ending.answer.as_ref()).map(|it| summarise_error(it.payload.as_bytes()).1);
    let message = of_answer.as_deref().filter(|it| !it.trim().is_empty());
    // SQS refuses control characters and these two, and would so refuse the whole letter.
    let message = printable(message.or(record.own_error()).unwrap_or("unknown"))
        .replace(['\u{fffe}', '\u{ffff}'], "?");
    let message = &message[..message.floor_char_boundary(MAX_ERROR_BYTES)];
    Letter {
        body: record.event.clone(),
        attributes: vec![
            ("RequestID", Attribute::Text(record.request_id.clone())),
            ("ErrorCode", Attribute::Number(status)),
            ("ErrorMessage", Attribute::Text(message.to_owned())),
        ],
    }
}
