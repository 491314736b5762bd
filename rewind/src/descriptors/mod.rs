//! The descriptor table, and the state of the open files in it.
//!
//! The supervisor holds a duplicate of each descriptor of the checkpoint. That keeps
//! the file alive if a request closes it, and lets most state be restored from outside.

mod epoll;
pub(crate) mod handover;
mod open_file;
mod pipe;
mod socket;
mod watches;

use std::fs::File;
use std::io;
use std::net::TcpStream;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::PathBuf;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::sockopt::set_socket_linger;
use rustix::process::{PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};
use syscalls::Sysno;

use self::open_file::{Kind, OpenFile};
pub use self::socket::CutConnection;
use self::socket::Socket;
use crate::error::{Result, Step, irreversible};
use crate::files::HeldInodes;
use crate::files::inode::identity;
use crate::injector::{Batch, Injector, int};
use crate::journal::{Journal, Watchlist};
use crate::sys::descriptor::is_same_file;
use crate::{Pid, procfs};

const POLLED: PollFlags = PollFlags::IN.union(PollFlags::PRI).union(PollFlags::RDHUP);

pub(crate) struct Descriptors {
    /// In the order of their numbers.
    files: Vec<OpenFile>,
    /// `/proc/PID/fd`, whose size is the number of open descriptors.
    listing: File,
    unix_sockets: usize,
}

impl Descriptors {
    pub fn capture(pid: Pid, links: &[&TcpStream]) -> Result<Self> {
        let numbers = procfs::numbers(pid, "fd")?.into_iter();
        let files = numbers.map(|number| OpenFile::capture(pid, number, links));
        let mut files: Vec<_> = files.collect::<Result<_>>()?;
        mark_readerless_pipes(&mut files, pid)?;
        Ok(Self {
            files,
            listing: procfs::open(pid, "fd")?,
            unix_sockets: procfs::count_unix_sockets(pid)?,
        })
    }

    /// The lowest descriptor number above all of the checkpoint's.
    pub fn spare_number(&self) -> RawFd {
        self.files.last().map_or(0, |open| open.number + 1)
    }

    /// Adds the inodes that the descriptors hold.
    pub fn hold(&self, held: &mut HeldInodes) {
        for open in &self.files {
            held.pinned.insert(identity(&open.metadata));
            held.writable
                .extend(open.is_writable_file().then(|| identity(&open.metadata)));
            held.nameless.extend(open.nameless_path());
        }
    }

    /// Cuts the outbound connections, and returns them. Then records the descriptors' state as the
    /// one to restore, and adds them to the watchlist.
    pub fn commit(&mut self, watchlist: &mut Watchlist) -> io::Result<Vec<CutConnection>> {
        let mut cut = Vec::new();
        watchlist.has_unix_sockets = self.unix_sockets > 0;
        for open in &self.files {
            watchlist.fds.push(open.number);
            let mut is_cut = false;
            if let Kind::Socket(socket @ Socket::Cut(connection)) = &open.kind {
                socket.cut(&open.file)?;
                if !cut.contains(connection) {
                    cut.push(*connection);
                }
                is_cut = true;
            }
            if let Kind::Socket(Socket::Datagram) = open.kind {
                socket::bind_if_unbound(&open.file)?;
            }
            // Discard the events that copying the scratch files raised.
            if let Kind::Inotify(_) = open.kind {
                take_queued(&open.file)?;
            }
            if matches!(open.kind, Kind::Socket(_) | Kind::Signals) {
                let file = open.file.try_clone()?;
                watchlist.opaque_files.push((file, is_cut));
            }
        }
        for open in &mut self.files {
            open.readiness = readiness(&open.file)?;
        }
        Ok(cut)
    }

    pub fn reconnect(&self, port: u16) -> io::Result<()> {
        // One socket may have several descriptors, and must be dialled only once.
        let found = self.files.iter().find_map(|open| match &open.kind {
            Kind::Socket(Socket::Cut(cut)) if cut.local.port() == port => {
                Some((&open.file, cut.peer))
            }
            _ => None,
        });
        found.map_or(Ok(()), |(file, peer)| socket::reconnect(file, peer))
    }

    /// Discards the answers to earlier requests that have come since the rewind.
    pub fn discard_late_datagrams(&self) -> Result<()> {
        for open in &self.files {
            if let Kind::Socket(socket @ Socket::Datagram) = &open.kind {
                socket.discard_input(&open.file).step("drain a socket")?;
            }
        }
        Ok(())
    }

    /// Adds the closing of new descriptors to `batch`, if there can be any.
    pub fn close_new(&self, pid: Pid, journal: &Journal, batch: &mut Batch) -> Result<()> {
        let count = self.listing.metadata().step("count descriptors")?.len();
        // Before Linux 6.2 the size is always zero.
        if count == self.files.len() as u64 && count > 0 && !journal.closed_fds {
            return Ok(());
        }
        if journal.lingering {
            // Turn `SO_LINGER` off, or a close could block for as long as the request chose.
            for number in procfs::numbers(pid, "fd")? {
                if !self.files.iter().any(|open| open.number == number) {
                    let _not_a_socket = set_socket_linger(duplicate(pid, number)?, None);
                }
            }
        }
        let mut first = 0;
        let numbers = self.files.iter().map(|open| int(open.number));
        for kept in numbers.chain([int(-1)]) {
            if first < kept {
                let args = [first, kept - 1, 0];
                batch.call("close new descriptors", Sysno::close_range, &args);
            }
            first = kept + 1;
        }
        Ok(())
    }

    /// Restores the checkpoint's descriptors, once the new ones are closed.
    pub fn restore(&self, journal: &Journal, injector: &mut Injector) -> Result<()> {
        if journal.closed_fds {
            self.reinstall(injector)?;
        }
        let files = self.files.iter().map(|open| &open.file);
        let mut polled: Vec<_> = files.map(|file| PollFd::new(file, POLLED)).collect();
        poll(&mut polled, Some(&Timespec::default())).step("poll descriptors")?;
        for (open, polled) in self.files.iter().zip(&polled) {
            open.restore_data(polled.revents())?;
        }
        for open in &self.files {
            if let Kind::Socket(socket) = &open.kind {
                socket.settle(&open.file)?;
            }
            if journal.changed_attributes {
                open.restore_attributes()?;
            }
            if journal.changed_fds || journal.closed_fds || open.needs_inspection() {
                let mut batch = injector.batch();
                if open.inspect(injector.pid, &mut batch)? {
                    injector.run(&batch)?;
                    if open.inspect(injector.pid, &mut batch)? {
                        return open.beyond_repair();
                    }
                }
            }
        }
        // A Unix socket that was sent over itself outlives its descriptors, with its queued data.
        if journal.sent_messages && procfs::count_unix_sockets(injector.pid)? > self.unix_sockets {
            irreversible!(
                "the request left a Unix socket in flight, which cannot be undone; receive every descriptor that is sent"
            );
        }
        Ok(())
    }

    /// Restores the inotify and epoll descriptors. This comes last, since they also report the
    /// rewind's own changes, such as the name of a file that it removes.
    pub fn restore_observers(&self, injector: &mut Injector) -> Result<()> {
        self.files.iter().try_for_each(OpenFile::restore_watches)?;
        let mut batch = injector.batch();
        for open in &self.files {
            open.restore_edges(&mut batch)?;
        }
        injector.run(&batch).map(drop)
    }

    fn reinstall(&self, injector: &mut Injector) -> Result<()> {
        let mut missing = Vec::new();
        for open in &self.files {
            if !is_same_file(injector.pid, open.number, &open.file).step("compare descriptors")? {
                missing.push((open.number, open.file.as_fd()));
            }
        }
        match self.files.last() {
            Some(last) if !missing.is_empty() => handover::install(&missing, last.number, injector),
            _ => Ok(()),
        }
    }
}

/// Marks the pipes of which the process holds only the writing end. They can still carry data to a
/// later request, since the process can reopen its own pipe to read.
fn mark_readerless_pipes(files: &mut [OpenFile], pid: Pid) -> Result<()> {
    let process = std::fs::metadata(format!("/proc/{pid}"));
    let owner = process.step("find the process's user")?.uid();
    let readers = files
        .iter()
        .filter(|open| matches!(open.kind, Kind::Pipe(_)));
    let read: Vec<_> = readers.map(|open| identity(&open.metadata)).collect();
    for open in files {
        let is_own_pipe = open.metadata.file_type().is_fifo() && open.metadata.uid() == owner;
        if is_own_pipe && !read.contains(&identity(&open.metadata)) {
            open.kind = Kind::Readerless;
        }
    }
    Ok(())
}

/// A descriptor of our own for one of the process's open files.
pub(crate) fn duplicate(pid: Pid, number: RawFd) -> Result<OwnedFd> {
    let pid = procfs::or_parse_error(rustix::process::Pid::from_raw(pid))?;
    let process = pidfd_open(pid, PidfdFlags::empty());
    let file = process.and_then(|process| pidfd_getfd(process, number, PidfdGetfdFlags::empty()));
    file.step("duplicate a descriptor")
}

fn path_of(file: &OwnedFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

/// Reads only the bytes already queued, since the shared open file may be a blocking one.
fn take_queued(file: &OwnedFd) -> io::Result<Vec<u8>> {
    let queued = rustix::io::ioctl_fionread(file)?;
    let mut bytes = vec![0; usize::try_from(queued).map_err(io::Error::other)?];
    let mut taken = 0;
    while taken < bytes.len() {
        match rustix::io::read(file, &mut bytes[taken..])? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            count => taken += count,
        }
    }
    Ok(bytes)
}

fn readiness(file: &OwnedFd) -> io::Result<PollFlags> {
    let mut polled = [PollFd::new(file, POLLED)];
    poll(&mut polled, Some(&Timespec::default()))?;
    Ok(polled[0].revents())
}
