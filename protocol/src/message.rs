//! The messages that the host and a guest send each other.

use std::fmt;
use std::ops::Range;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::workflow::{Order, Report};
use crate::{Credentials, FunctionSpec, Invocation, Response, Sharing};

/// A message from the host to a guest.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum HostMessage {
    /// Opens the conversation after a boot, clone or wake.
    Hello(Hello),
    /// Start the runtime for these [anonymous](FunctionSpec::anonymous) settings, and report
    /// `Ready` once it waits for the function that a later `Load` brings.
    StartRuntime(Box<FunctionSpec>),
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
    /// Stop all function code and send nothing more, so that the VM can be saved.
    Park,
    /// Zero freed memory, which a snapshot can then leave out.
    Scrub {
        /// The most to zero. It should cover all that the guest has written.
        bytes: u64,
    },
    /// Read these pages of the memory file, until another message comes. KVM maps a page into its
    /// guest only at the first use, so that takes faults off the next request's path.
    Touch(Vec<Range<u32>>),
    /// This guest is one of several copies: reseed the function's generators.
    Diverge,
    /// Serve these keys to the function until new keys or `Park` arrive. Allowed between requests,
    /// and before `Load`.
    Credentials(Credentials),
    /// Abort the running request or execution, if any. A request then fails, and is undone.
    Cancel,
    /// The answer to `Overdue`: how long the running step has waited for the host's memory.
    Waited(Duration),
    /// An order for a guest that runs a workflow.
    Workflow(Order),
}

/// The clock and entropy that a restored guest must take before any function code runs.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hello {
    /// The host's wall clock.
    pub now: SystemTime,
    /// A seed for the guest kernel's generator.
    pub entropy: [u8; 32],
}

/// A message from a guest to the host, which trusts none of its contents.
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
    /// A report from a guest that runs a workflow.
    Workflow(Report),
    /// The agent is alive. It repeats this while [initialising](Status::Initialising), which may
    /// take many minutes.
    Pulse,
    /// A time-out has passed by the guest's clock, which also runs while the host has the guest
    /// paused. The host answers with `Waited`, and the time-out is extended by that much.
    Overdue,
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
    /// Whether pulses start (`true`) or stop (`false`) after this message, or `None` for no change.
    pub fn starts_pulses(&self) -> Option<bool> {
        match self {
            Self::Welcome
            | Self::Log
            | Self::Pulse
            | Self::Overdue
            | Self::Workflow(Report::Sandbox(..)) => None,
            other => Some(*other == Self::Status(Status::Initialising)),
        }
    }
}

/// The agent's current activity.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Status {
    /// Init or a warm-up is running.
    Initialising,
    /// Waiting for a request. After a rewind, it carries that rewind's report.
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
    /// How much of init is shared, or `None` if the function is neither rewound nor cloned. A
    /// workflow reports the function that shares least.
    pub sharing: Option<Sharing>,
    /// Whether init used the network, and so may hold data that has since gone stale.
    pub used_network: bool,
    /// The ids of the role's keys of which the shared part of init kept a copy.
    pub held_key_ids: Vec<String>,
    /// Warnings for the function's author.
    pub warnings: Vec<String>,
}

impl Loaded {
    /// False only if a checkpoint was requested and refused.
    pub fn can_rewind(&self) -> bool {
        !matches!(self.checkpoint, Checkpoint::Refused(_))
    }
}

/// The result of the checkpoint that `Load` may ask for.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Checkpoint {
    /// No checkpoint was asked for.
    NotRequested,
    /// The function can be rewound.
    Taken,
    /// SnapStart shares all of init, but a rewind cannot restore that state, for this reason. The
    /// function still runs.
    Refused(String),
}

/// The cost of one rewind.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct RewindReport {
    /// Time from stopping the function to its being ready.
    pub duration: Duration,
    /// The longest steps within `duration`.
    pub steps: RewindSteps,
    /// Pages written back.
    pub pages: u64,
    /// Pages that the request allocated, and the rewind freed.
    pub discarded_pages: u64,
    /// The tracker that found the written pages.
    pub tracker: Tracker,
}

impl RewindReport {
    /// The report of a rewind that had nothing to do.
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
    /// Time to stop the threads.
    pub stopping: Duration,
    /// Time to find the written pages.
    pub finding: Duration,
    /// Time to write those pages back.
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
