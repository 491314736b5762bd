//! The kinds of error, with each kind's name in Lambda's API and its retry rule.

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
    /// The tenant's code would pass its quota of stored bytes.
    StorageFull,
    Throttled(Throttled),
    /// An instance was lost during a request. The request may already have had side effects.
    Lost,
    /// An instance was lost before it read the request, so another instance can safely run it.
    Unbegun,
    /// The S3 bucket cannot be reached.
    Outage,
    /// Any other failure of the host.
    Host,
}

/// Whether work that failed should be tried again.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Retry {
    /// Another attempt would fail in the same way.
    Never,
    /// A queue or the memory budget was full, and none of the work ran.
    WhenThereIsRoom,
    /// The work did not begin, and the cause may be temporary.
    NotBegun,
    /// The work may have had side effects, so the attempt counts towards the retry limit.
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
            Self::StorageFull => "CodeStorageExceededException",
            Self::Throttled(_) => "TooManyRequestsException",
            Self::Lost | Self::Unbegun | Self::Outage | Self::Host => "ServiceException",
        }
    }

    /// The retry rule for asynchronous events and executions.
    pub fn retry(&self) -> Retry {
        match self {
            Self::Rejected
            | Self::Definition(_)
            | Self::NotFound
            | Self::NameInUse
            | Self::Outdated
            | Self::TooDeep
            | Self::StorageFull
            | Self::TooLarge => Retry::Never,
            Self::Throttled(_) => Retry::WhenThereIsRoom,
            Self::Conflict | Self::Unbegun | Self::Outage | Self::Host => Retry::NotBegun,
            Self::InitFailed(_) | Self::Lost => Retry::MayHaveRun,
        }
    }
}
