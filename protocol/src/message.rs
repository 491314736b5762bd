//! The two directions of the conversation.

use std::fmt;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::workflow::{Order, Report};
use crate::{Credentials, FunctionSpec, Invocation, Response, Sharing};

/// What the host asks of a guest.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum HostMessage {
    /// Opens the conversation after a boot, clone or wake.
    Hello(Hello),
    /// Attach the code, run init and the warm-up, and take the checkpoint.
    Load(Box<FunctionSpec>),
    /// Run one request. The payload is the event.
    Invoke(Invocation),
    /// Undo every request since the checkpoint.
    Rewind,
    /// Run what is left of init now, so that the first request need not wait for it.
    FinishInit,
    /// The host's wall clock, for a guest that has run for a while. Allowed between requests.
    Clock(SystemTime),
    /// Stop all function code and fall silent, so that the VM can be saved.
    Park,
    /// Zero up to this much freed memory, which a snapshot can then leave out.
    Scrub {
        /// At least as much as the guest has written.
        bytes: u64,
    },
    /// This guest is one of several copies: reseed the function's generators.
    Diverge,
    /// Serve these to the function, until the next or `Park`. Allowed between requests,
    /// and before `Load`.
    Credentials(Credentials),
    /// Break off the request or the execution, if one is running. A request then fails, and
    /// is undone.
    Cancel,
    /// For a guest that runs a workflow.
    Workflow(Order),
}

/// What a restored guest must replace before any function code runs.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hello {
    /// The host's wall clock.
    pub now: SystemTime,
    /// A seed for the guest kernel's generator.
    pub entropy: [u8; 32],
}

/// What a guest tells the host. None of it is trusted.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum GuestMessage {
    /// The clock is set and the generator reseeded.
    Welcome,
    /// The agent's status changed.
    Status(Status),
    /// The payload is a piece of the function's output, not always whole lines.
    /// All of a request's output precedes the `Ready` or `Tainted` that ends it.
    Log,
    /// The function can be invoked.
    Loaded(Box<Loaded>),
    /// Init or a warm-up failed. The payload is Lambda's error JSON.
    LoadFailed,
    /// The runtime has begun to stream its response, which has this content type.
    Streaming(Option<String>),
    /// The payload is the next piece of that response.
    Piece,
    /// The payload is Lambda's error JSON, or else the result, unless that was streamed.
    Response(Response),
    /// The guest is quiet and can be saved.
    Parked,
    /// The agent itself failed, for this reason.
    Fault(String),
    /// From a guest that runs a workflow.
    Workflow(Report),
    /// The agent lives. It says so often while [initialising](Status::Initialising), which may
    /// take many minutes.
    Pulse,
}

impl From<Order> for HostMessage {
    fn from(order: Order) -> Self {
        Self::Workflow(order)
    }
}

impl From<Report> for GuestMessage {
    fn from(report: Report) -> Self {
        Self::Workflow(report)
    }
}

impl GuestMessage {
    /// Whether pulses follow this. `None` if it leaves that as it was.
    pub fn starts_pulses(&self) -> Option<bool> {
        match self {
            Self::Welcome | Self::Log | Self::Pulse | Self::Workflow(Report::Sandbox(..)) => None,
            other => Some(*other == Self::Status(Status::Initialising)),
        }
    }
}

/// What the agent is doing.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Status {
    /// Init or a warm-up is running.
    Initialising,
    /// Waiting for a request, with the figures of the rewind that led here.
    Ready(Option<RewindReport>),
    /// A request is running.
    Busy,
    /// A request is being undone.
    Rewinding,
    /// The function ended or cannot be rewound, for this reason.
    Tainted(String),
}

/// The outcome of `Load`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Loaded {
    /// Whether the function can be rewound.
    pub checkpoint: Checkpoint,
    /// The best tracker that works on this kernel, checkpoint or not.
    pub tracker: Tracker,
    /// How many warm-up requests ran.
    pub warmups: u32,
    /// `None` if the process serves only this guest's requests, one after the other. For a
    /// workflow, that of the function which shares least.
    pub sharing: Option<Sharing>,
    /// Whether init used the network, and so may hold what has since changed.
    pub used_network: bool,
    /// The ids of the role's keys of which the shared part of init kept a copy.
    pub held_key_ids: Vec<String>,
    /// What the function's author should know.
    pub warnings: Vec<String>,
}

impl Loaded {
    /// False only if a checkpoint was asked for in vain.
    pub fn can_rewind(&self) -> bool {
        !matches!(self.checkpoint, Checkpoint::Refused(_))
    }
}

/// The fate of the checkpoint that `Load` may ask for.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Checkpoint {
    /// None was asked for.
    NotRequested,
    /// The function can be rewound.
    Taken,
    /// SnapStart asks for all of init to be shared, and a rewind cannot restore that. The
    /// function still runs.
    Refused(String),
}

/// The cost of one rewind.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct RewindReport {
    /// Time from stopping the function to its being ready.
    pub duration: Duration,
    /// The largest parts of that time.
    pub steps: RewindSteps,
    /// Pages written back.
    pub pages: u64,
    /// Pages that the request allocated, and the rewind freed.
    pub discarded_pages: u64,
    /// What found the written pages.
    pub tracker: Tracker,
}

impl RewindReport {
    /// That of a rewind with nothing to do.
    pub fn empty(tracker: Tracker) -> Self {
        Self {
            duration: Duration::ZERO,
            steps: RewindSteps::default(),
            pages: 0,
            discarded_pages: 0,
            tracker,
        }
    }
}

/// Where the time of a rewind went.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct RewindSteps {
    /// To stopping the threads.
    pub stopping: Duration,
    /// To finding the written pages.
    pub finding: Duration,
    /// To writing them back.
    pub writing: Duration,
}

/// How written pages are found.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Tracker {
    /// The kernel's soft-dirty bits.
    SoftDirty,
    /// Asynchronous userfaultfd write-protection.
    UffdWp,
    /// Comparison with the checkpoint.
    Compare,
}

impl fmt::Display for Tracker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::SoftDirty => "soft-dirty",
            Self::UffdWp => "uffd-wp",
            Self::Compare => "compare",
        })
    }
}
