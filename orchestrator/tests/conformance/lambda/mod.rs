//! Lambda's clients, packages and conventions.

pub mod clients;
pub mod events;
pub mod guest;
pub mod peers;
pub mod refusals;
pub mod sdk;
pub mod web;

use std::io::{Cursor, Write};
use std::process::Command;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use reqwest::Method;
use serde_json::{Value, json};
use zip::write::SimpleFileOptions;

use crate::daemon::{Daemon, Reply};
use crate::host::eventually;

pub const FUNCTIONS: &str = "2015-03-31/functions";

pub fn zip(files: &[(&str, &str)]) -> Vec<u8> {
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, text) in files {
        zip.start_file(*name, SimpleFileOptions::default()).unwrap();
        zip.write_all(text.as_bytes()).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

pub fn code(files: &[(&str, &str)]) -> Value {
    json!({"ZipFile": BASE64.encode(zip(files))})
}

impl Daemon {
    /// One of Lambda's calls, as a client would make it.
    pub fn call(&self, method: Method, route: &str, body: &Value) -> Reply {
        Reply::of(
            self.http
                .request(method, format!("{}/{route}", self.endpoint))
                .json(body),
        )
    }

    /// Creates a function from `app.py`, with `fields` besides, and does not wait for it.
    pub fn create(&self, name: &str, source: &str, fields: Value) -> Reply {
        let mut body = json!({
            "FunctionName": name, "Runtime": "python3.11", "Handler": "app.handler",
            "Role": "arn:aws:iam::123456789012:role/any", "Timeout": 180,
            "Code": code(&[("app.py", source)]),
        });
        body.as_object_mut()
            .unwrap()
            .extend(fields.as_object().unwrap().clone());
        self.call(Method::POST, FUNCTIONS, &body)
    }

    /// Its configuration, once no change is under way.
    pub fn settled(&self, name: &str) -> Value {
        let route = format!("{FUNCTIONS}/{name}/configuration");
        let get = || {
            self.call(Method::GET, &route, &Value::Null)
                .result()
                .clone()
        };
        eventually("it has settled", || {
            get()["LastUpdateStatus"] != "InProgress"
        });
        get()
    }

    /// A program that finds this daemon, and no real account, in its environment.
    pub fn aws_client(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command
            .current_dir(&self.dir)
            .env_remove("AWS_PROFILE")
            .envs([
                ("AWS_ACCESS_KEY_ID", "dummy"),
                ("AWS_SECRET_ACCESS_KEY", "dummy"),
                ("AWS_DEFAULT_OUTPUT", "json"),
                ("AWS_DEFAULT_REGION", "eu-west-1"),
                ("AWS_EC2_METADATA_DISABLED", "true"),
                ("FCFAAS_ENDPOINT", &self.endpoint),
                ("no_proxy", "*"),
            ]);
        command
    }

    /// Runs `aws lambda` with these words, and gives what it prints.
    #[track_caller]
    pub fn aws(&self, words: &str) -> Value {
        let mut aws = self.aws_client("aws");
        aws.args(["--endpoint-url", &self.endpoint, "lambda"]);
        let printed = crate::daemon::succeeds(aws.args(words.split_whitespace()));
        serde_json::from_str(&printed).unwrap_or_default()
    }
}
