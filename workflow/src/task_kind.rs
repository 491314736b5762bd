//! What a Task state's `Resource` can name.

use serde::{Deserialize, Serialize};

/// The kind of a task's resource.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TaskKind {
    Function,
    Activity,
    Integration(Integration, Pattern),
}

/// An operation that a task can call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "`name` documents each")]
pub enum Integration {
    Invoke,
    SdkInvoke,
    SendMessage,
    Publish,
    GetItem,
    PutItem,
    UpdateItem,
    DeleteItem,
    PutEvents,
    StartExecution,
}

/// What a task waits for after it has called an integration.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Pattern {
    /// Nothing: the response is the result.
    Response,
    /// A call with the task's token.
    Token,
    /// The end of the execution that it started, whose input and output it gets as strings.
    Sync,
    /// As `Sync`, with the input and output as JSON.
    SyncJson,
}

impl TaskKind {
    /// Whether the task ends by a callback, which only a Standard execution can wait for.
    pub fn has_callback(self) -> bool {
        !matches!(
            self,
            Self::Function | Self::Integration(_, Pattern::Response)
        )
    }
}

impl Pattern {
    pub(crate) const ALL: [Self; 4] = [Self::Response, Self::Token, Self::Sync, Self::SyncJson];

    pub(crate) fn suffix(self) -> &'static str {
        match self {
            Self::Response => "",
            Self::Token => ".waitForTaskToken",
            Self::Sync => ".sync",
            Self::SyncJson => ".sync:2",
        }
    }
}

impl Integration {
    pub(crate) const ALL: [Self; 10] = [
        Self::Invoke,
        Self::SdkInvoke,
        Self::SendMessage,
        Self::Publish,
        Self::GetItem,
        Self::PutItem,
        Self::UpdateItem,
        Self::DeleteItem,
        Self::PutEvents,
        Self::StartExecution,
    ];

    /// The part of its resource after `arn:aws:states:::`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Invoke => "lambda:invoke",
            Self::SdkInvoke => "aws-sdk:lambda:invoke",
            Self::SendMessage => "sqs:sendMessage",
            Self::Publish => "sns:publish",
            Self::GetItem => "dynamodb:getItem",
            Self::PutItem => "dynamodb:putItem",
            Self::UpdateItem => "dynamodb:updateItem",
            Self::DeleteItem => "dynamodb:deleteItem",
            Self::PutEvents => "events:putEvents",
            Self::StartExecution => "states:startExecution",
        }
    }

    pub(crate) fn is_lambda(self) -> bool {
        matches!(self, Self::Invoke | Self::SdkInvoke)
    }

    /// Whether it calls a service outside the daemon, signing with a role's keys.
    pub(crate) fn is_signed(self) -> bool {
        !self.is_lambda() && self != Self::StartExecution
    }

    pub(crate) fn has_pattern(self, pattern: Pattern) -> bool {
        match pattern {
            Pattern::Response => true,
            Pattern::Token => !self.name().starts_with("dynamodb:"),
            Pattern::Sync | Pattern::SyncJson => self == Self::StartExecution,
        }
    }

    pub(crate) fn required_parameters(self) -> &'static [&'static str] {
        match self {
            Self::Invoke | Self::SdkInvoke => &["FunctionName"],
            Self::SendMessage => &["QueueUrl", "MessageBody"],
            Self::Publish => &["Message"],
            Self::GetItem | Self::UpdateItem | Self::DeleteItem => &["TableName", "Key"],
            Self::PutItem => &["TableName", "Item"],
            Self::PutEvents => &["Entries"],
            Self::StartExecution => &["StateMachineArn"],
        }
    }

    pub(crate) fn parameters(self) -> impl Iterator<Item = &'static str> + Clone {
        const MESSAGES: &str = "MessageAttributes MessageDeduplicationId MessageGroupId";
        const WRITES: &str = "ConditionExpression ConditionalOperator Expected \
            ExpressionAttributeNames ExpressionAttributeValues ReturnConsumedCapacity \
            ReturnItemCollectionMetrics ReturnValues ReturnValuesOnConditionCheckFailure";
        let optional = match self {
            Self::Invoke | Self::SdkInvoke => {
                ["Payload Qualifier InvocationType ClientContext LogType", ""]
            }
            Self::SendMessage => ["DelaySeconds MessageSystemAttributes", MESSAGES],
            Self::Publish => [
                "TopicArn TargetArn PhoneNumber Subject MessageStructure",
                MESSAGES,
            ],
            Self::GetItem => [
                "AttributesToGet ConsistentRead ExpressionAttributeNames",
                "ProjectionExpression ReturnConsumedCapacity",
            ],
            Self::PutItem | Self::DeleteItem => ["", WRITES],
            Self::UpdateItem => ["AttributeUpdates UpdateExpression", WRITES],
            Self::PutEvents => ["", ""],
            Self::StartExecution => ["Input Name TraceHeader", ""],
        };
        let optional = optional.into_iter().flat_map(str::split_whitespace);
        self.required_parameters().iter().copied().chain(optional)
    }
}
