//! The program that a function runs as, with Lambda's environment.

use std::process::Command;

use fcfaas_protocol::{FunctionSpec, Runtime};

use crate::runtime_api;

/// The runtime's program and its arguments.
pub(super) fn entry_point(runtime: Runtime) -> (&'static str, &'static [&'static str]) {
    match runtime {
        Runtime::Python3 => ("/usr/bin/python3", &["/var/runtime/python3/bootstrap.py"]),
        Runtime::Nodejs => ("/usr/bin/node", &["/var/runtime/nodejs/bootstrap.js"]),
        Runtime::Provided => ("/var/task/bootstrap", &[]),
    }
}

/// V8 would size its heap by the machine's memory, and start a helper thread for each
/// of four processors, all of which a rewind has to tend.
fn node_options(memory_mib: u32) -> [String; 4] {
    [
        format!("--max-old-space-size={}", memory_mib - memory_mib / 10),
        format!("--max-semi-space-size={}", (memory_mib / 20).min(64)),
        "--v8-pool-size=1".to_owned(),
        "--expose-gc".to_owned(),
    ]
}

pub(super) fn for_function(spec: &FunctionSpec) -> Command {
    let overridable = [
        ("LANG", "C.UTF-8"),
        ("TZ", ":UTC"),
        ("HOME", "/tmp"),
        ("PATH", "/usr/local/bin:/usr/bin:/bin:/opt/bin"),
        ("LD_LIBRARY_PATH", "/var/task:/var/task/lib:/opt/lib"),
    ];
    let reserved = [
        ("_HANDLER", spec.handler.as_str()),
        ("AWS_REGION", &spec.region),
        ("AWS_DEFAULT_REGION", &spec.region),
        ("AWS_EXECUTION_ENV", &format!("AWS_Lambda_{}", spec.runtime)),
        ("AWS_LAMBDA_FUNCTION_NAME", &spec.name),
        ("AWS_LAMBDA_FUNCTION_VERSION", "$LATEST"),
        (
            "AWS_LAMBDA_FUNCTION_MEMORY_SIZE",
            &spec.memory_mib.to_string(),
        ),
        ("AWS_LAMBDA_INITIALIZATION_TYPE", "on-demand"),
        (
            "AWS_LAMBDA_LOG_GROUP_NAME",
            &format!("/aws/lambda/{}", spec.name),
        ),
        ("AWS_LAMBDA_LOG_STREAM_NAME", "[$LATEST]"),
        ("AWS_LAMBDA_RUNTIME_API", &runtime_api::ADDRESS.to_string()),
        ("LAMBDA_TASK_ROOT", "/var/task"),
        ("LAMBDA_RUNTIME_DIR", "/var/runtime"),
    ];
    let (program, arguments) = entry_point(spec.runtime.runtime());
    let mut command = Command::new(program);
    if spec.runtime.runtime() == Runtime::Nodejs {
        command.args(node_options(spec.memory_mib));
    }
    command.args(arguments).env_clear();
    command.envs(overridable).envs(&spec.env).envs(reserved);
    command
}
