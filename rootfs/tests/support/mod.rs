//! What the integration tests share.

#![allow(dead_code, reason = "each test program uses a part")]

use std::io::{self, Write};
use std::process::Command;

/// Progress that nobody watches.
pub fn quiet(_: &str) {}

/// Says that a test cannot run, past the harness's capture.
pub fn skip(reason: &str) {
    let thread = std::thread::current();
    let line = format!("SKIPPED: {}: {reason}\n", thread.name().unwrap_or("test"));
    io::stderr().write_all(line.as_bytes()).unwrap();
}

/// Whether the command can be run, and succeeds.
pub fn works(command: &mut Command) -> bool {
    command.output().is_ok_and(|output| output.status.success())
}

/// The output of a command that must succeed.
pub fn stdout_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?} failed: {stderr}");
    String::from_utf8(output.stdout).unwrap()
}
