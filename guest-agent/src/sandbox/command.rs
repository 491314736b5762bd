//! The program that a function runs as.

use std::path::Path;

use fcfaas_protocol::{FunctionSpec, Runtime, code_folder};

use super::jvm;
use super::mounts::launchers_folder;

/// Names a program that is run in a managed runtime's place, with its command line.
const WRAPPER_VARIABLE: &str = "AWS_LAMBDA_EXEC_WRAPPER";

pub(super) fn working_dir(spec: &FunctionSpec) -> &str {
    let container = spec.container.as_ref();
    container.map_or("/var/task", |container| &container.working_dir)
}

pub(super) fn line(spec: &FunctionSpec, code: &Path) -> Vec<String> {
    let script = |name| format!("{}/{name}", launchers_folder(spec));
    let (program, arguments) = match (spec.launcher(), &spec.container) {
        (Runtime::Provided, Some(container)) => return container.arguments.clone(),
        (Runtime::Provided, None) => return vec![bootstrap(code).to_owned()],
        (Runtime::Python3, _) => ("/usr/bin/python3", vec![script("python3/bootstrap.py")]),
        (Runtime::Nodejs, _) => {
            let launcher = vec![script("nodejs/bootstrap.js")];
            ("/usr/bin/node", [node_options(spec), launcher].concat())
        }
        (Runtime::Java, _) => ("/var/lang/bin/java", jvm::arguments(spec)),
    };
    let client = (spec.container.as_ref()).and_then(|image| image.aws_client.as_ref());
    let program = client.map_or(program, |it| &it.interpreter);
    let wrapper = spec.env.get(WRAPPER_VARIABLE).filter(|it| !it.is_empty());
    let mut words = Vec::from_iter(wrapper.cloned());
    words.push(program.to_owned());
    words.extend(arguments);
    words
}

/// The path of the package's `bootstrap`, or else of a layer's.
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

/// Node.js's options. V8 would otherwise size its heap by the machine's memory, and start four
/// helper threads, each of which slows a rewind.
fn node_options(spec: &FunctionSpec) -> Vec<String> {
    let memory_mib = spec.memory_mib;
    let mut options = vec![
        format!("--max-old-space-size={}", memory_mib - memory_mib / 10),
        format!("--max-semi-space-size={}", (memory_mib / 20).min(64)),
        "--v8-pool-size=1".to_owned(),
        "--expose-gc".to_owned(),
    ];
    // Leave out the options that the function sets itself, as the command line would override them.
    let images = spec.container.iter().map(|image| &image.env);
    let own = (images
        .chain([&spec.env])
        .filter_map(|env| env.get("NODE_OPTIONS")))
    .next_back();
    let own = own.map(|it| it.replace('_', "-")).unwrap_or_default();
    options.retain(|option| !(option.split_once('=')).is_some_and(|(name, _)| own.contains(name)));
    // The reducer's timer would be overdue in every request, and start a useless collection.
    options.extend(spec.checkpoint.then(|| "--no-memory-reducer".to_owned()));
    // Protection keys would taint the first request to call `fetch`. Later versions lack the
    // option.
    if ["18", "20"].contains(&spec.runtime.version()) {
        options.push("--no-wasm-memory-protection-keys".to_owned());
    }
    options
}
