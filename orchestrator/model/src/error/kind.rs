//! The kinds of error, and what follows from each: its name in Lambda's API, and its retries.

use super::{InitFailed, Throttled};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ErrorKind {
    /// The caller's package, settings or input are wrong, or could never fit this host.
    Rejected,
    /// A workflow's definition is wrong. Holds AWS's code for the first problem.
    Definition(&'static str),
    InitFailed(InitFailed),
    NotFound,
    Conflict,
    /// Another execution of the workflow has this name.
    NameInUse,
    /// The caller named a revision that is no longer the current one.
    Outdated,
    /// The chain of functions that call each other is too long.
    TooDeep,
    TooLarge,
    Throttled(Throttled),
    /// An instance was lost during a request, which may have had its effects.
    Lost,
    /// An instance was lost before it read a request, which can therefore go to another.
    Unbegun,
    /// The S3 bucket cannot be reached.
    Outage,
    /// Any other failure of the host.
    Host,
}

/// Whether work that failed should be tried again.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Retry {
    /// It would fail in the same way.
    Never,
    /// A queue or the memory budget was full, and none of the work ran.
    WhenThereIsRoom,
    /// The work did not begin, for a cause that may pass.
    NotBegun,
    /// The work may have had its effects, so the attempt counts.
    MayHaveRun,
}

impl ErrorKind {
    /// The name that Lambda's API and a workflow's `Retry` and `Catch` know the error by.
    pub fn exception(&self) -> &'static str {
        match self {
            Self::Rejected | Self::Definition(_) | Self::InitFailed(_) => {
                "InvalidParameterValueException"
            }
            Self::NotFound => "ResourceNotFoundException",
            Self::Conflict | Self::NameInUse => "ResourceConflictException",
            Self::Outdated => "PreconditionFailedException",
            Self::TooDeep => "RecursiveInvocationException",
            Self::TooLarge => "RequestTooLargeException",
            Self::Throttled(_) => "TooManyRequestsException",
            Self::Lost | Self::Unbegun | Self::Outage | Self::Host => "ServiceException",
        }
    }

    /// The rule for events and for asynchronous executions.
    pub fn retry(&self) -> Retry {
        match self {
            Self::Rejected
            | Self::Definition(_)
            | Self::NotFound
            | Self::NameInUse
            | Self::Outdated
            | Self::TooDeep
            | Self::TooLarge => Retry::Never,
            Self::Throttled(_) => Retry::WhenThereIsRoom,
            Self::Conflict | Self::Unbegun | Self::Outage | Self::Host => Retry::NotBegun,
            Self::InitFailed(_) | Self::Lost => Retry::MayHaveRun,
        }
    }
}
