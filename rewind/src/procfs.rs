//! Small readers of `/proc`.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;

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

/// Opens a process's memory, for reads and writes that ignore page protection.
pub(crate) fn open_memory(pid: Pid) -> Result<File> {
    let path = format!("/proc/{pid}/mem");
    let memory = File::options().read(true).write(true).open(path);
    memory.step("open the process's memory")
}

/// Fills `bytes` from a process's memory or page map.
pub(crate) fn read_at(file: &File, at: usize, bytes: &mut [u8], step: &'static str) -> Result<()> {
    file.read_exact_at(bytes, at as u64).step(step)
}

/// Writes all of `bytes` to a process's memory.
pub(crate) fn write_at(file: &File, at: usize, bytes: &[u8], step: &'static str) -> Result<()> {
    file.write_all_at(bytes, at as u64).step(step)
}

/// Counts the Unix sockets in the process's network namespace.
pub(crate) fn count_unix_sockets(pid: Pid) -> Result<usize> {
    Ok(read(pid, "net/unix")?.lines().skip(1).count())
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
    or_parse_error(field(text, key).and_then(|digits| u64::from_str_radix(digits, radix).ok()))
}

/// The fields of a `stat` file from the third on. The second is a name that the process chooses.
pub(crate) struct Stat(String);

impl Stat {
    pub fn read(file: &File) -> Result<Self> {
        let mut bytes = [0; 1280];
        let read = file.read_at(&mut bytes, 0);
        let length = read.step("read the process's state")?;
        let fields = bytes[..length].rsplit(|&byte| byte == b')').next();
        or_parse_error(fields.and_then(|fields| String::from_utf8(fields.to_vec()).ok())).map(Self)
    }

    /// The fields at these ascending positions, as proc(5) counts them.
    pub fn numbers<const N: usize>(&self, positions: [usize; N]) -> Result<[usize; N]> {
        let mut fields = (3..).zip(self.0.split_ascii_whitespace());
        let mut numbers = [0; N];
        for (number, wanted) in numbers.iter_mut().zip(positions) {
            let field = fields.find(|&(position, _)| position == wanted);
            *number = or_parse_error(field.and_then(|(_, digits)| digits.parse().ok()))?;
        }
        Ok(numbers)
    }
}

/// Turns a failure to parse into an error.
pub(crate) fn or_parse_error<T>(parsed: Option<T>) -> Result<T> {
    let parsed = parsed.ok_or(io::ErrorKind::InvalidData);
    parsed.step("understand /proc")
}
