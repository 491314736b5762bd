//! The settings from which a guest starts a function.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Runtime, RuntimeName, Sharing};

/// The size of `/tmp` unless a function asks for more, as on Lambda.
pub const STANDARD_TMP_MIB: u32 = 512;

/// One function, as the agent runs it.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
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
    /// The function's memory, apart from `/tmp`.
    pub memory_mib: u32,
    /// The size of `/tmp`.
    pub tmp_mib: u32,
    /// The time limit on each request, warm-ups included.
    pub timeout: Duration,
    /// The time limit on init.
    pub init_timeout: Duration,
    /// The user's environment variables.
    pub env: BTreeMap<String, String>,
    /// Requests to run before the checkpoint.
    pub warmup: Option<Warmup>,
    /// Whether to take a checkpoint, so that the function can be rewound.
    pub checkpoint: bool,
    /// Whether clones will start from the state that `Load` leaves.
    pub is_cloned: bool,
    /// Whether to rewind by the slower method of the Groundhog paper. Only benchmarks set it.
    pub is_groundhog_baseline: bool,
    /// Whether the owner declares all of init safe to share, as with Lambda's SnapStart.
    pub snap_start: bool,
    /// The result of an earlier `Load` of this function, so that the search is not repeated.
    pub sharing: Option<Sharing>,
    /// How the runtime logs.
    pub logging: LogSettings,
    /// Whether the sandbox gets the guest's network interface, besides loopback.
    pub has_network: bool,
}

/// Leaves out the variables' values and the warm-up's event, which may be secrets.
impl fmt::Debug for FunctionSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FunctionSpec")
            .field("arn", &self.arn)
            .field("version", &self.version)
            .field("runtime", &self.runtime)
            .field("container", &self.container)
            .field("handler", &self.handler)
            .field("memory_mib", &self.memory_mib)
            .field("tmp_mib", &self.tmp_mib)
            .field("timeout", &self.timeout)
            .field("init_timeout", &self.init_timeout)
            .field("env", &self.env.keys())
            .field("checkpoint", &self.checkpoint)
            .field("has_network", &self.has_network)
            .finish_non_exhaustive()
    }
}

impl FunctionSpec {
    /// The program that fetches the function's events. A container image brings its own, unless it
    /// only starts AWS's client, which a managed launcher then replaces.
    pub fn launcher(&self) -> Runtime {
        match &self.container {
            Some(image) => (image.aws_client.as_ref()).map_or(Runtime::Provided, |it| it.runtime),
            None => self.runtime.runtime(),
        }
    }
}

/// How a container image is run.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Container {
    /// The entry point, followed by the command. Never empty.
    pub arguments: Vec<String>,
    /// The image's variables, which the user's override.
    pub env: BTreeMap<String, String>,
    /// An absolute path.
    pub working_dir: String,
    /// Set if the entry point only starts AWS's client, which a managed launcher can replace.
    pub aws_client: Option<AwsClient>,
}

/// AWS's runtime interface client, as a container image runs it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct AwsClient {
    /// Python or Node.js.
    pub runtime: Runtime,
    /// The image's interpreter.
    pub interpreter: String,
    /// The handler that the client is given.
    pub handler: String,
    /// The folder in which the client looks for the handler.
    pub task_root: String,
}

/// The part of Lambda's `LoggingConfig` that a runtime acts on.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogSettings {
    /// Whether each record is a JSON object.
    pub is_json: bool,
    /// The lowest level that is logged, such as `INFO`.
    pub level: Option<String>,
}

/// Leaves out the arguments and the variables' values, which may be secrets.
impl fmt::Debug for Container {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Container")
            .field("program", &self.arguments.first())
            .field("env", &self.env.keys())
            .field("working_dir", &self.working_dir)
            .finish_non_exhaustive()
    }
}

/// An event that runs after init, so that lazy work lands before the checkpoint.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Warmup {
    /// The event, as JSON text.
    pub event: String,
    /// How many times to run the event. `None` repeats it until its duration stops falling.
    pub count: Option<u32>,
}

impl Warmup {
    /// Without a count, no further run begins once the runs have taken this long. A slow handler
    /// gains little from repeats, and would hold up its deploy.
    pub const ENOUGH: Duration = Duration::from_secs(10);

    /// The longest that all runs can take, if each is held to `timeout`.
    pub fn longest(&self, timeout: Duration) -> Duration {
        match self.count {
            Some(count) => timeout * count,
            None => Self::ENOUGH + timeout,
        }
    }
}
