//! Thread lanes.

pub mod choosing;
pub mod generated;
pub mod running;

use std::fs;
use std::path::PathBuf;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde_json::{Value, json};

use crate::daemon::{Daemon, build_assets, newer_runtimes};
use crate::packages;

const THREADS: &str = "--lanes=trusting-threads";

/// A task that has an actor run `code`. It looks into neither the event nor the result.
fn act(function: &str, code: &str) -> Value {
    let context = BASE64.encode(json!({"custom": {"code": code}}).to_string());
    json!({
        "Type": "Task", "Resource": "arn:aws:states:::lambda:invoke", "OutputPath": "$.Payload",
        "Parameters": {"FunctionName": function, "ClientContext": context, "Payload.$": "$"},
    })
}

/// The default Python and, where that is quick, the others that can have lanes.
fn pythons(daemon: &Daemon) -> Vec<String> {
    build_assets();
    let newer = newer_runtimes().into_iter().map(|it| it.to_string());
    let has_lanes = |it: &String| it.starts_with("python") && it != "python3.12";
    let newer = newer.filter(has_lanes).filter(|_| !daemon.backend.is_vm());
    ["python3".to_owned()].into_iter().chain(newer).collect()
}

impl Daemon {
    /// Gives the folder of an actor's code.
    fn add_to_actor(&self, name: &str, file: &str, text: &str) -> PathBuf {
        let code = self.dir.path().join(format!("actor-{name}"));
        fs::create_dir_all(&code).unwrap();
        fs::write(code.join(file), text).unwrap();
        code
    }

    /// Deploys an actor whose module `own` has its name, and then runs `init`.
    fn deploy_actor(&self, name: &str, init: &str, flags: &[&str]) {
        let code = self.add_to_actor(name, "own.py", &format!("NAME = {name:?}\n{init}\n"));
        fs::copy(packages::function("actor/actor.py"), code.join("actor.py")).unwrap();
        let flags = [&["--handler=actor.handler"], flags].concat();
        let mut deploy = self.cli(&["deploy", name]);
        if !flags.iter().any(|it| it.starts_with("--timeout")) {
            deploy.arg("--timeout=180");
        }
        crate::daemon::succeeds(deploy.arg(code).args(flags));
    }

    fn delete_all(&self, workflows: &[&str], functions: &[&str]) {
        for name in workflows {
            self.ok(&["workflow", "delete", name]);
        }
        for name in functions {
            self.ok(&["delete", name]);
        }
    }
}
