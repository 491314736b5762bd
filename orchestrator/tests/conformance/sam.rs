//! What AWS's SAM CLI makes of the refusal to serve CloudFormation.

use std::fs;

use serde_json::json;

use crate::closed_off::closed_off;
use crate::daemon::{Daemon, stderr};
use crate::packages;

pub fn sam_deploy_says_what_to_use_instead(shared: &mut Daemon) {
    if std::env::var_os("FCFAAS_THOROUGH").is_none() {
        return eprintln!("SKIPPED: the SAM CLI; FCFAAS_THOROUGH=1 runs it");
    }
    let library = packages::sam_cli();
    closed_off(shared.backend, |daemon| {
        // Each makes another first call: CreateChangeSet, PutObject and DescribeStacks.
        for (source, flag) in [
            ("CodeUri", "--resolve-s3"),
            ("CodeUri", "--s3-bucket=code"),
            ("InlineCode", "--no-confirm-changeset"),
        ] {
            let code = packages::example("hello");
            let settings = json!({source: code, "Handler": "app.handler", "Runtime": "python3.11"});
            let template = json!({
                "Transform": "AWS::Serverless-2016-10-31",
                "Resources": {"F": {"Type": "AWS::Serverless::Function", "Properties": settings}},
            });
            fs::write(
                daemon.dir.path().join("template.json"),
                template.to_string(),
            )
            .unwrap();
            let mut sam = daemon.aws_client("python3");
            sam.args(["-m", "samcli", "deploy", "--stack-name=s", flag]);
            sam.env("PYTHONPATH", &library)
                .env("HOME", daemon.dir.path());
            sam.env("AWS_ENDPOINT_URL", &daemon.endpoint);
            let output = sam.env("SAM_CLI_TELEMETRY", "0").output().unwrap();
            let said = stderr(&output);
            assert_eq!(output.status.code(), Some(1), "{flag}: {said}");
            assert!(
                said.contains("Deploy with OpenTofu") && !said.contains("Traceback"),
                "{flag}: {said}"
            );
        }
    });
}
