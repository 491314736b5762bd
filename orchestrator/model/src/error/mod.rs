//! The orchestrator's error: a kind for programs to match, and a message for people.
//!
//! An error gets its kind where it is created or converted, and added context keeps that kind.

mod causes;
mod kind;

use std::fmt::Display;

pub use causes::{Conflict, InitFailed, NotFound, Outdated, Rejected, Throttled, summarise_error};
use fcfaas_memory::budget::NoRoom;
pub use kind::{ErrorKind, Retry};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    message: String,
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl Display) -> Self {
        let message = message.to_string();
        Self { kind, message }
    }

    pub fn host(error: impl std::error::Error) -> Self {
        Self::with_sources(ErrorKind::Host, &error)
    }

    fn with_sources(kind: ErrorKind, error: &dyn std::error::Error) -> Self {
        let chain = std::iter::successors(Some(error), |it| it.source());
        let messages: Vec<_> = chain.map(|it| it.to_string()).collect();
        Self::new(kind, messages.join(": "))
    }

    /// Prefixes the message with the step that failed.
    pub fn context(self, step: impl Display) -> Self {
        Self::new(self.kind, format_args!("{step}: {}", self.message))
    }

    pub fn with_kind(self, kind: ErrorKind) -> Self {
        Self { kind, ..self }
    }

    pub fn is_outage(&self) -> bool {
        self.kind == ErrorKind::Outage
    }

    pub fn is_lack_of_memory(&self) -> bool {
        self.kind == ErrorKind::Throttled(Throttled::NoMemory)
    }
}

/// Writes `From` for each type, with the kind that its errors get.
macro_rules! convert {
    ($($source:ty => $kind:expr,)*) => {$(
        impl From<$source> for Error {
            fn from(error: $source) -> Self {
                let kind: fn(&$source) -> ErrorKind = $kind;
                Self::with_sources(kind(&error), &error)
            }
        }
    )*};
}

convert! {
    Rejected => |_| ErrorKind::Rejected,
    NotFound => |_| ErrorKind::NotFound,
    Conflict => |_| ErrorKind::Conflict,
    Outdated => |_| ErrorKind::Outdated,
    Throttled => |limit| ErrorKind::Throttled(*limit),
    InitFailed => |failed| ErrorKind::InitFailed(failed.clone()),
    NoRoom => |error| match error {
        NoRoom::Now => ErrorKind::Throttled(Throttled::NoMemory),
        NoRoom::Ever { .. } => ErrorKind::Rejected,
    },
    fcfaas_package::Error => |error| match error.is_host_fault() {
        true => ErrorKind::Host,
        false => ErrorKind::Rejected,
    },
    fcfaas_store::Error => |error| match error {
        fcfaas_store::Error::Overtaken => ErrorKind::Conflict,
        _ if error.is_outage() => ErrorKind::Outage,
        _ => ErrorKind::Host,
    },
    fcfaas_workflow::DefinitionError => |error| {
        ErrorKind::Definition(error.problems.first().map_or("", |problem| problem.code))
    },
    fcfaas_dedup::Error => |_| ErrorKind::Host,
    fcfaas_protocol::FrameError => |_| ErrorKind::Host,
    fcfaas_rootfs::Error => |_| ErrorKind::Host,
    fcfaas_rootfs::MissingProgram => |_| ErrorKind::Host,
    rustix::io::Errno => |_| ErrorKind::Host,
    serde_json::Error => |_| ErrorKind::Host,
    std::io::Error => |_| ErrorKind::Host,
    std::num::TryFromIntError => |_| ErrorKind::Host,
    tokio::task::JoinError => |_| ErrorKind::Host,
}

/// Adds the failed step to an error, keeping its kind. A `None` becomes an `ErrorKind::Host`.
pub trait Context<T>: Sized {
    fn with_context<S: Display>(self, step: impl FnOnce() -> S) -> Result<T>;

    fn context(self, step: impl Display) -> Result<T> {
        self.with_context(|| step)
    }
}

impl<T, E: Into<Error>> Context<T> for Result<T, E> {
    fn with_context<S: Display>(self, step: impl FnOnce() -> S) -> Result<T> {
        self.map_err(|error| error.into().context(step()))
    }
}

impl<T> Context<T> for Option<T> {
    fn with_context<S: Display>(self, step: impl FnOnce() -> S) -> Result<T> {
        self.ok_or_else(|| Error::new(ErrorKind::Host, step()))
    }
}

/// Builds an `ErrorKind::Host` error with a formatted message.
#[macro_export]
macro_rules! host_error {
    ($($format:tt)+) => {
        $crate::Error::new($crate::ErrorKind::Host, format!($($format)+))
    };
}

/// Returns the given error, or a failure of the host with the given message.
#[macro_export]
macro_rules! bail {
    ($format:literal $($rest:tt)*) => { return Err($crate::host_error!($format $($rest)*)) };
    ($error:expr $(,)?) => { return Err($error.into()) };
}

/// Calls [`bail!`] unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($error:tt)+) => {
        if !$condition {
            $crate::bail!($($error)+);
        }
    };
}

/// Rejects the caller's input, with a formatted message, unless the condition holds.
#[macro_export]
macro_rules! require {
    ($condition:expr, $($format:tt)+) => {
        $crate::ensure!($condition, $crate::error::Rejected(format!($($format)+)))
    };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_function_that_can_never_fit_is_refused_and_never_retried() {
        let (needed, budget) = (2 << 30, 1 << 30);
        let never = Error::from(NoRoom::Ever { needed, budget }).kind;
        assert_eq!(never.exception(), "InvalidParameterValueException");
        assert_eq!(never.retry(), Retry::Never);
        let not_now = Error::from(NoRoom::Now).kind;
        assert_eq!(not_now.exception(), "TooManyRequestsException");
        assert_eq!(not_now.retry(), Retry::WhenThereIsRoom);
    }

    #[test]
    fn context_keeps_the_kind_and_every_cause() {
        let failed = Err::<(), _>(fcfaas_store::Error::NoIndex).context("cannot deploy");
        assert!(failed.unwrap_err().is_outage());
        let error = Error::from(fcfaas_store::Error::Io {
            action: "read",
            path: "a".into(),
            source: std::io::Error::other("no disk"),
        });
        assert_eq!(error.context("b").to_string(), "b: cannot read a: no disk");
    }
}
