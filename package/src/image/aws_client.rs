//! Images whose entry point does nothing but start AWS's Python or Node.js client.

use std::path::Path;

use fcfaas_protocol::{AwsClient, Container, Runtime};

use super::command;
use crate::tree::Tree;

/// Where AWS's base images have their interpreter and their client.
const BASE_IMAGES: [(Runtime, &str, &str); 2] = [
    (
        Runtime::Python3,
        "/var/lang/bin/python3",
        "/var/runtime/bootstrap.py",
    ),
    (
        Runtime::Nodejs,
        "/var/lang/bin/node",
        "/var/runtime/index.mjs",
    ),
];

/// Recognises an entry point that only starts AWS's client. Any other may do more, and gives
/// `None`.
pub fn find<C>(tree: &Tree<C>, container: &Container) -> Option<AwsClient> {
    let words: Vec<_> = container.arguments.iter().map(String::as_str).collect();
    let (&handler, start) = words.split_last()?;
    let is_named = |word: &str, name| {
        let file = Path::new(word).file_name();
        file.is_some_and(|it| it.to_string_lossy().starts_with(name))
    };
    let mut task_root = &container.working_dir;
    let (runtime, interpreter) = match *start {
        [python, "-m", "awslambdaric"] if is_named(python, "python") => (Runtime::Python3, python),
        [client] if is_named(client, "aws-lambda-ric") => (Runtime::Nodejs, "node"),
        [npx, "aws-lambda-ric"] if is_named(npx, "npx") => (Runtime::Nodejs, "node"),
        ["/lambda-entrypoint.sh"] => {
            task_root = container.env.get("LAMBDA_TASK_ROOT")?;
            let mut bases = BASE_IMAGES.into_iter();
            let (runtime, interpreter, _) = bases.find(|it| tree.file(it.2).is_some())?;
            (runtime, interpreter)
        }
        _ => return None,
    };
    let as_entry_point = Container {
        arguments: vec![interpreter.to_owned()],
        ..container.clone()
    };
    command::program(tree, &as_entry_point).ok()?;
    Some(AwsClient {
        runtime,
        interpreter: interpreter.to_owned(),
        handler: handler.to_owned(),
        task_root: task_root.clone(),
    })
}
