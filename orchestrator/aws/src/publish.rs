//! SNS's Publish, whose request and response are not JSON.

use std::collections::HashMap;

use aws_config::SdkConfig;
use aws_sdk_sns::primitives::Blob;
use aws_sdk_sns::types::MessageAttributeValue;
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use fcfaas_workflow::Failure;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::exchange::Exchange;
use crate::parameters::{Parameters, invalid};
use crate::refusal::Service;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "PascalCase")]
struct Attribute {
    data_type: String,
    string_value: Option<Value>,
    /// In base64.
    binary_value: Option<String>,
}

impl Attribute {
    fn for_the_sdk(self) -> Result<MessageAttributeValue, Failure> {
        let text = |value: Value| {
            value
                .as_str()
                .map_or_else(|| value.to_string(), String::from)
        };
        let bytes = self.binary_value.map(|it| BASE64.decode(it)).transpose();
        let bytes = bytes.map_err(|_| invalid("A BinaryValue must be in base64."))?;
        let built = MessageAttributeValue::builder()
            .data_type(self.data_type)
            .set_string_value(self.string_value.map(text))
            .set_binary_value(bytes.map(Blob::new))
            .build();
        built.map_err(|error| invalid(&error.to_string()))
    }
}

pub async fn publish(config: &SdkConfig, parameters: &Parameters) -> Result<Value, Failure> {
    let given: Option<HashMap<String, Attribute>> = parameters.get("MessageAttributes")?;
    let convert = |(name, it): (String, Attribute)| Ok((name, it.for_the_sdk()?));
    let attributes = given.map(|all| all.into_iter().map(convert).collect::<Result<_, Failure>>());
    let request = aws_sdk_sns::Client::new(config)
        .publish()
        .set_topic_arn(parameters.get("TopicArn")?)
        .set_target_arn(parameters.get("TargetArn")?)
        .set_phone_number(parameters.get("PhoneNumber")?)
        .set_subject(parameters.get("Subject")?)
        .set_message(parameters.get("Message")?)
        .set_message_structure(parameters.get("MessageStructure")?)
        .set_message_group_id(parameters.get("MessageGroupId")?)
        .set_message_deduplication_id(parameters.get("MessageDeduplicationId")?)
        .set_message_attributes(attributes.transpose()?);
    let exchange = Exchange::default();
    let sent = request
        .customize()
        .interceptor(exchange.clone())
        .send()
        .await;
    let sent = sent.map_err(|error| Service::Sns.failure(&error))?;
    let mut result = json!({"MessageId": sent.message_id});
    if let Some(number) = sent.sequence_number {
        result["SequenceNumber"] = number.into();
    }
    Ok(exchange.with_metadata(result))
}
