//! The ARNs of other services' resources, and the places where an event's outcome can be sent.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Reference, check_name_of};
use crate::error::Rejected;
use crate::require;

const MAX_ARN_BYTES: usize = 350;

/// `arn:PARTITION:SERVICE:REGION:ACCOUNT:NAME`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct ResourceArn {
    text: String,
    pub service: String,
    /// A plain word, since it may become a part of the host name that is called.
    pub region: String,
    pub account: String,
    pub name: String,
}

impl ResourceArn {
    /// Parses the ARN of an SQS queue.
    pub fn of_queue(text: &str) -> Result<Self, Rejected> {
        let arn = Self::try_from(text.to_owned())?;
        require!(
            arn.service == "sqs",
            "{text} is not the ARN of an SQS queue"
        );
        Ok(arn)
    }

    /// The service that an ARN names, however wrong the rest of it is.
    pub fn service_of(text: &str) -> Option<&str> {
        text.strip_prefix("arn:")?.split(':').nth(1)
    }

    pub fn is_fifo(&self) -> bool {
        self.name.ends_with(".fifo")
    }
}

impl TryFrom<String> for ResourceArn {
    type Error = Rejected;

    fn try_from(text: String) -> Result<Self, Rejected> {
        let is_plain = text.len() <= MAX_ARN_BYTES && text.bytes().all(|it| it.is_ascii_graphic());
        match Vec::from_iter(text.splitn(6, ':'))[..] {
            ["arn", _, service, region, account, name] if is_plain && !name.is_empty() => {
                check_name_of("region", region)?;
                Ok(Self {
                    service: service.to_owned(),
                    region: region.to_owned(),
                    account: account.to_owned(),
                    name: name.to_owned(),
                    text,
                })
            }
            _ => Err(Rejected(format!(
                "{:?} is not an ARN, such as arn:aws:sqs:us-east-1:123456789012:orders",
                crate::text::brief(&text)
            ))),
        }
    }
}

impl From<ResourceArn> for String {
    fn from(arn: ResourceArn) -> Self {
        arn.text
    }
}

impl fmt::Display for ResourceArn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "ResourceArn", try_from = "ResourceArn")]
pub enum Destination {
    Queue(ResourceArn),
    Topic(ResourceArn),
    EventBus(ResourceArn),
    /// A function of the same tenant.
    Function(ResourceArn),
}

impl Destination {
    pub fn parse(text: &str) -> Result<Self, Rejected> {
        require!(
            ResourceArn::service_of(text) != Some("s3"),
            "fcfaas does not support S3 as a destination; use SQS, SNS, EventBridge or a function"
        );
        ResourceArn::try_from(text.to_owned())?.try_into()
    }

    /// Parses a function's `DeadLetterConfig.TargetArn`.
    pub fn of_dead_letters(text: &str) -> Result<Self, Rejected> {
        require!(
            matches!(ResourceArn::service_of(text), Some("sqs" | "sns")),
            "DeadLetterConfig takes the ARN of an SQS queue or an SNS topic"
        );
        Self::parse(text)
    }

    pub fn arn(&self) -> &ResourceArn {
        let (Self::Queue(arn) | Self::Topic(arn) | Self::EventBus(arn) | Self::Function(arn)) =
            self;
        arn
    }

    /// The function that this names, if it names one.
    pub fn function(&self) -> Option<Reference<'_>> {
        match self {
            Self::Function(arn) => Reference::parse(&arn.text, None).ok(),
            _ => None,
        }
    }
}

impl TryFrom<ResourceArn> for Destination {
    type Error = Rejected;

    fn try_from(arn: ResourceArn) -> Result<Self, Rejected> {
        require!(
            !arn.is_fifo(),
            "as on Lambda, a FIFO queue or topic cannot be a destination"
        );
        match arn.service.as_str() {
            "sqs" => Ok(Self::Queue(arn)),
            "sns" => Ok(Self::Topic(arn)),
            "events" => Ok(Self::EventBus(arn)),
            "lambda" => {
                let is_own = Reference::parse(&arn.text, None)?.tenant.is_none();
                require!(is_own, "a destination cannot name a tenant");
                Ok(Self::Function(arn))
            }
            other => Err(Rejected(format!(
                "a destination is a resource of SQS, SNS, EventBridge or Lambda, not of {other}"
            ))),
        }
    }
}

impl From<Destination> for ResourceArn {
    fn from(destination: Destination) -> Self {
        destination.arn().clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_arn_cannot_choose_a_host_or_another_tenant() {
        for text in [
            "arn:aws:sqs:evil.example/x:1:q",
            "arn:aws:sqs:a@b:1:q",
            "arn:aws:sqs::1:q",
            "arn:aws:sqs:us-east-1:1:",
            "arn:aws:sqs:us-east-1:1:q.fifo",
            "arn:aws:lambda:us-east-1:1:function:f+ann",
            "arn:aws:s3:::bucket",
            "https://sqs.us-east-1.amazonaws.com/1/q",
        ] {
            assert!(Destination::parse(text).is_err(), "{text}");
        }
        let alias = Destination::parse("arn:aws:lambda:eu-west-1:1:function:f:live").unwrap();
        let function = alias.function().unwrap();
        assert_eq!((function.name, function.qualifier), ("f", Some("live")));
    }
}
