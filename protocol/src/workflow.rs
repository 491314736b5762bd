//! The conversation with a guest that runs a workflow.
//!
//! | Host sends | Guest answers |
//! |---|---|
//! | `Begin`, then `Member` and `Credentials` for each function | Nothing |
//! | `Load` | As for a function's |
//! | `Execute` | `Sandbox`, `History`, `Call`, `Abandon` and `Alive`; `Finished`; then `Ready` or `Tainted` |
//! | `Answer`, `Credentials` | Nothing |

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::network::Station;
use crate::{Credentials, FunctionSpec, Response};

/// The functions in one guest.
pub const MAX_MEMBERS: usize = 64;
/// The sandboxes that one guest has in its life, each with a user id of its own.
pub const MAX_SANDBOXES: u32 = 256;
/// The calls that one guest has with the host at a time.
pub const MAX_CALLS: usize = 64;

/// What the host says to a workflow's guest.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Order {
    /// This guest is for a workflow. It precedes all that is secret.
    Begin,
    /// The next function. Its code is in the folder that is named for its index.
    Member(Box<Member>),
    /// Those of the function with this index, until the next or `Park`.
    Credentials(u8, Credentials),
    /// Run every function's init. The payload is the definition.
    Load(Capacity),
    /// Run one execution. The payload is its input.
    Execute(Box<Execution>),
    /// The outcome of the call with this number. The payload is as the outcome says.
    Answer(u64, CallOutcome),
}

/// What a workflow's guest says. None of it is trusted.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Report {
    /// For a function's log.
    Sandbox(Station, Activity),
    /// The payload is one or more history events, each in postcard's encoding.
    History,
    /// Run a task in an instance of its function. The payload is the event.
    Call(Call),
    /// The call with this number needs no answer.
    Abandon(u64),
    /// The payload is the output, if there is one.
    Finished(Ending),
    /// An execution may last for months, so only this tells it from a guest that has frozen.
    Alive,
}

/// A function that runs in its workflow's guest.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    /// It is rewound between uses if this asks for a checkpoint.
    pub spec: FunctionSpec,
    /// What tasks may call it.
    pub names: Vec<String>,
    /// The version or alias in those names.
    pub qualifier: Option<String>,
    /// Which of the guest's root images it has.
    pub root: u8,
    /// How many sandboxes it has from the start.
    pub sandboxes: u8,
}

/// What a guest has to run a workflow with.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Capacity {
    /// Its processors.
    pub cpus: u32,
    /// All of its memory, but the kernel's.
    pub memory_mib: u32,
    /// The part of that for all sandboxes but each function's first, which has its own.
    pub shared_mib: u32,
    /// The part for the interpreter, and the payloads that it holds.
    pub interpreter_mib: u32,
    /// Whether the host can replace it with a clone, which is quicker than an init.
    pub has_snapshot: bool,
}

/// One run of a workflow.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Execution {
    /// The execution's own.
    pub arn: String,
    /// The last part of that.
    pub name: String,
    /// The state machine's.
    pub machine_arn: String,
    /// The last part of that.
    pub machine_name: String,
    /// Only shown, in the context object.
    pub role_arn: String,
    /// The host's time as it sends this.
    pub started: SystemTime,
    /// Passed to each function.
    pub trace_id: Option<String>,
    /// Whether its history has payloads in it.
    pub records_data: bool,
    /// The host's processors that nothing uses, this guest's aside.
    pub free_host_cpus: u32,
    /// How often to send [`Report::Alive`].
    pub heartbeat: Duration,
}

/// What happens in a sandbox.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Activity {
    /// The request with this id has begun.
    Started(String),
    /// The payload is a piece of the function's output.
    Log,
    /// The request has its response.
    Ended(Response),
    /// The sandbox has been given up, for this reason.
    Tainted(String),
}

/// A task that does not run in the guest.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Call {
    /// No other call of the execution has it.
    pub number: u64,
    /// As the definition names it.
    pub function: String,
    /// Whether the guest waits for the result.
    pub kind: CallKind,
    /// As JSON text.
    pub client_context: Option<String>,
}

/// Lambda's types of invocation, and one of ours.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum CallKind {
    /// Run it, and answer with its result.
    RequestResponse,
    /// The same for a task that the guest could run itself, but later.
    Spill,
    /// Queue it.
    Event,
    /// Only see that the function exists.
    DryRun,
}

/// What became of a call.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum CallOutcome {
    /// The payload is the result.
    Returned {
        /// Lambda's.
        request_id: String,
        /// The one that ran.
        version: String,
        /// The handler's own time.
        duration: Duration,
    },
    /// The payload is Lambda's error JSON.
    Raised,
    /// Lambda's API would have answered with an error.
    Refused {
        /// Such as `TooManyRequestsException`.
        exception: String,
        /// For people.
        message: String,
    },
    /// There is no room for a spill, which has not run.
    Declined,
}

/// How an execution ended.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ending {
    /// It has an output.
    Succeeded,
    /// An error was not caught.
    Failed {
        /// Its name.
        error: Option<String>,
        /// Its description.
        cause: Option<String>,
    },
    /// It passed its time limit.
    TimedOut,
    /// The host cancelled it.
    Aborted,
}
