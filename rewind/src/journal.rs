//! A record of the state that noticed system calls may have changed since the last rewind.
//!
//! A call is recorded before it runs, and whether or not it succeeds. Undoing is
//! idempotent, so recording too much costs only time.

use std::collections::BTreeSet;
use std::os::fd::{OwnedFd, RawFd};

use syscalls::Sysno;

use crate::mappings::{MappingChanges, Reserve};
use crate::policy::{Class, Effect, Syscall};
use crate::procfs::count_unix_sockets;
use crate::ranges::{Ranges, Span};
use crate::sys::descriptor::is_same_file;
use crate::{PAGE, Pid};

/// The parts of the checkpoint that decide whether a call matters.
#[derive(Default)]
pub(crate) struct Watchlist {
    pub mapped: Ranges,
    /// Mappings that could be grown over memory that no rewind restores.
    pub partial_mappings: Ranges,
    pub reserve: Option<Reserve>,
    pub fds: Vec<RawFd>,
    /// Open files with state that cannot be read back, and whether each is a cut connection.
    pub opaque_files: Vec<(OwnedFd, bool)>,
    pub has_unix_sockets: bool,
    /// A bit for each part of the vector state that the process may use.
    pub vector_permissions: u64,
}

/// The task that made a call.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Caller {
    pub tid: Pid,
    /// Whether the task is one of the checkpoint's threads.
    pub kept: bool,
    /// Whether the task is a thread of the process, old or new.
    pub thread: bool,
    pub shares_memory: bool,
    /// Whether no other task could run during the call.
    pub alone: bool,
}

/// Evidence of a race. A call is checked before the kernel looks up its descriptor. In between,
/// another task could put one of init's files under that number, but only through a second
/// descriptor for it: a duplicate, or one sent over a Unix socket.
#[derive(Debug, Default)]
struct Race {
    reconfigured_beside_threads: bool,
    duplicated: bool,
    made_unix_socket: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Journal {
    /// Why no rewind is possible. The first cause is kept.
    pub taint: Option<String>,
    pub mappings: MappingChanges,
    pub closed_fds: bool,
    /// Also set if one of init's files may have a second number, under which calls go unnoticed.
    pub changed_fds: bool,
    pub changed_attributes: bool,
    pub sent_messages: bool,
    /// Whether some socket may have `SO_LINGER`.
    pub lingering: bool,
    race: Race,
    /// A bit for each signal whose disposition may differ, signal 1 lowest.
    pub handlers: u64,
    pub sent_signals: bool,
    pub thread_settings: BTreeSet<Pid>,
    pub process_settings: bool,
    pub timers: bool,
    pub resources: bool,
    pub child_processes: bool,
    pub moved_waiters: bool,
}

impl Journal {
    pub fn taint(&mut self, cause: impl Into<String>) {
        self.taint.get_or_insert_with(|| cause.into());
    }

    /// Whether a file may have been sent over a Unix socket.
    pub fn passed_files(&self) -> bool {
        self.sent_messages && self.race.duplicated
    }

    pub fn note_handler(&mut self, signal: i32) {
        if (1..=64).contains(&signal) {
            self.handlers |= 1 << (signal - 1);
        }
    }

    pub fn record(&mut self, call: &Syscall, class: Class, caller: Caller, watched: &Watchlist) {
        let effect = match class {
            Class::Harmless | Class::Swept | Class::Refused => return,
            Class::Tainting(facility) => return self.taint_with(call, facility),
            Class::Noticed(effect) => effect,
        };
        match effect {
            // Even a child's copy of the mapping leads to the same memory.
            Effect::Mapping
                if call.sysno() == Some(Sysno::mremap)
                    && watched.partial_mappings.contains(call.word(0)) =>
            {
                self.taint_with(call, "shared memory that init mapped only in part");
            }
            Effect::Mapping if caller.shares_memory => self.record_mapping(call, &watched.mapped),
            Effect::Closing if caller.kept && unshares_descriptors(call) => {
                self.taint_with(call, "a descriptor table for one thread");
            }
            Effect::Closing => self.closed_fds = true,
            Effect::Descriptor => self.changed_fds = true,
            Effect::Duplicating => {
                self.changed_fds = true;
                self.closed_fds |= matches!(call.sysno(), Some(Sysno::dup2 | Sysno::dup3))
                    && watched.fds.contains(&call.int(1));
                let mut files = watched.opaque_files.iter();
                self.race.duplicated |=
                    files.any(|(file, _)| first_argument_is(call, caller, file));
            }
            // The new socket may be used by a `sendmsg` that has already passed its check.
            Effect::UnixSocket => {
                self.race.made_unix_socket = true;
                self.race.duplicated |= self.sent_messages;
            }
            Effect::Message => {
                (self.sent_messages, self.changed_fds) = (true, true);
                self.race.duplicated |= (self.race.made_unix_socket || watched.has_unix_sockets)
                    && !matches!(count_unix_sockets(caller.tid), Ok(0));
            }
            Effect::Attributes => self.changed_attributes = true,
            Effect::Reconfiguring => self.record_reconfiguring(call, caller, watched),
            Effect::Handler if caller.shares_memory => self.note_handler(call.int(0)),
            Effect::Signal => self.sent_signals = true,
            Effect::ThreadSettings if caller.kept => _ = self.thread_settings.insert(caller.tid),
            Effect::ProcessSettings => self.process_settings = true,
            Effect::Timer => self.timers = true,
            Effect::Resources => self.resources = true,
            Effect::Waiters => self.moved_waiters = true,
            Effect::DiesWithThread if caller.kept => {
                self.taint_with(call, "a lasting thread setting")
            }
            Effect::DiesWithProcess if caller.thread || caller.shares_memory => {
                self.taint_with(call, "a lasting process setting");
            }
            // These end with their task, or the tracer handles them.
            Effect::Mapping
            | Effect::Handler
            | Effect::ThreadSettings
            | Effect::DiesWithThread
            | Effect::DiesWithProcess
            | Effect::VectorPermission
            | Effect::Exit
            | Effect::Restart => {}
        }
        if self.race.reconfigured_beside_threads && self.race.duplicated {
            self.taint(
                "the request set up sockets while other threads ran, and also duplicated one of \
                 init's sockets or sent descriptors over a Unix socket. A rewind cannot then tell \
                 whether init's socket changed; open that socket in the handler instead",
            );
        }
    }

    fn taint_with(&mut self, call: &Syscall, facility: &str) {
        let name = call.name();
        self.taint(format!(
            "the request used {facility} ({name}), which cannot be undone"
        ));
    }

    fn record_reconfiguring(&mut self, call: &Syscall, caller: Caller, watched: &Watchlist) {
        self.race.reconfigured_beside_threads |= !caller.alone;
        match (call.sysno(), call.int(1), call.int(2)) {
            (Some(Sysno::setsockopt), libc::SOL_SOCKET, libc::SO_LINGER) => self.lingering = true,
            // A flow label outlives its socket.
            (Some(Sysno::setsockopt), libc::IPPROTO_IPV6, libc::IPV6_FLOWLABEL_MGR) => {
                self.taint_with(call, "IPv6 flow labels");
            }
            _ => {}
        }
        let hit = watched.opaque_files.iter().any(|(file, shut_down)| {
            let moot = *shut_down && call.sysno() == Some(Sysno::shutdown);
            !moot && first_argument_is(call, caller, file)
        });
        if hit {
            let name = call.name();
            self.taint(format!(
                "the request called {name} on a descriptor that init opened, which cannot be undone; open it in the handler instead"
            ));
        }
    }

    fn record_mapping(&mut self, call: &Syscall, mapped: &Ranges) {
        let span =
            |address, length| mapped.within(whole_pages(call.word(address), call.word(length)));
        let changes = &mut self.mappings;
        changes.any = true;
        match call.sysno() {
            Some(Sysno::mmap) if call.int(3) & libc::MAP_FIXED == 0 => {}
            Some(Sysno::brk) if call.word(0) == 0 => {}
            Some(Sysno::brk) => {
                let lowest = changes.lowest_break.get_or_insert(usize::MAX);
                *lowest = call.word(0).min(*lowest);
            }
            Some(Sysno::mprotect) if call.int(2) & libc::PROT_GROWSDOWN != 0 => {
                self.taint_with(call, "a change to the protection of its whole stack");
            }
            Some(Sysno::mprotect) => changes.reprotected.extend(span(0, 1)),
            Some(Sysno::madvise) if only_drops_pages(call.int(2)) => {
                changes.dropped.extend(span(0, 1));
            }
            Some(Sysno::mremap) if call.int(3) & libc::MREMAP_FIXED != 0 => {
                changes.replaced.extend(span(0, 1).chain(span(4, 2)));
            }
            _ => changes.replaced.extend(span(0, 1)),
        }
    }
}

/// Whether a call's first argument is a descriptor of `file`. Returns true if that is unknown.
fn first_argument_is(call: &Syscall, caller: Caller, file: &OwnedFd) -> bool {
    is_same_file(caller.tid, call.int(0), file).unwrap_or(true)
}

fn unshares_descriptors(call: &Syscall) -> bool {
    call.sysno() == Some(Sysno::close_range)
        && call.int(2).cast_unsigned() & libc::CLOSE_RANGE_UNSHARE != 0
}

fn only_drops_pages(advice: i32) -> bool {
    use libc::{MADV_DONTNEED, MADV_FREE, MADV_PAGEOUT, MADV_REMOVE};
    [MADV_DONTNEED, MADV_FREE, MADV_REMOVE, MADV_PAGEOUT].contains(&advice)
}

fn whole_pages(address: usize, length: usize) -> Span {
    let end = address.saturating_add(length).saturating_add(PAGE - 1);
    address / PAGE * PAGE..end / PAGE * PAGE
}
