//! Sends the outcome of an event to a queue, a topic or an event bus.

use aws_sdk_eventbridge::types::PutEventsRequestEntry;
use fcfaas_model::catalog::ResourceArn;
use fcfaas_model::text::brief;
use fcfaas_model::{Error, ErrorKind, Result};
use fcfaas_protocol::Credentials;

use crate::Aws;
use crate::refusal::Service;

/// A message's text and attributes.
#[derive(Debug, Clone, Default)]
pub struct Letter {
    /// The text.
    pub body: String,
    /// By name.
    pub attributes: Vec<(&'static str, Attribute)>,
}

/// The value of a message's attribute.
#[derive(Debug, Clone)]
pub enum Attribute {
    /// It must not be empty.
    Text(String),
    /// A whole number.
    Number(u32),
}

/// Builds the attributes in the type of one service's SDK.
macro_rules! attributes {
    ($sdk:ident, $letter:expr) => {{
        let convert = |(name, attribute): (&str, Attribute)| {
            let (data_type, value) = match attribute {
                Attribute::Text(text) => ("String", text),
                Attribute::Number(number) => ("Number", number.to_string()),
            };
            let built = $sdk::types::MessageAttributeValue::builder().data_type(data_type);
            let built = built.string_value(value).build().map_err(Error::host)?;
            Ok((name.to_owned(), built))
        };
        let all = $letter.attributes.into_iter().map(convert);
        Some(all.collect::<Result<std::collections::HashMap<_, _>>>()?).filter(|it| !it.is_empty())
    }};
}

impl Aws {
    /// Makes one attempt.
    pub async fn send(
        &self,
        queue: &ResourceArn,
        keys: &Credentials,
        letter: Letter,
    ) -> Result<()> {
        let (client, url) = self.client_and_url(queue, keys).await;
        let request = (client.send_message().queue_url(url))
            .set_message_attributes(attributes!(aws_sdk_sqs, letter))
            .message_body(letter.body);
        let sent = Box::pin(request.send()).await;
        sent.map(drop).map_err(|it| Service::Sqs.error(&it))
    }

    /// Makes one attempt.
    pub async fn publish(
        &self,
        topic: &ResourceArn,
        keys: &Credentials,
        letter: Letter,
    ) -> Result<()> {
        let client = aws_sdk_sns::Client::new(&self.config_for(&topic.region, keys).await);
        let request = (client.publish().topic_arn(topic.to_string()))
            .set_message_attributes(attributes!(aws_sdk_sns, letter))
            .message(letter.body);
        let sent = Box::pin(request.send()).await;
        sent.map(drop).map_err(|it| Service::Sns.error(&it))
    }

    /// Makes one attempt at an event whose source is Lambda's `function`.
    pub async fn put_event(
        &self,
        bus: &ResourceArn,
        keys: &Credentials,
        function: &str,
        (detail_type, detail): (&str, String),
    ) -> Result<()> {
        let client = aws_sdk_eventbridge::Client::new(&self.config_for(&bus.region, keys).await);
        let entry = PutEventsRequestEntry::builder()
            .event_bus_name(bus.to_string())
            .source("lambda")
            .resources(bus.to_string())
            .resources(function)
            .detail_type(detail_type)
            .detail(detail);
        let sent = Box::pin(client.put_events().entries(entry.build()).send()).await;
        let sent = sent.map_err(|it| Service::EventBridge.error(&it))?;
        match sent.entries().iter().find_map(|it| it.error_code()) {
            None => Ok(()),
            Some(code) => Err(Error::new(
                ErrorKind::Outage,
                brief(&format!("EventBridge did not take the event: {code}")),
            )),
        }
    }
}
