//! Why a checkpoint or a rewind did not happen.

use std::io;
use std::process::ExitStatus;

/// A failed checkpoint or rewind. After a failed rewind, the process must be discarded.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The process holds state that cannot be restored. The text is for its author.
    #[error("{0}")]
    Irreversible(String),
    /// The process is gone.
    #[error("the process ended with {0}")]
    Ended(ExitStatus),
    /// A system call failed, in the supervisor or on its behalf in the process.
    #[error("cannot {step}")]
    System {
        /// The step that failed.
        step: &'static str,
        /// The kernel's error.
        source: io::Error,
    },
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// Returns [`Error::Irreversible`] with a formatted cause.
macro_rules! irreversible {
    ($($cause:tt)*) => {
        return Err($crate::error::Error::Irreversible(format!($($cause)*)))
    };
}
pub(crate) use irreversible;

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
