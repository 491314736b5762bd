//! Errors that are the caller's fault, not the host's.

use std::fmt::Display;

use anyhow::anyhow;

use crate::catalog::{DEFAULT_REGION, Name, function_arn};

/// A package or its settings are wrong.
#[derive(Debug, thiserror::Error)]
#[error("{0:#}")]
pub struct Rejected(pub anyhow::Error);

impl Rejected {
    pub fn because(reason: impl Display) -> Self {
        Self(anyhow!("{reason}"))
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NotFound(pub String);

impl NotFound {
    pub fn named(name: &Name) -> Self {
        Self::function(&function_arn(DEFAULT_REGION, &name.short, None))
    }

    /// In Lambda's words, which scripts look for.
    pub fn function(arn: &str) -> Self {
        Self(format!(
            "Function not found: {arn}; `fcfaas list` shows what is deployed"
        ))
    }
}

/// It exists already, or is in no state for this.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Conflict(pub String);

/// The caller named a revision that is no longer the current one.
#[derive(Debug, thiserror::Error)]
#[error("the RevisionId is not the latest; get the latest, and try again")]
pub struct Outdated;

impl Outdated {
    pub fn check(expected: Option<&str>, current: &str) -> Result<(), Self> {
        expected
            .is_none_or(|it| it == current)
            .then_some(())
            .ok_or(Self)
    }
}

/// Functions have called each other too many times over.
#[derive(Debug, thiserror::Error)]
#[error("this would be call {} in a chain of functions that call each other; it may be a loop", crate::uplink::MAX_DEPTH + 1)]
pub struct TooDeep;

/// There is no room for the request now.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Throttled {
    #[error("every instance of the function is busy and its queue is full; retry later")]
    QueueFull,
    #[error("Rate Exceeded: the function is at its reserved concurrency; retry later")]
    AtReservedConcurrency,
    #[error(
        "the function's backlog of events is full; retry later, or see `fcfaas events` for failed ones"
    )]
    TooManyEvents,
}

/// Tells what is wrong with a package from what is wrong with the host.
pub fn blame(error: fcfaas_package::Error) -> anyhow::Error {
    match error.is_host_fault() {
        true => error.into(),
        false => Rejected(error.into()).into(),
    }
}
