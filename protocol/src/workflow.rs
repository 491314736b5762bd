//! The conversation with a guest that runs a workflow.
//!
//! | Host sends | Guest answers |
//! |---|---|
//! | `Begin`, then `Member` and `Credentials` for each function | Nothing |
//! | `Load` | As for a function's |
//! | `Execute` | `Sandbox`, `History`, `Step`, `Call`, `Abandon` and `Alive`; `Finished`; then `Ready` or `Tainted` |
//! | `Define`, `Answer`, `Stored`, `Deliver`, `Pause`, `Credentials` | Nothing |

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::network::Station;
use crate::{Credentials, FunctionSpec, Response};

/// The most functions in one guest.
pub const MAX_MEMBERS: usize = 64;
/// The most sandboxes that one guest has in its life, each with a user id of its own.
pub const MAX_SANDBOXES: u32 = 256;
/// The most calls that one guest has open with the host at a time.
pub const MAX_CALLS: usize = 64;

/// A message from the host to a workflow's guest.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Order {
    /// This guest will run a workflow. The host sends this before any secret.
    Begin,
    /// The next function. Its code is in the folder that is named for its index.
    Member(Box<Member>),
    /// The keys of the function with this index, valid until new keys or `Park` arrive.
    Credentials(u8, Credentials),
    /// Run every function's init. The payload is the definition.
    Load(Capacity),
    /// The payload is the next execution's definition, in place of the one that was loaded.
    Define,
    /// Run one execution. The payload is as its mode says.
    Execute(Box<Execution>),
    /// The outcome of the call with this number. The payload is as the outcome says.
    Answer(u64, CallOutcome),
    /// The journal has the latest step, so its tasks may start.
    Stored,
    /// The payload is news for a callback, in postcard's encoding.
    Deliver,
    /// Finish the running tasks, start no other, and park the execution.
    Pause,
    /// From a workflow's agent to that of its thread lanes, before `Load`: the process inherits the
    /// attached file. With a function's index, the file is the socket of that function's lane.
    Inherit(Option<u8>),
}

/// A message from a workflow's guest to the host, which trusts none of its contents.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Report {
    /// An event in a sandbox, for its function's log.
    Sandbox(Station, Activity),
    /// The payload is one or more history events, each in postcard's encoding.
    History,
    /// The payload is a Standard execution's next step, in postcard's encoding. The history events
    /// since the previous step belong to it.
    Step {
        /// Whether `Finished` follows at once.
        is_last: bool,
    },
    /// Run a task in an instance of its function. The payload is the event.
    Call(Call),
    /// The call with this number needs no answer.
    Abandon(u64),
    /// The payload is the output, if there is one.
    Finished(Ending),
    /// A heartbeat. An execution may run for hours, so only this shows that its guest still runs.
    Alive,
}

/// A function that runs in its workflow's guest.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    /// The function's settings. If they ask for a checkpoint, it is rewound between tasks.
    pub spec: FunctionSpec,
    /// The names by which tasks may call the function.
    pub names: Vec<String>,
    /// The version or alias in those names.
    pub qualifier: Option<String>,
    /// The index of the function's root image among the guest's.
    pub root: u8,
    /// How many sandboxes to start for the function at `Load`.
    pub sandboxes: u8,
    /// Where its tasks run, as far as the host can tell.
    pub runs_in: RunsIn,
}

/// The kinds of lane that a function's tasks run in.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum RunsIn {
    /// Sandboxes of its own.
    Sandboxes,
    /// A thread of the process that the thread lanes share.
    Thread,
    /// That thread at the machine's top level, and sandboxes in a Parallel or a Map.
    ThreadAndSandboxes,
}

/// Whether a variable is read once for a whole process, so that thread lanes must agree on it.
pub fn is_process_wide(variable: &str) -> bool {
    const STARTS: &str =
        "AWS_ACCESS_KEY_ID FCFAAS_ GLIBC_ LC_ MALLOC_ MKL_ OMP_ OPENBLAS_ OPENSSL_ PYTHON";
    ["LANG", "TZ"].contains(&variable) || STARTS.split(' ').any(|it| variable.starts_with(it))
}

/// The resources that a guest has for its workflow.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Capacity {
    /// The number of processors.
    pub cpus: u32,
    /// The guest's memory, less the kernel's share.
    pub memory_mib: u32,
    /// The memory that extra sandboxes share. Each function's first sandbox has its own.
    pub shared_mib: u32,
    /// The memory for the interpreter and the payloads that it holds.
    pub interpreter_mib: u32,
    /// Whether the host can replace the guest with a clone, which is quicker than an init.
    pub has_snapshot: bool,
}

/// One run of a workflow.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Execution {
    /// The execution's ARN.
    pub arn: String,
    /// The execution's name, which ends its ARN.
    pub name: String,
    /// The state machine's ARN.
    pub machine_arn: String,
    /// The state machine's name, which ends its ARN.
    pub machine_name: String,
    /// The role's ARN, which only appears in the context object.
    pub role_arn: String,
    /// How the execution runs.
    pub mode: Mode,
    /// The time of day from which the execution's clock counts.
    pub started: SystemTime,
    /// The trace id that is passed to each function.
    pub trace_id: Option<String>,
    /// Whether the execution's history includes payloads.
    pub records_data: bool,
    /// The number of idle processors on the host, not counting this guest's.
    pub free_host_cpus: u32,
    /// How often to send [`Report::Alive`].
    pub heartbeat: Duration,
}

/// The ways to run an execution.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mode {
    /// From its start to its end. The payload is its input.
    Express,
    /// Until it ends or only waits. It has this age, and the payload is its resumption, in
    /// postcard's encoding.
    Standard(Duration),
    /// Only its first state. The payload is the trial, as JSON.
    Trial,
}

/// An event in a sandbox.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Activity {
    /// The request with this id has begun.
    Started(String),
    /// The payload is a piece of the function's output.
    Log,
    /// The request has its response.
    Ended(Response),
    /// The sandbox was discarded, for this reason.
    Tainted(String),
}

/// A task that does not run in the guest.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Call {
    /// Identifies the call within its execution.
    pub number: u64,
    /// The function's name, as the definition writes it.
    pub function: String,
    /// Whether the guest waits for the result.
    pub kind: CallKind,
    /// The client context, as JSON text.
    pub client_context: Option<String>,
}

/// Lambda's types of invocation, and two of ours.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum CallKind {
    /// Run the function, and answer with its result.
    RequestResponse,
    /// As `RequestResponse`, for a task that the guest could run itself only after a wait.
    Spill,
    /// Queue the event, and answer at once.
    Event,
    /// Only check that the function exists.
    DryRun,
    /// Call another service. The payload describes the call, and `Raised` has the task's failure.
    Service,
}

/// The result of a call.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum CallOutcome {
    /// The payload is the result.
    Returned {
        /// Lambda's request id.
        request_id: String,
        /// The version of the function that ran.
        version: String,
        /// The time that the handler took.
        duration: Duration,
    },
    /// The payload is Lambda's error JSON.
    Raised,
    /// Lambda's API would have answered with an error.
    Refused {
        /// Such as `TooManyRequestsException`.
        exception: String,
        /// A description for people to read.
        message: String,
    },
    /// The host has no room for the spilled task, and did not run it.
    Declined,
}

/// How an execution ended.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ending {
    /// The execution produced an output.
    Succeeded,
    /// An error was not caught.
    Failed {
        /// The error's name.
        error: Option<String>,
        /// The error's description.
        cause: Option<String>,
    },
    /// The execution passed its time limit.
    TimedOut,
    /// The host cancelled the execution.
    Aborted,
    /// A Standard execution has left the guest, and goes on from its last step.
    Parked,
}
