//! Detects changes to the checkpoint's inodes through inotify, at no cost to the process.

use std::collections::BTreeSet;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;

/// A write through a mapping raises no event, but closing the file behind it does.
const CHANGES: WatchFlags = WatchFlags::ALL_EVENTS
    .difference(WatchFlags::ACCESS)
    .difference(WatchFlags::OPEN)
    .difference(WatchFlags::CLOSE_NOWRITE)
    .union(WatchFlags::DONT_FOLLOW);

/// Stands for one watched inode.
pub(super) type Watch = i32;

/// Holds `None` if the kernel gave no inotify descriptor. Every inode then counts as changed.
pub(super) struct Watcher(Option<OwnedFd>);

impl Watcher {
    pub fn new() -> Self {
        Self(inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok())
    }

    pub fn watch(&self, path: &Path) -> Option<Watch> {
        inotify::add_watch(self.0.as_ref()?, path, CHANGES).ok()
    }

    /// The watches that fired since the last call, or `None` if events were lost.
    pub fn take_changes(&self) -> Option<BTreeSet<Watch>> {
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut reader = inotify::Reader::new(self.0.as_ref()?, &mut buffer);
        let (mut fired, mut complete) = (BTreeSet::new(), true);
        loop {
            match reader.next() {
                Ok(event) => {
                    complete &= !event.events().contains(ReadFlags::QUEUE_OVERFLOW);
                    fired.insert(event.wd());
                }
                Err(errno) => return (complete && errno == Errno::AGAIN).then_some(fired),
            }
        }
    }
}
