//! One descriptor of the checkpoint, and the open file behind it.

use std::fs::{self, Metadata};
use std::mem::MaybeUninit;
use std::net::TcpStream;
use std::os::fd::{OwnedFd, RawFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::PathBuf;

use rustix::event::{PollFlags, Timespec};
use rustix::fs::{OFlags, SeekFrom};
use rustix::time::{Itimerspec, TimerfdTimerFlags, timerfd_gettime, timerfd_settime};
use syscalls::Sysno;

use super::epoll::Interests;
use super::pipe::Backlog;
use super::socket::{self, Socket};
use super::watches::Watches;
use super::{path_of, readiness, take_queued};
use crate::error::{Result, Step, irreversible};
use crate::files::inode::Attributes;
use crate::injector::{Batch, int};
use crate::policy::CONNECTION_OPTIONS;
use crate::sys::descriptor::socket_option;
use crate::{Pid, procfs};

const CAPTURE: &str = "examine a descriptor";
const RESTORE: &str = "restore a descriptor";

pub(super) struct OpenFile {
    pub number: RawFd,
    /// The supervisor's duplicate, which shares the offset, flags and queues.
    pub file: OwnedFd,
    pub kind: Kind,
    pub metadata: Metadata,
    /// The events that `poll` reported at the checkpoint.
    pub readiness: PollFlags,
    name: String,
    flags: OFlags,
    /// State that can be read back but not set, such as locks and seals.
    fixed_state: String,
    /// The values of [`CONNECTION_OPTIONS`]. Empty unless the file is a socket.
    options: Vec<Option<i32>>,
    pipe_size: Option<usize>,
    /// Kept for pipes and sockets, which have no path through which to restore them.
    attributes: Option<Attributes>,
}

pub(super) enum Kind {
    /// A device such as `/dev/null`, or the writing end of a pipe.
    Stateless,
    Seekable {
        offset: u64,
    },
    /// The reading end of a pipe.
    Pipe(Backlog),
    /// The writing end of a pipe that nobody reads, which has to stay empty.
    Readerless,
    Counter(u64),
    Epoll(Interests),
    Socket(Socket),
    /// A stopped timer, with the settings that it still remembers.
    Timer(TimerfdTimerFlags, Itimerspec),
    Inotify(Watches),
    /// A signal descriptor, whose mask has to stay as it is.
    Signals,
}

impl OpenFile {
    pub fn capture(pid: Pid, number: RawFd, links: &[&TcpStream]) -> Result<Self> {
        let file = super::duplicate(pid, number)?;
        let path = path_of(&file);
        let target = fs::read_link(&path).step(CAPTURE)?;
        let name = target.to_string_lossy().into_owned();
        let metadata = fs::metadata(&path).step(CAPTURE)?;
        let info = procfs::read(pid, &format!("fdinfo/{number}"))?;
        let (flags, file_type) = (flags_in(&info)?, metadata.file_type());
        let readable = readiness(&file).step(CAPTURE)?.contains(PollFlags::IN);
        let kind = match name.strip_prefix("anon_inode:") {
            Some("[eventfd]") => Kind::Counter(procfs::number(&info, "eventfd-count", 16)?),
            Some("[eventpoll]") => Kind::Epoll(procfs::or_parse_error(Interests::parse(&info))?),
            Some("[timerfd]")
                if !readable && procfs::field(&info, "it_value") == Some("(0, 0)") =>
            {
                let flags = procfs::number(&info, "settime flags", 8)?.try_into().ok();
                Kind::Timer(
                    procfs::or_parse_error(flags.map(TimerfdTimerFlags::from_bits_retain))?,
                    timerfd_gettime(&file).step(CAPTURE)?,
                )
            }
            Some("inotify") if !readable => Kind::Inotify(Watches::of(&file).step(CAPTURE)?),
            Some("[signalfd]") if !readable => Kind::Signals,
            Some(_) => irreversible!("init left descriptor {number} ({name}) in use"),
            None if flags.contains(OFlags::PATH) || file_type.is_char_device() => Kind::Stateless,
            None if file_type.is_fifo() && flags.contains(OFlags::WRONLY) => Kind::Stateless,
            None if file_type.is_fifo() => Kind::Pipe(Backlog::capture(&file).step(CAPTURE)?),
            None if file_type.is_socket() => match Socket::capture(&file, links).step(CAPTURE)? {
                socket @ Socket::Cut(_) => Kind::Socket(socket),
                _ if readable && !socket::is_at_end(&file).step(CAPTURE)? => {
                    irreversible!("init left unread data in socket {number}")
                }
                socket => Kind::Socket(socket),
            },
            None => Kind::Seekable {
                offset: procfs::number(&info, "pos", 10)?,
            },
        };
        let pathless = file_type.is_fifo() || file_type.is_socket();
        let attributes = pathless.then(|| Attributes::capture(&path, metadata.clone()));
        Ok(Self {
            number,
            kind,
            readiness: PollFlags::empty(),
            name,
            flags,
            fixed_state: fixed_state(&info, &file),
            options: connection_options(&file, &metadata),
            pipe_size: file_type
                .is_fifo()
                .then(|| rustix::pipe::fcntl_getpipe_size(&file).ok())
                .flatten(),
            attributes: attributes.transpose().step(CAPTURE)?,
            metadata,
            file,
        })
    }

    pub fn is_writable_file(&self) -> bool {
        self.metadata.is_file() && self.flags.intersects(OFlags::RWMODE)
    }

    /// If the file is a regular one with no name, a path to it under `/proc`.
    pub fn nameless_path(&self) -> Option<PathBuf> {
        let nameless = matches!(self.kind, Kind::Seekable { .. }) && self.metadata.nlink() == 0;
        (nameless && self.metadata.is_file()).then(|| path_of(&self.file))
    }

    /// Whether the file can change without a noticed call, in ways that only [`Self::inspect`]
    /// sees.
    pub fn needs_inspection(&self) -> bool {
        // Closing any descriptor of a file drops the process's POSIX locks on it.
        self.fixed_state.contains("lock:")
            || matches!(&self.kind, Kind::Epoll(interests) if interests.has_one_shots())
    }

    /// Restores the offset or the queued data, given what `poll` says now.
    pub fn restore_data(&self, now: PollFlags) -> Result<()> {
        let changed = now != self.readiness;
        match &self.kind {
            Kind::Seekable { offset } => {
                rustix::fs::seek(&self.file, SeekFrom::Start(*offset)).step(RESTORE)?;
            }
            Kind::Pipe(backlog) if changed || !backlog.is_empty() => {
                backlog.restore(&self.file).step(RESTORE)?;
            }
            Kind::Timer(flags, stopped) => {
                timerfd_settime(&self.file, *flags, stopped).step(RESTORE)?;
            }
            Kind::Readerless
                if rustix::io::ioctl_fionread(&self.file).is_ok_and(|bytes| bytes > 0) =>
            {
                return self.beyond_repair();
            }
            Kind::Counter(count) if changed || *count > 0 => {
                if now.contains(PollFlags::IN) {
                    rustix::io::read(&self.file, &mut [0; 8]).step(RESTORE)?;
                }
                // In semaphore mode a read takes only 1, so the counter cannot be emptied.
                if readiness(&self.file).step(RESTORE)?.contains(PollFlags::IN) {
                    return self.beyond_repair();
                }
                if *count > 0 {
                    rustix::io::write(&self.file, &count.to_ne_bytes()).step(RESTORE)?;
                }
            }
            // The socket may have been reconnected since the last rewind.
            Kind::Socket(socket @ Socket::Cut(_)) => socket.cut(&self.file).step(RESTORE)?,
            Kind::Socket(socket) if changed => socket.discard_input(&self.file).step(RESTORE)?,
            _ => {}
        }
        let comparable = !matches!(
            self.kind,
            Kind::Epoll(_) | Kind::Inotify(_) | Kind::Stateless | Kind::Socket(Socket::Datagram)
        );
        if changed && comparable && readiness(&self.file).step(RESTORE)? != self.readiness {
            return self.beyond_repair();
        }
        Ok(())
    }

    /// For an inotify descriptor, restores the watches and discards the events.
    pub fn restore_watches(&self) -> Result<()> {
        if let Kind::Inotify(watches) = &self.kind {
            if !watches.restore(&self.file).step(RESTORE)? {
                return self.beyond_repair();
            }
            take_queued(&self.file).step(RESTORE)?;
        }
        Ok(())
    }

    /// Restores an epoll descriptor's pending edges: none if the checkpoint had no events, and
    /// otherwise all, since the events cannot be listed without consuming them.
    pub fn restore_edges(&self, batch: &mut Batch) -> Result<()> {
        match &self.kind {
            Kind::Epoll(interests) if !self.readiness.is_empty() => {
                interests.raise_edges(self.number, batch);
            }
            Kind::Epoll(interests) if interests.has_edges() => {
                let mut events = [MaybeUninit::uninit(); 1024];
                let at_once = Timespec::default();
                rustix::event::epoll::wait(&self.file, &mut events, Some(&at_once))
                    .step(RESTORE)?;
            }
            _ => {}
        }
        Ok(())
    }

    /// Reads back flags, locks and the interest list, and restores what differs.
    /// Returns whether it left part of that to `batch`.
    pub fn inspect(&self, pid: Pid, batch: &mut Batch) -> Result<bool> {
        let info = procfs::read(pid, &format!("fdinfo/{}", self.number))?;
        if fixed_state(&info, &self.file) != self.fixed_state {
            irreversible!(
                "the request changed the locks or seals of {}, which init opened; end each transaction before returning",
                self.name
            );
        }
        if connection_options(&self.file, &self.metadata) != self.options {
            irreversible!(
                "the request called setsockopt on a descriptor that init opened, which cannot be undone; set the option in init"
            );
        }
        if let Some(size) = self.pipe_size {
            rustix::pipe::fcntl_setpipe_size(&self.file, size).step(RESTORE)?;
        }
        let changed = flags_in(&info)? ^ self.flags;
        if !changed.difference(OFlags::CLOEXEC).is_empty() {
            rustix::fs::fcntl_setfl(&self.file, self.flags).step(RESTORE)?;
        }
        let mut pending = changed.contains(OFlags::CLOEXEC);
        if pending {
            let close_on_exec = usize::from(self.flags.contains(OFlags::CLOEXEC));
            let args = [int(self.number), int(libc::F_SETFD), close_on_exec];
            batch.call(RESTORE, Sysno::fcntl, &args);
        }
        if let Kind::Epoll(interests) = &self.kind {
            let Some(current) = Interests::parse(&info) else {
                return self.beyond_repair();
            };
            interests.restore(&current, self.number, batch);
            pending |= current != *interests;
        }
        Ok(pending)
    }

    pub fn restore_attributes(&self) -> Result<()> {
        match &self.attributes {
            Some(attributes) => attributes.restore(&path_of(&self.file)).step(RESTORE),
            None => Ok(()),
        }
    }

    pub fn beyond_repair<T>(&self) -> Result<T> {
        let Self { number, name, .. } = self;
        irreversible!(
            "the request changed descriptor {number} ({name}), which init opened, beyond repair; open it in the handler instead"
        )
    }
}

fn flags_in(info: &str) -> Result<OFlags> {
    let bits = procfs::number(info, "flags", 8)?.try_into().ok();
    procfs::or_parse_error(bits.map(OFlags::from_bits_retain))
}

fn connection_options(file: &OwnedFd, metadata: &Metadata) -> Vec<Option<i32>> {
    let read = |option: &&[i32]| socket_option(file, option[0], option[1]).ok();
    match metadata.file_type().is_socket() {
        true => CONNECTION_OPTIONS.iter().map(read).collect(),
        false => Vec::new(),
    }
}

fn fixed_state(info: &str, file: &OwnedFd) -> String {
    const RESTORED: [&str; 6] = [
        "pos:",
        "flags:",
        "tfd:",
        "inotify wd:",
        "eventfd-count:",
        "scm_fds:",
    ];
    let is_fixed = |line: &&str| !RESTORED.iter().any(|key| line.starts_with(key));
    let fixed: String = info.lines().filter(is_fixed).collect();
    format!("{fixed} {:?}", rustix::fs::fcntl_get_seals(file))
}
