//! The watches of an inotify descriptor.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use rustix::fs::inotify;

/// The inode and event mask of each watch, by watch number.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Watches(BTreeMap<i32, String>);

impl Watches {
    /// Reads the lines of `fdinfo` that look like `inotify wd:1 ino:2 sdev:1c mask:2`.
    pub fn of(file: &OwnedFd) -> io::Result<Self> {
        let info = fs::read_to_string(format!("/proc/self/fdinfo/{}", file.as_raw_fd()))?;
        let lines = info.lines().filter_map(|it| it.strip_prefix("inotify wd:"));
        let watches = lines.map(|line| {
            let (number, details) = line.split_once(' ')?;
            Some((i32::from_str_radix(number, 16).ok()?, details.to_owned()))
        });
        let watches = watches.collect::<Option<_>>();
        watches.map(Self).ok_or(io::ErrorKind::InvalidData.into())
    }

    /// Removes the newer watches, and returns whether the rest are unchanged. A removed watch
    /// cannot be brought back under its old number.
    pub fn restore(&self, file: &OwnedFd) -> io::Result<bool> {
        let current = Self::of(file)?.0.into_iter();
        let (old, new): (BTreeMap<_, _>, _) =
            current.partition(|(number, _)| self.0.contains_key(number));
        for number in new.into_keys() {
            inotify::remove_watch(file, number)?;
        }
        Ok(old == self.0)
    }
}
