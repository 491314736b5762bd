//! The errors that Lambda reports for a function that crashed, timed out or broke a limit.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use fcfaas_protocol::MAX_STREAM_BYTES;

pub(crate) const OUT_OF_MEMORY: &str = "Runtime.OutOfMemory";
/// Linux's signals 1 to 31, without the prefix `SIG`.
const SIGNAL_NAMES: &str = "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM \
    STKFLT CHLD CONT STOP TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS";

#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error(
        "Cannot start {0}: {1}. It must be an x86-64 Linux program, or a script with LF line ends whose #! line names a program that the guest has"
    )]
    InvalidEntrypoint(String, io::Error),
    #[error(
        "Cannot enter the working directory {0}: {1}. It must be a folder that any user may enter"
    )]
    InvalidWorkingDir(String, io::Error),
    #[error("Runtime exited {}", describe(*.0))]
    Exited(ExitStatus),
    #[error(
        "Runtime exited after using all {0} MB of its memory. Raise --memory; under rewind, memory from init counts twice once a request writes to it, as Python does to each object that it reads"
    )]
    OutOfMemory(u32),
    #[error("Task timed out after {:.2} seconds", .0.as_secs_f64())]
    TimedOut(Duration),
    #[error("Init timed out after {:.2} seconds", .0.as_secs_f64())]
    InitTimedOut(Duration),
    #[error("Response payload size exceeded maximum allowed payload size ({0} bytes).")]
    ResponseTooLarge(usize),
    #[error(
        "Response payload size exceeded maximum allowed payload size ({MAX_STREAM_BYTES} bytes)."
    )]
    StreamTooLarge,
    #[error("Runtime broke off its streamed response")]
    Truncated,
    #[error("The workflow no longer needs this task")]
    Cancelled,
}

impl Failure {
    fn error_type(&self) -> &'static str {
        match self {
            Self::InvalidEntrypoint(..) => "Runtime.InvalidEntrypoint",
            Self::InvalidWorkingDir(..) => "Runtime.InvalidWorkingDir",
            Self::Exited(_) => "Runtime.ExitError",
            Self::OutOfMemory(_) => OUT_OF_MEMORY,
            Self::TimedOut(_) | Self::InitTimedOut(_) => "Sandbox.Timedout",
            Self::ResponseTooLarge(_) | Self::StreamTooLarge => "Function.ResponseSizeTooLarge",
            Self::Truncated => "Runtime.TruncatedResponse",
            Self::Cancelled => "Sandbox.Cancelled",
        }
    }

    /// Lambda's error JSON.
    pub fn to_json(&self, request_id: Option<&str>) -> Vec<u8> {
        let message = match (self, request_id) {
            (Self::ResponseTooLarge(_) | Self::StreamTooLarge, _) | (_, None) => self.to_string(),
            (_, Some(id)) => format!("RequestId: {id} Error: {self}"),
        };
        let error = serde_json::json!({"errorType": self.error_type(), "errorMessage": message});
        error.to_string().into_bytes()
    }
}

fn describe(status: ExitStatus) -> String {
    let signal = status.signal().and_then(|number| {
        let mut names = (1..).zip(SIGNAL_NAMES.split(' '));
        names.find(|it| it.0 == number)
    });
    match (status.code(), signal) {
        (Some(0), _) => "without providing a reason".to_owned(),
        (Some(code), _) => format!("with error: exit status {code}"),
        (None, Some((_, name))) => format!("with error: signal: SIG{name}"),
        (None, None) => format!("with error: {status}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fatal_signal_is_named() {
        for (number, name) in [
            (libc::SIGHUP, "SIGHUP"),
            (libc::SIGABRT, "SIGABRT"),
            (libc::SIGCHLD, "SIGCHLD"),
            (libc::SIGSYS, "SIGSYS"),
        ] {
            let text = describe(ExitStatus::from_raw(number));
            assert_eq!(text, format!("with error: signal: {name}"));
        }
    }
}
