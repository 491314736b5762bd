//! What a guest must know to start a function.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The program that fetches a function's events and calls its handler.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Runtime {
    /// The managed Python launcher.
    Python3,
    /// The managed Node.js launcher.
    Nodejs,
    /// The package's own `bootstrap`.
    Provided,
}

impl fmt::Display for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Python3 => "python3",
            Self::Nodejs => "nodejs",
            Self::Provided => "provided",
        })
    }
}

/// One function, as the agent runs it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct FunctionSpec {
    /// Becomes `AWS_LAMBDA_FUNCTION_NAME`.
    pub name: String,
    /// Passed to the handler with each event.
    pub arn: String,
    /// Becomes `AWS_REGION`.
    pub region: String,
    /// Selects the launcher.
    pub runtime: Runtime,
    /// Becomes `_HANDLER`.
    pub handler: String,
    /// The sandbox's memory limit.
    pub memory_mib: u32,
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

/// An event that runs after init, so that lazy work lands before the checkpoint.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Warmup {
    /// The event, as JSON text.
    pub event: String,
    /// How often to run it; `None` repeats it until its time settles.
    pub count: Option<u32>,
}
