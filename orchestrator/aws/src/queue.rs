//! Receives, hides and deletes the messages of an SQS queue.

use std::collections::BTreeMap;
use std::time::Duration;

use aws_sdk_sqs::Client;
use aws_sdk_sqs::types::{
    self, BatchResultErrorEntry, ChangeMessageVisibilityBatchRequestEntry,
    DeleteMessageBatchRequestEntry, MessageSystemAttributeName, QueueAttributeName,
};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use fcfaas_model::catalog::ResourceArn;
use fcfaas_model::text::brief;
use fcfaas_model::{Context, Error, ErrorKind, Result};
use fcfaas_protocol::Credentials;
use serde::Serialize;

use crate::Aws;
use crate::refusal::Service;

/// SQS's limit on the messages in one call.
pub const MAX_MESSAGES: usize = 10;

/// A queue that was found, with the keys that found it.
pub struct Queue {
    client: Client,
    url: String,
    /// How long a received message is hidden from other consumers.
    pub visibility: Duration,
}

/// A received message, which serialises as Lambda gives it to a function.
#[derive(Debug, Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
#[allow(missing_docs, reason = "the fields are SQS's")]
pub struct Message {
    pub message_id: String,
    pub receipt_handle: String,
    pub body: String,
    pub attributes: BTreeMap<String, String>,
    pub message_attributes: BTreeMap<String, MessageAttribute>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub md5_of_message_attributes: Option<String>,
    pub md5_of_body: String,
}

/// An attribute that the message's sender set.
#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct MessageAttribute {
    #[serde(skip_serializing_if = "Option::is_none")]
    string_value: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    binary_value: Option<String>,
    /// SQS has reserved the two lists, and never fills them.
    string_list_values: [String; 0],
    binary_list_values: [String; 0],
    data_type: String,
}

impl From<types::Message> for Message {
    fn from(message: types::Message) -> Self {
        let convert = |it: types::MessageAttributeValue| MessageAttribute {
            string_value: it.string_value,
            binary_value: it.binary_value.map(|bytes| BASE64.encode(bytes)),
            string_list_values: [],
            binary_list_values: [],
            data_type: it.data_type,
        };
        let of_system = message.attributes.into_iter().flatten();
        let of_sender = message.message_attributes.into_iter().flatten();
        Self {
            message_id: message.message_id.unwrap_or_default(),
            receipt_handle: message.receipt_handle.unwrap_or_default(),
            body: message.body.unwrap_or_default(),
            attributes: (of_system.map(|(name, it)| (name.as_str().to_owned(), it))).collect(),
            message_attributes: of_sender.map(|(name, it)| (name, convert(it))).collect(),
            md5_of_message_attributes: message.md5_of_message_attributes,
            md5_of_body: message.md5_of_body.unwrap_or_default(),
        }
    }
}

impl Aws {
    /// Finds a queue, and reads its visibility time-out.
    pub async fn queue(&self, arn: &ResourceArn, keys: &Credentials) -> Result<Queue> {
        let (client, url) = self.client_and_url(arn, keys).await;
        let name = QueueAttributeName::VisibilityTimeout;
        let request = client.get_queue_attributes().queue_url(&url);
        let found = Box::pin(request.attribute_names(name.clone()).send()).await;
        let found = found.map_err(|it| Service::Sqs.error(&it))?;
        let seconds: Option<u32> = (found.attributes()).and_then(|it| it.get(&name)?.parse().ok());
        let seconds = seconds.context("SQS did not give the queue's visibility time-out")?;
        Ok(Queue {
            visibility: Duration::from_secs(seconds.into()),
            client,
            url,
        })
    }

    /// The SDK sends the URL as a parameter, and never calls it. It is not asked of SQS, as the roles
    /// that Lambda needs may not call GetQueueUrl.
    pub(crate) async fn client_and_url(
        &self,
        arn: &ResourceArn,
        keys: &Credentials,
    ) -> (Client, String) {
        let (region, account, name) = (&arn.region, &arn.account, &arn.name);
        let url = format!("https://sqs.{region}.amazonaws.com/{account}/{name}");
        (Client::new(&self.config_for(region, keys).await), url)
    }
}

impl Queue {
    /// Waits up to `wait`, which SQS limits to 20 seconds, for at most `count` messages.
    pub async fn receive(&self, count: usize, wait: Duration) -> Result<Vec<Message>> {
        let request = (self.client.receive_message().queue_url(&self.url))
            .max_number_of_messages(count.min(MAX_MESSAGES).try_into()?)
            .wait_time_seconds(wait.as_secs().try_into()?)
            .message_system_attribute_names(MessageSystemAttributeName::All)
            .message_attribute_names("All");
        let received = Box::pin(request.send()).await;
        let messages = received.map_err(|it| Service::Sqs.error(&it))?.messages;
        Ok(messages.into_iter().flatten().map(Message::from).collect())
    }

    /// Deletes at most [`MAX_MESSAGES`] messages by their receipt handles.
    pub async fn delete(&self, receipts: &[String]) -> Result<()> {
        let mut request = self.client.delete_message_batch().queue_url(&self.url);
        for (place, receipt) in receipts.iter().enumerate() {
            let entry = DeleteMessageBatchRequestEntry::builder().id(place.to_string());
            request = request.entries(entry.receipt_handle(receipt).build().map_err(Error::host)?);
        }
        let done = Box::pin(request.send()).await;
        check_entries(done.map_err(|it| Service::Sqs.error(&it))?.failed())
    }

    /// Makes at most [`MAX_MESSAGES`] messages visible again `time` from now.
    pub async fn hide(&self, receipts: &[String], time: Duration) -> Result<()> {
        let mut request = (self.client.change_message_visibility_batch()).queue_url(&self.url);
        for (place, receipt) in receipts.iter().enumerate() {
            let entry = ChangeMessageVisibilityBatchRequestEntry::builder()
                .id(place.to_string())
                .receipt_handle(receipt)
                .visibility_timeout(time.as_secs().try_into()?);
            request = request.entries(entry.build().map_err(Error::host)?);
        }
        let done = Box::pin(request.send()).await;
        check_entries(done.map_err(|it| Service::Sqs.error(&it))?.failed())
    }
}

/// Fails with `Outage` if trying again could help any of the entries.
fn check_entries(failed: &[BatchResultErrorEntry]) -> Result<()> {
    let Some(entry) = failed.iter().min_by_key(|it| it.sender_fault) else {
        return Ok(());
    };
    let kind = match entry.sender_fault {
        true => ErrorKind::Rejected,
        false => ErrorKind::Outage,
    };
    let message = format!("SQS refused {} messages: {}", failed.len(), entry.code);
    Err(Error::new(kind, brief(&message)))
}
