//! The messages between the fcfaas host and its guests.
//!
//! A channel is one byte stream: vsock, virtio-serial or a Unix socket. The
//! host speaks first, and may send several messages without waiting.
//!
//! | Host sends | Guest answers |
//! |---|---|
//! | `Hello` | `Welcome` |
//! | `Load` | `Initialising`, logs, then `Loaded` and `Ready`, or `LoadFailed` |
//! | `Invoke` | `Busy`, logs, perhaps `Streaming` and pieces, `Response`, perhaps `Rewinding`, then `Ready` or `Tainted` |
//! | `Rewind` | `Rewinding`, then `Ready` or `Tainted` |
//! | `FinishInit` | `Ready` or `Tainted` |
//! | `Park` | `Parked`, then nothing until the next `Hello` |
//! | `Scrub`, `Diverge`, `Clock`, `Credentials`, `Cancel` | Nothing of their own |
//!
//! When part of init [runs again](SharedInit), the guest sends `Initialising` first: after
//! `Rewinding`, after `FinishInit`, or between a request's first `Busy` and a second one.
//!
//! Before it declares a time-out, the guest sends `Overdue`, and waits for the host's `Waited`.
//!
//! `Fault` may replace any answer. After `Fault`, `LoadFailed` or `Tainted`
//! the guest is of no further use. A [`workflow`] has further messages.

#![forbid(unsafe_code)]

mod credentials;
mod frame;
mod function;
mod invocation;
pub mod java;
mod message;
pub mod network;
mod runtime;
mod sharing;
mod start_up;
pub mod workflow;

pub use credentials::Credentials;
pub use frame::{Decoder, Frame, FrameError, encode, encode_head};
pub use function::{AwsClient, Container, FunctionSpec, LogSettings, STANDARD_TMP_MIB, Warmup};
pub use invocation::{Afterwards, Invocation, Response};
pub use message::{
    Checkpoint, GuestMessage, Hello, HostMessage, Loaded, RewindReport, RewindSteps, Status,
    Tracker,
};
pub use runtime::{Runtime, RuntimeName, UnsupportedRuntime};
pub use sharing::{MAX_INIT_RUNS, Obstacle, ObstacleKind, SharedInit, Sharing};
pub use start_up::is_read_at_start;

/// The vsock port on which the agent listens.
pub const VSOCK_PORT: u32 = 52;

/// Lambda's limit on a synchronous request.
pub const MAX_REQUEST_BYTES: usize = 6 * 1024 * 1024;

/// Lambda's limit on a response.
pub const MAX_RESPONSE_BYTES: usize = 6_291_556;

/// The limit on a payload that passes between a workflow's states.
pub const MAX_TASK_BYTES: usize = 64 * 1024 * 1024;

/// Lambda's limit on a streamed response.
pub const MAX_STREAM_BYTES: u64 = 200 * 1024 * 1024;

/// The folders of a code drive.
pub mod code_folder {
    /// The package, for `/var/task`.
    pub const TASK: &str = "task";
    /// The layers, merged, for `/opt`.
    pub const LAYERS: &str = "opt";
    /// A container image's files, with the folders `dev`, `proc` and `tmp`. It replaces [`TASK`]
    /// and [`LAYERS`].
    pub const ROOT: &str = "root";
}

/// The user and group that functions run as in a guest, as on Lambda.
pub const FUNCTION_UID: u32 = 993;
