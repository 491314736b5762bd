//! The interest list of an epoll descriptor.

use std::collections::BTreeMap;
use std::os::fd::RawFd;

use syscalls::Sysno;

use crate::injector::{Batch, int};

/// The events and the user's data, by watched descriptor and its inode.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Interests(BTreeMap<(RawFd, String), (u32, u64)>);

impl Interests {
    /// Reads the lines of `fdinfo` that look like `tfd: 5 events: 19 data: 5 pos:0 ino:8 sdev:e`.
    pub fn parse(info: &str) -> Option<Self> {
        let mut interests = BTreeMap::new();
        for line in info.lines().filter_map(|line| line.strip_prefix("tfd:")) {
            let fields: Vec<_> = line.split_whitespace().collect();
            let [fd, _, events, _, data, _, inode, ..] = fields[..] else {
                return None;
            };
            let events = u32::from_str_radix(events, 16).ok()?;
            let data = u64::from_str_radix(data, 16).ok()?;
            let key = (fd.parse().ok()?, inode.to_owned());
            // Two files under one number: a duplicate was registered, and then closed.
            if interests.insert(key, (events, data)).is_some() {
                return None;
            }
        }
        Some(Self(interests))
    }

    /// Whether any entry is one-shot, in which case `epoll_wait` alone can change the list.
    pub fn has_one_shots(&self) -> bool {
        let one_shot = libc::EPOLLONESHOT.cast_unsigned();
        self.0.values().any(|(events, _)| events & one_shot != 0)
    }

    /// Whether any entry is edge-triggered, and so remembers events.
    pub fn has_edges(&self) -> bool {
        self.edges().next().is_some()
    }

    /// Has each edge-triggered entry report its file afresh, if that is ready.
    pub fn raise_edges(&self, epoll: RawFd, batch: &mut Batch) {
        for ((fd, _), interest) in self.edges() {
            control(epoll, libc::EPOLL_CTL_MOD, *fd, *interest, batch);
        }
    }

    /// The edge-triggered entries. One-shots are left out, as restoring the list rearms them.
    fn edges(&self) -> impl Iterator<Item = (&(RawFd, String), &(u32, u64))> {
        let kind = |events: u32| events.cast_signed() & (libc::EPOLLET | libc::EPOLLONESHOT);
        let entries = self.0.iter();
        entries.filter(move |(_, (events, _))| kind(*events) == libc::EPOLLET)
    }

    /// Turns `current` into this list. Entries go by the process's own descriptor
    /// numbers, so it has to make the calls itself.
    pub fn restore(&self, current: &Self, epoll: RawFd, batch: &mut Batch) {
        for ((fd, _), interest) in current.without(self) {
            control(epoll, libc::EPOLL_CTL_DEL, *fd, *interest, batch);
        }
        for ((fd, _), interest) in self.without(current) {
            control(epoll, libc::EPOLL_CTL_ADD, *fd, *interest, batch);
        }
    }

    fn without(&self, other: &Self) -> impl Iterator<Item = (&(RawFd, String), &(u32, u64))> {
        let entries = self.0.iter();
        entries.filter(|(key, value)| other.0.get(key) != Some(value))
    }
}

fn control(epoll: RawFd, change: i32, fd: RawFd, (events, data): (u32, u64), batch: &mut Batch) {
    let event = batch.data(&[&events.to_ne_bytes()[..], &data.to_ne_bytes()].concat());
    batch.attempt(Sysno::epoll_ctl, &[int(epoll), int(change), int(fd), event]);
}
