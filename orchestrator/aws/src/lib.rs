//! Calls SQS, SNS, DynamoDB and EventBridge through the AWS SDK, for workflows' tasks, for
//! mappings, and for the destinations of events.
//!
//! Endpoints come only from the daemon's own environment, as the SDK reads it. Nothing that a
//! tenant gives, such as a queue's URL, chooses the address that is called.

#![forbid(unsafe_code)]

mod exchange;
mod letter;
mod parameters;
mod publish;
mod queue;
mod refusal;

use std::time::Duration;

use aws_config::identity::IdentityCache;
use aws_config::retry::RetryConfig;
use aws_config::timeout::TimeoutConfig;
use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_sdk_sqs::config::SharedCredentialsProvider;
use aws_smithy_http_client::tls::Provider;
use aws_smithy_http_client::tls::rustls_provider::CryptoMode;
use exchange::Exchange;
use fcfaas_protocol::Credentials;
use fcfaas_workflow::{Failure, Integration};
pub use letter::{Attribute, Letter};
pub use parameters::Parameters;
pub use queue::{MAX_MESSAGES, Message, MessageAttribute, Queue};
use refusal::Service;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const CALL_TIMEOUT: Duration = Duration::from_secs(60);
/// The SDK wants a table's name to choose an endpoint by. The task's own is in the request's body.
const ANY_TABLE: &str = "any";

/// The daemon's client for other services. It is set up at its first call.
#[derive(Default)]
pub struct Aws {
    config: OnceCell<SdkConfig>,
}

/// The execution on whose behalf a service is called.
pub struct Caller<'c> {
    /// The region to call.
    pub region: &'c str,
    /// The keys to sign with.
    pub credentials: &'c Credentials,
    /// The ARNs of the state machine and the execution, which events list as their resources.
    pub arns: [String; 2],
}

impl Aws {
    /// Makes one attempt at a call, and gives the task's result or failure as Step Functions would.
    pub async fn call(
        &self,
        integration: Integration,
        mut parameters: Parameters,
        caller: &Caller<'_>,
    ) -> Result<Value, Failure> {
        let config = self.config_for(caller.region, caller.credentials).await;
        match integration {
            Integration::SendMessage => parameters.stringify("MessageBody"),
            Integration::Publish => parameters.stringify("Message"),
            Integration::PutEvents => parameters.complete_entries(&caller.arns)?,
            _ => {}
        }
        // These services' requests are the task's parameters, so the SDK is given them whole.
        let exchange = Exchange::sending(parameters.to_json());
        macro_rules! send {
            ($service:ident, $operation:expr) => {{
                let sent = $operation.customize().interceptor(exchange.clone()).send();
                (Box::pin(sent).await.map(drop)).map_err(|it| Service::$service.failure(&it))?
            }};
        }
        let dynamodb = || aws_sdk_dynamodb::Client::new(&config);
        match integration {
            Integration::SendMessage => {
                send!(Sqs, aws_sdk_sqs::Client::new(&config).send_message())
            }
            Integration::GetItem => send!(DynamoDb, dynamodb().get_item().table_name(ANY_TABLE)),
            Integration::PutItem => send!(DynamoDb, dynamodb().put_item().table_name(ANY_TABLE)),
            Integration::UpdateItem => {
                send!(DynamoDb, dynamodb().update_item().table_name(ANY_TABLE))
            }
            Integration::DeleteItem => {
                send!(DynamoDb, dynamodb().delete_item().table_name(ANY_TABLE))
            }
            Integration::PutEvents => {
                send!(
                    EventBridge,
                    aws_sdk_eventbridge::Client::new(&config).put_events()
                );
                return unless_an_entry_failed(exchange.body());
            }
            Integration::Publish => return Box::pin(publish::publish(&config, &parameters)).await,
            Integration::Invoke | Integration::SdkInvoke | Integration::StartExecution => {
                let cause = format!("{} is no other service's operation", integration.name());
                return Err(parameters::invalid(&cause));
            }
        }
        Ok(exchange.with_metadata(exchange.body()))
    }

    /// The configuration for a client that calls `region`, signs with `keys`, and never retries.
    pub async fn config_for(&self, region: &str, keys: &Credentials) -> SdkConfig {
        let (id, secret) = (&keys.access_key_id, &keys.secret_access_key);
        let keys = aws_sdk_sqs::config::Credentials::new(
            id,
            secret,
            keys.session_token.clone(),
            None,
            "role",
        );
        let shared = self.config.get_or_init(|| Box::pin(load_config())).await;
        let own = shared.to_builder().region(Region::new(region.to_owned()));
        own.credentials_provider(SharedCredentialsProvider::new(keys))
            .build()
    }
}

/// It has a region and no credentials, so that the SDK never looks for the host's own.
async fn load_config() -> SdkConfig {
    let https =
        aws_smithy_http_client::Builder::new().tls_provider(Provider::Rustls(CryptoMode::Ring));
    let timeouts = TimeoutConfig::builder().connect_timeout(CONNECT_TIMEOUT);
    aws_config::defaults(BehaviorVersion::latest())
        .http_client(https.build_https())
        .region("us-east-1")
        .no_credentials()
        .identity_cache(IdentityCache::no_cache())
        .timeout_config(timeouts.operation_timeout(CALL_TIMEOUT).build())
        // A retry could send a message twice, with one attempt in the history.
        .retry_config(RetryConfig::disabled())
        .load()
        .await
}

fn unless_an_entry_failed(response: Value) -> Result<Value, Failure> {
    let failed = response["FailedEntryCount"].as_u64().unwrap_or(0);
    let result = json!({"Entries": response["Entries"], "FailedEntryCount": failed});
    match failed {
        0 => Ok(result),
        _ => Err(Failure::new(
            Some("EventBridge.FailedEntry"),
            Some(&result.to_string()),
        )),
    }
}
