//! The interface through which an execution gets time and randomness and calls functions.

use std::time::Duration;

use crate::{Event, Payload};

/// The clock, the randomness, the functions and the history of one execution.
pub trait Environment {
    /// Monotonic time since the execution began.
    fn elapsed(&self) -> Duration;
    /// Fills `bytes` with randomness that differs between executions.
    fn fill_random(&mut self, bytes: &mut [u8]);
    /// Whether another task may be attempted. If not, a Standard execution keeps the task until it
    /// is resumed.
    fn may_start_task(&mut self) -> bool {
        true
    }
    /// Begins a call, whose outcome goes to
    /// [`Execution::finish_task`](crate::Execution::finish_task).
    fn start_task(&mut self, id: TaskId, call: Call);
    /// How long a call has been running, or zero while it is queued. The task's time-out applies to
    /// this.
    fn task_age(&self, id: TaskId) -> Duration;
    /// Gives up a call. No outcome need follow, and a late one is ignored.
    fn cancel_task(&mut self, id: TaskId);
    /// Adds to the history.
    fn record(&mut self, event: Event);
}

/// Names one call. It is never reused in an execution.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TaskId(pub u64);

/// One invocation of a function, or one call to another service.
#[derive(Clone, Debug)]
pub struct Call {
    /// A name or an ARN as written, with `:Qualifier` appended if that parameter is given.
    pub function: String,
    /// Lambda's invocation type.
    pub kind: CallKind,
    /// The client context as the definition wrote it, in base64.
    pub client_context: Option<String>,
    /// The function's event.
    pub payload: Payload,
    /// Where its state is in the machine.
    pub position: Position,
}

/// Where a Task state is, which decides what may run beside its call or after a failure.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Position {
    /// Nothing else runs, and a failure ends the execution.
    TopLevel,
    /// Nothing else runs, and the state has `Retry` or `Catch`.
    TopLevelWithRecovery,
    /// In a Parallel or a Map.
    #[default]
    Nested,
}

/// Lambda's invocation types, and one for the other services.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallKind {
    /// Runs the function and waits for its result.
    RequestResponse,
    /// Queues the event.
    Event,
    /// Only checks that the function could be called.
    DryRun,
    /// Makes the [`ServiceCall`](crate::ServiceCall) in the payload.
    Service,
}

/// How a call ended.
#[derive(Clone, Debug)]
pub enum TaskOutcome {
    /// The function returned, or the event was accepted.
    Returned {
        /// The result, which is empty unless the call was [`CallKind::RequestResponse`].
        payload: Payload,
        /// The invocation's id.
        request_id: String,
        /// The version that ran.
        version: String,
    },
    /// The function failed.
    Raised {
        /// Lambda's error JSON.
        error: Vec<u8>,
    },
    /// The function did not run.
    Refused {
        /// Lambda's name for the reason, such as `TooManyRequestsException`.
        exception: String,
        /// The reason in words.
        message: String,
    },
}
