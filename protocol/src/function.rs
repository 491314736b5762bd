//! What a guest must know to start a function.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::RuntimeName;

/// One function, as the agent runs it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct FunctionSpec {
    /// Becomes `AWS_LAMBDA_FUNCTION_NAME`.
    pub name: String,
    /// Becomes `AWS_LAMBDA_FUNCTION_VERSION`.
    pub version: String,
    /// Passed to the handler with each event, followed by any qualifier.
    pub arn: String,
    /// Becomes `AWS_REGION`.
    pub region: String,
    /// Selects the launcher.
    pub runtime: RuntimeName,
    /// Set for a container image, which takes the place of the root image and the launcher.
    pub container: Option<Container>,
    /// Becomes `_HANDLER`.
    pub handler: String,
    /// The sandbox's memory limit.
    pub memory_mib: u32,
    /// The size of `/tmp`.
    pub tmp_mib: u32,
    /// The limit on each request, warm-ups included.
    pub timeout: Duration,
    /// The limit on init.
    pub init_timeout: Duration,
    /// The user's environment variables.
    pub env: BTreeMap<String, String>,
    /// Requests to run before the checkpoint.
    pub warmup: Option<Warmup>,
    /// Whether to take a checkpoint, so that the function can be rewound.
    pub checkpoint: bool,
}

/// How a container image is run.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Container {
    /// The entry point, followed by the command. Never empty.
    pub arguments: Vec<String>,
    /// The image's variables, which the user's override.
    pub env: BTreeMap<String, String>,
    /// An absolute path.
    pub working_dir: String,
}

/// An event that runs after init, so that lazy work lands before the checkpoint.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Warmup {
    /// The event, as JSON text.
    pub event: String,
    /// How often to run it; `None` repeats it until its time settles.
    pub count: Option<u32>,
}
