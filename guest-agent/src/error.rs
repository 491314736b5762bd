//! Failures of the agent itself, as opposed to those of a function.

use std::io;

use fcfaas_protocol::FrameError;

/// Why the agent cannot go on with a function, or at all.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The command line is wrong.
    #[error(
        "usage: fcfaas-agent process --root DIR --launchers DIR --code DIR --cgroup DIR --uid N [--other-cgroup DIR]... [--netns PATH]"
    )]
    Usage,
    /// The channel to the host ended.
    #[error("the host hung up")]
    Disconnected,
    /// The host sent something that is not a frame.
    #[error("cannot talk to the host")]
    Frame(#[from] FrameError),
    /// The host sent a message that the agent's state does not allow.
    #[error("the host sent {0}")]
    OutOfTurn(&'static str),
    /// Something that an execution needs is gone.
    #[error("{0}")]
    Lost(&'static str),
    /// The sandbox could not be built.
    #[error("cannot build the sandbox: {0}")]
    Sandbox(String),
    /// The workflow's definition is invalid, which the host should have caught.
    #[error("cannot read the definition")]
    Definition(#[from] fcfaas_workflow::DefinitionError),
    /// The function could not be traced.
    #[error("cannot supervise the function")]
    Tracing(#[from] fcfaas_rewind::Error),
    /// A system call failed.
    #[error("cannot {step}")]
    System {
        /// The step that failed.
        step: &'static str,
        /// The kernel's error.
        source: io::Error,
    },
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// Names the step in which a system call failed.
pub(crate) trait Step<T> {
    fn step(self, step: &'static str) -> Result<T>;
}

impl<T, E: Into<io::Error>> Step<T> for Result<T, E> {
    fn step(self, step: &'static str) -> Result<T> {
        self.map_err(|source| Error::System {
            step,
            source: source.into(),
        })
    }
}

/// An error and its causes on one line.
pub(crate) fn chain(error: &dyn std::error::Error) -> String {
    let causes = std::iter::successors(Some(error), |error| error.source());
    let messages: Vec<_> = causes.map(ToString::to_string).collect();
    messages.join(": ")
}
