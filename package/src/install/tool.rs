//! Running pip or npm.

use std::io::{self, ErrorKind};
use std::process::{Command, Stdio};

use crate::Error;

const LINES_SHOWN: usize = 15;

/// The output of a tool that failed.
pub struct Failure(pub String);

/// Runs `command`, and returns its output if it fails. `tool` is its name in error messages.
pub fn run(tool: &'static str, command: &mut Command) -> Result<Option<Failure>, Error> {
    let output = command.stdin(Stdio::null()).output();
    let output = output.map_err(|cause: io::Error| match cause.kind() {
        ErrorKind::NotFound => Error::MissingTool(tool),
        _ => Failure(cause.to_string()).into_error(tool, "check that it runs"),
    })?;
    let said = [output.stdout, output.stderr].concat();
    let failure = || Failure(String::from_utf8_lossy(&said).into_owned());
    Ok((!output.status.success()).then(failure))
}

impl Failure {
    pub fn into_error(self, tool: &'static str, advice: &str) -> Error {
        let lines: Vec<_> = self.0.lines().filter(|it| !it.trim().is_empty()).collect();
        // Shorten the lines too: pip lists every available version on one line.
        let last = lines[lines.len().saturating_sub(LINES_SHOWN)..].iter();
        let last: Vec<_> = last.map(|line| crate::error::excerpt(line)).collect();
        Error::Install {
            tool,
            advice: advice.to_owned(),
            last_lines: last.join("\n"),
        }
    }
}
