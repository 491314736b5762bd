//! Small readers of `/proc`.

use std::fs::{self, File};
use std::io;

use crate::Pid;
use crate::error::{Result, Step};

/// A file under `/proc/PID`. The process chooses some of the bytes, such as its name.
pub(crate) fn read(pid: Pid, name: &str) -> Result<String> {
    let bytes = fs::read(format!("/proc/{pid}/{name}")).step("read the process's state")?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

pub(crate) fn open(pid: Pid, name: &str) -> Result<File> {
    File::open(format!("/proc/{pid}/{name}")).step("open the process's state")
}

/// The numbered entries of a folder under `/proc/PID`, in order.
pub(crate) fn numbers(pid: Pid, folder: &str) -> Result<Vec<i32>> {
    let mut numbers = Vec::new();
    for entry in fs::read_dir(format!("/proc/{pid}/{folder}")).step("list the process's state")? {
        let name = entry.step("list the process's state")?.file_name();
        numbers.extend(name.to_str().and_then(|name| name.parse::<i32>().ok()));
    }
    numbers.sort_unstable();
    Ok(numbers)
}

/// The value on the line `key: value`.
pub(crate) fn field<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    let mut lines = text.lines();
    lines.find_map(|line| Some(line.strip_prefix(key)?.strip_prefix(':')?.trim()))
}

/// The number on the line `key: number`.
pub(crate) fn number(text: &str, key: &str, radix: u32) -> Result<u64> {
    understood(field(text, key).and_then(|digits| u64::from_str_radix(digits, radix).ok()))
}

/// Turns a failure to parse into an error.
pub(crate) fn understood<T>(parsed: Option<T>) -> Result<T> {
    parsed
        .ok_or(io::ErrorKind::InvalidData)
        .step("understand /proc")
}
