//! The program that a function runs as.

use std::path::Path;
use std::process::Command;

use fcfaas_protocol::{FunctionSpec, Runtime, code_folder};

use super::environment;
use crate::error::Result;

/// Names a program that is run in a managed runtime's place, with its command line.
const WRAPPER_VARIABLE: &str = "AWS_LAMBDA_EXEC_WRAPPER";

/// A bare program name is looked up after the fork: in the sandbox, on the function's `PATH`.
pub(super) fn for_function(
    spec: &FunctionSpec,
    code: &Path,
    has_credentials: bool,
) -> Result<Command> {
    let mut words = command_line(spec, code).into_iter();
    let mut command = Command::new(words.next().unwrap_or_default());
    command.args(words).env_clear();
    command.envs(environment::for_function(spec, has_credentials)?);
    Ok(command)
}

pub(super) fn working_dir(spec: &FunctionSpec) -> &str {
    let container = spec.container.as_ref();
    container.map_or("/var/task", |container| &container.working_dir)
}

fn command_line(spec: &FunctionSpec, code: &Path) -> Vec<String> {
    if let Some(container) = &spec.container {
        return container.arguments.clone();
    }
    let (program, options, launcher) = match spec.launcher() {
        Runtime::Provided => return vec![bootstrap(code).to_owned()],
        Runtime::Python3 => ("/usr/bin/python3", Vec::new(), "python3/bootstrap.py"),
        Runtime::Nodejs => ("/usr/bin/node", node_options(spec), "nodejs/bootstrap.js"),
    };
    let wrapper = spec.env.get(WRAPPER_VARIABLE).filter(|it| !it.is_empty());
    let mut words = Vec::from_iter(wrapper.cloned());
    words.push(program.to_owned());
    words.extend(options);
    words.push(format!("/var/runtime/{launcher}"));
    words
}

/// The package's own, or else a layer's.
fn bootstrap(code: &Path) -> &'static str {
    // A link means something only inside the sandbox, so it is not followed here.
    let has_one = |folder| {
        let file = code.join(folder).join("bootstrap");
        file.symlink_metadata().is_ok()
    };
    if !has_one(code_folder::TASK) && has_one(code_folder::LAYERS) {
        "/opt/bootstrap"
    } else {
        "/var/task/bootstrap"
    }
}

/// V8 would size its heap by the machine's memory, and start a helper thread for each
/// of four processors, all of which a rewind has to tend.
fn node_options(spec: &FunctionSpec) -> Vec<String> {
    let memory_mib = spec.memory_mib;
    let mut options = vec![
        format!("--max-old-space-size={}", memory_mib - memory_mib / 10),
        format!("--max-semi-space-size={}", (memory_mib / 20).min(64)),
        "--v8-pool-size=1".to_owned(),
        "--expose-gc".to_owned(),
    ];
    // These would taint the first request that calls `fetch`. Later versions lack the option.
    if ["18", "20"].contains(&spec.runtime.version()) {
        options.push("--no-wasm-memory-protection-keys".to_owned());
    }
    options
}
