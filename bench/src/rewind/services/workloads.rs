//! The functions that call AWS. Their sources are in `bench/workloads/services`.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};

use anyhow::{Context, Result};

use super::super::workloads::source;
use crate::package::{self, Source};
use crate::script::Script;

const CALLS: [Source; 6] = [
    source!("services", "dynamodb.py"),
    source!("services", "dynamodb_in_handler.py"),
    source!("services", "s3.py"),
    source!("services", "dynamodb.js"),
    source!("services", "dynamodb_in_handler.js"),
    source!("services", "s3.js"),
];
const APPLICATIONS: [Source; 2] = [
    source!("services", "fastapi_orders.py"),
    source!("services", "express_orders.mjs"),
];

/// boto3's name, the end of the npm package's, its client, an operation, and its input.
#[rustfmt::skip]
const OTHER_CALLS: [[&str; 5]; 14] = [
    ["sns", "sns", "SNS", "Publish", r#""TopicArn": "arn:aws:sns:us-east-1:1:a", "Message": "a""#],
    ["cloudwatch", "cloudwatch", "CloudWatch", "DeleteAlarms", r#""AlarmNames": ["a"]"#],
    ["logs", "cloudwatch-logs", "CloudWatchLogs", "CreateLogGroup", r#""logGroupName": "a""#],
    ["events", "eventbridge", "EventBridge", "PutEvents", r#""Entries": [{"Source": "a"}]"#],
    ["kinesis", "kinesis", "Kinesis", "DescribeStream", r#""StreamName": "a""#],
    ["kms", "kms", "KMS", "DescribeKey", r#""KeyId": "a""#],
    ["lambda", "lambda", "Lambda", "GetFunction", r#""FunctionName": "a""#],
    ["secretsmanager", "secrets-manager", "SecretsManager", "GetSecretValue", r#""SecretId": "a""#],
    ["ses", "ses", "SES", "GetTemplate", r#""TemplateName": "a""#],
    ["sesv2", "sesv2", "SESv2", "GetEmailTemplate", r#""TemplateName": "a""#],
    ["stepfunctions", "sfn", "SFN", "StartExecution", r#""stateMachineArn": "a""#],
    ["sqs", "sqs", "SQS", "GetQueueUrl", r#""QueueName": "a""#],
    ["ssm", "ssm", "SSM", "GetParameter", r#""Name": "a""#],
    ["sts", "sts", "STS", "GetCallerIdentity", ""],
];

/// The clients made in init. It is more than the number of calls that one function gets.
const UNUSED_CLIENTS: u32 = 350;

/// When an application makes its connection to the database.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Connects {
    InInit,
    Lazily,
}

pub(super) struct Workload {
    pub name: String,
    pub is_python: bool,
    code: Code,
    /// `None` unless it is an application.
    pub connects: Option<Connects>,
}

enum Code {
    Bare(String),
    Requiring(Source),
}

impl Workload {
    fn bare(name: String, text: String) -> Self {
        Self {
            is_python: name.ends_with(".py"),
            code: Code::Bare(text),
            connects: None,
            name,
        }
    }

    /// A workload's name begins with that of the service which it calls.
    pub fn calls(&self, service: &str) -> bool {
        self.name.split(['.', '_']).next() == Some(service)
    }

    /// A variant that makes many clients in init, and uses a fresh one for each call. Returns
    /// `None` if the function has no client at its top level.
    pub fn with_unused_clients(&self) -> Option<Self> {
        let Code::Bare(text) = &self.code else {
            return None;
        };
        let prefix = if self.is_python {
            "client = "
        } else {
            "const client = "
        };
        let line = text.lines().find(|line| line.starts_with(prefix))?;
        let client = line[prefix.len()..].trim_end_matches(';');
        let clients = match self.is_python {
            true => format!("clients = [{client} for _ in range({UNUSED_CLIENTS})]"),
            false => {
                format!("const clients = Array.from(Array({UNUSED_CLIENTS}), () => {client});")
            }
        };
        let text = text
            .replace(line, &clients)
            .replace("client.", "clients.pop().");
        Some(Self::bare(self.name.clone(), text))
    }

    /// Zips the function. `extra` files are added, unless it is an application.
    pub fn zip(&self, extra: &[(&str, &str)]) -> Result<Vec<u8>> {
        let (file, text) = match &self.code {
            Code::Requiring(source) => *source,
            Code::Bare(text) => {
                let file = if self.is_python { "app.py" } else { "index.js" };
                return package::zip(&[&[(file, text.as_str())], extra].concat(), None);
            }
        };
        let script = file
            .split_once('.')
            .and_then(|(_, it)| Script::parse(text, it));
        let script = script.context("an application lists what it requires")?;
        let mut version = DefaultHasher::new();
        text.hash(&mut version);
        let folder = package::downloaded(&format!("{file}-{:x}", version.finish()), |folder| {
            Ok(fs::write(folder.join("task.zip"), script.pack()?)?)
        })?;
        Ok(fs::read(folder.join("task.zip"))?)
    }
}

/// The services that are called, by boto3's names for them.
pub(in crate::rewind) fn names() -> impl Iterator<Item = &'static str> {
    ["dynamodb", "s3"]
        .into_iter()
        .chain(OTHER_CALLS.map(|[name, ..]| name))
}

/// The main workloads, which cover the SDKs' three kinds of protocol.
pub(super) fn calls() -> impl Iterator<Item = Workload> {
    let written = CALLS.map(|(name, text)| Workload::bare(name.to_owned(), text.to_owned()));
    written.into_iter().chain(call_to(OTHER_CALLS[0]))
}

pub(super) fn other_calls() -> impl Iterator<Item = Workload> {
    let all = OTHER_CALLS[1..].iter().copied().flat_map(call_to);
    // The Kinesis client speaks only HTTP/2, which the stub does not.
    all.filter(|it| it.name != "kinesis.js")
}

/// A Python and a Node.js workload that make one call, and return the response's request id.
fn call_to([service, package, client, operation, input]: [&str; 5]) -> [Workload; 2] {
    let words = operation.chars().flat_map(|it| {
        let gap = it.is_uppercase().then_some('_');
        gap.into_iter().chain(it.to_lowercase())
    });
    let method = String::from_iter(words.skip(1));
    let python = format!(
        "import boto3\nclient = boto3.client('{service}')\ndef handler(event, context):\n    \
         return client.{method}(**{{{input}}})['ResponseMetadata']['RequestId']\n"
    );
    let node = format!(
        "const {{ {client}Client, {operation}Command }} = require('@aws-sdk/client-{package}');\n\
         const client = new {client}Client();\nexports.handler = async () =>\n  \
         (await client.send(new {operation}Command({{{input}}}))).$metadata.requestId;\n"
    );
    [("py", python), ("js", node)].map(|(it, text)| Workload::bare(format!("{service}.{it}"), text))
}

pub(super) fn applications() -> impl Iterator<Item = Workload> {
    let ways = [(Connects::InInit, "in init"), (Connects::Lazily, "lazily")];
    APPLICATIONS.into_iter().flat_map(move |source| {
        ways.map(|(connects, how)| Workload {
            name: format!("{}, connecting {how}", source.0),
            is_python: source.0.ends_with(".py"),
            code: Code::Requiring(source),
            connects: Some(connects),
        })
    })
}
