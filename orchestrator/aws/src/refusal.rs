//! Converts a service's errors, for a workflow or for the daemon itself.

use std::error::Error;

use aws_sdk_sqs::config::http::HttpResponse;
use aws_sdk_sqs::error::{ProvideErrorMetadata, SdkError};
use fcfaas_model::ErrorKind;
use fcfaas_model::text::brief;
use fcfaas_workflow::Failure;

/// Parts of the codes of a client's errors that go away by themselves, or with new credentials.
const PASSING: [&str; 5] = ["Throttl", "Limit", "Expired", "Token", "Timeout"];

#[derive(Clone, Copy)]
pub enum Service {
    Sqs,
    Sns,
    DynamoDb,
    EventBridge,
}

impl Service {
    fn prefix(self) -> &'static str {
        match self {
            Self::Sqs => "SQS",
            Self::Sns => "SNS",
            Self::DynamoDb => "DynamoDB",
            Self::EventBridge => "EventBridge",
        }
    }

    /// The kind is `Rejected` if another attempt would be refused too, and otherwise `Outage`.
    pub fn error<E>(self, error: &SdkError<E, HttpResponse>) -> fcfaas_model::Error
    where
        E: ProvideErrorMetadata + Error + 'static,
    {
        let prefix = self.prefix();
        let SdkError::ServiceError(answered) = error else {
            let message = format!("cannot reach {prefix}: {}", with_sources(error));
            return fcfaas_model::Error::new(ErrorKind::Outage, brief(&message));
        };
        let (status, refusal) = (answered.raw().status().as_u16(), answered.err());
        let (code, text) = (refusal.code().unwrap_or("-"), refusal.message());
        let kind = match status {
            400..=404 | 413 if !PASSING.iter().any(|it| code.contains(it)) => ErrorKind::Rejected,
            _ => ErrorKind::Outage,
        };
        let text = text.unwrap_or_default();
        let message = format!("{prefix} answered {status} {code}: {text}");
        fcfaas_model::Error::new(kind, brief(&message))
    }

    /// Names the error as Step Functions does, after the exceptions of AWS's SDK for Java.
    pub fn failure<E>(self, error: &SdkError<E, HttpResponse>) -> Failure
    where
        E: ProvideErrorMetadata + Error + 'static,
    {
        let prefix = self.prefix();
        let SdkError::ServiceError(answered) = error else {
            let cause = with_sources(error);
            return Failure::new(Some(&format!("{prefix}.SdkClientException")), Some(&cause));
        };
        let (refusal, response) = (answered.err(), answered.raw());
        // The variant has the model's name for the error, which its code on the wire often lacks.
        let name = match format!("{refusal:?}").split('(').next() {
            None | Some("Unhandled") => format!("Amazon{prefix}"),
            Some(variant) => variant.trim_end_matches("Exception").to_owned(),
        };
        let cause = format!(
            "{} (Service: Amazon{prefix}; Status Code: {}; Error Code: {}; Request ID: {}; Proxy: null)",
            refusal.message().unwrap_or_default(),
            response.status().as_u16(),
            refusal.code().unwrap_or("null"),
            response.headers().get("x-amzn-requestid").unwrap_or("null"),
        );
        Failure::new(Some(&format!("{prefix}.{name}Exception")), Some(&cause))
    }
}

fn with_sources(error: &dyn Error) -> String {
    let chain = std::iter::successors(Some(error), |&it| it.source());
    Vec::from_iter(chain.map(ToString::to_string)).join(": ")
}
