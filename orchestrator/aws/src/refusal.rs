//! Names a service's errors as Step Functions does, after the exceptions of AWS's SDK for Java.

use std::error::Error;

use aws_sdk_sqs::config::http::HttpResponse;
use aws_sdk_sqs::error::{ProvideErrorMetadata, SdkError};
use fcfaas_workflow::Failure;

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

    pub fn failure<E>(self, error: &SdkError<E, HttpResponse>) -> Failure
    where
        E: ProvideErrorMetadata + Error + 'static,
    {
        let prefix = self.prefix();
        let SdkError::ServiceError(answered) = error else {
            let chain = std::iter::successors(Some(error as &dyn Error), |&it| it.source());
            let cause = Vec::from_iter(chain.map(ToString::to_string)).join(": ");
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
