//! The class of each system call for a rewind, and the seccomp filters built from the classes.

mod filter;
#[cfg(test)]
mod manual;
mod table;

use std::os::fd::RawFd;

use syscalls::Sysno;

pub use self::filter::prepare;
pub(crate) use self::filter::watch_filter;
pub(crate) use self::table::CONNECTION_OPTIONS;
use self::table::{RULES, Rule};

/// The least size in bytes at which a new mapping is worth a stop, to serve it from the reserve.
pub(crate) const LENT_MAPPING: usize = 256 << 10;

/// The treatment of a system call.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Class {
    /// Leaves nothing behind but writes to memory. Never stops.
    Harmless,
    /// Undone by checks that every rewind makes. Never stops.
    Swept,
    /// Stops, so that the rewind knows what to undo.
    Noticed(Effect),
    /// Fails with `ENOSYS` from exec onward.
    Refused,
    /// Succeeds, but the process cannot be rewound. Names the facility for the user.
    Tainting(&'static str),
}

/// The state that a noticed call may change.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Effect {
    /// The address space, in the range that the arguments give.
    Mapping,
    /// Which file a descriptor of the checkpoint stands for.
    Closing,
    /// Which numbers stand for a file of the checkpoint.
    Duplicating,
    /// Makes a socket over which descriptors might be sent.
    UnixSocket,
    /// Flags, locks or an epoll set, all of which can be read back.
    Descriptor,
    /// Which files are in flight between Unix sockets.
    Message,
    /// An inode's mode, owner, times or extended attributes.
    Attributes,
    /// State that cannot be read back, of the descriptor in the first argument.
    Reconfiguring,
    /// The disposition of the signal in the first argument.
    Handler,
    /// Some task's pending signals.
    Signal,
    /// The calling thread's name or alternate stack.
    ThreadSettings,
    /// The working directory, the umask or the interval timers.
    ProcessSettings,
    /// Makes a POSIX timer.
    Timer,
    /// Some task's limits, niceness or affinity.
    Resources,
    /// Which futex a sleeping thread waits on.
    Waiters,
    /// Ends the calling thread.
    Exit,
    /// Resumes a sleep whose arguments the kernel remembers.
    Restart,
    /// Asks for a part of the vector state. A grant is permanent, so it fails unless init has it.
    VectorPermission,
    /// Taints if the calling thread is one of the checkpoint's.
    DiesWithThread,
    /// Taints unless the caller is a child process with memory of its own.
    DiesWithProcess,
}

/// A condition on the argument with the given index.
#[derive(Debug, Clone, Copy)]
enum When {
    Always,
    /// All 64 bits are zero.
    Null(u8),
    OneOf(u8, &'static [i32]),
    AnyBit(u8, i32),
    NoBit(u8, i32),
    /// A descriptor number that the checkpoint does not use.
    NewFd(u8),
    /// Two descriptor numbers that the checkpoint does not use.
    NewFds(u8, u8),
    /// A descriptor number above all of the checkpoint's, and one of these lists of values in the
    /// arguments that follow. It takes a noticed call to put one of init's files there.
    HighFd(u8, &'static [&'static [i32]]),
    /// The arguments of an `mmap` that replaces nothing, and that the reserve would not serve: it
    /// is small, or has an address or a file.
    UnlentMapping,
}

/// A system call on its way into the kernel.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Syscall {
    pub number: u64,
    pub args: [u64; 6],
}

impl Syscall {
    /// The call's number as the kernel reads it: the high half is ignored.
    pub fn sysno(&self) -> Option<Sysno> {
        Sysno::new(usize::try_from(self.number & u64::from(u32::MAX)).ok()?)
    }

    /// An argument as the kernel reads an `int`: the high half is ignored.
    #[allow(clippy::cast_possible_truncation)]
    pub fn int(&self, index: u8) -> i32 {
        self.args[usize::from(index)] as i32
    }

    /// An argument as an address or a length.
    #[allow(clippy::cast_possible_truncation)]
    pub fn word(&self, index: u8) -> usize {
        self.args[usize::from(index)] as usize
    }

    pub fn name(&self) -> String {
        let unknown = || format!("system call {}", self.number);
        self.sysno()
            .map_or_else(unknown, |sysno| sysno.name().to_owned())
    }

    /// Classifies the call. `kept_fds` are the checkpoint's descriptors.
    pub fn class(&self, kept_fds: &[RawFd]) -> Class {
        let is_new = |index| !kept_fds.contains(&self.int(index));
        let applies = |Rule(_, when, calls): &&Rule| {
            self.sysno().is_some_and(|sysno| calls.contains(&sysno))
                && match *when {
                    When::Always => true,
                    When::Null(index) => self.args[usize::from(index)] == 0,
                    When::OneOf(index, values) => values.contains(&self.int(index)),
                    When::AnyBit(index, bits) => self.int(index) & bits != 0,
                    When::NoBit(index, bits) => self.int(index) & bits == 0,
                    When::NewFd(index) => is_new(index),
                    When::NewFds(first, second) => is_new(first) && is_new(second),
                    When::HighFd(index, lists) => {
                        let follows = |list: &&[i32]| {
                            (index + 1..).zip(*list).all(|(at, it)| self.int(at) == *it)
                        };
                        self.int(index).cast_unsigned() > highest(kept_fds).cast_unsigned()
                            && lists.iter().any(follows)
                    }
                    When::UnlentMapping => {
                        let has = |flag| self.int(3) & flag != 0;
                        let is_plain = self.word(0) == 0 && has(libc::MAP_ANONYMOUS);
                        !has(libc::MAP_FIXED) && (self.word(1) < LENT_MAPPING || !is_plain)
                    }
                }
        };
        let class = RULES.iter().find(applies).map(|rule| rule.0);
        class.unwrap_or(Class::Tainting("an uncommon kernel facility"))
    }
}

fn highest(kept_fds: &[RawFd]) -> RawFd {
    kept_fds.iter().copied().max().unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn class(sysno: Sysno, args: [u64; 6]) -> Class {
        let number = sysno as u64;
        Syscall { number, args }.class(&[0, 1, 2])
    }

    /// The filters are unordered sets of rules, so they agree with the table only
    /// if refusals come first in it, and then all that runs without a stop.
    #[test]
    fn the_table_is_in_the_order_that_the_filters_assume() {
        let rank = |rule: &Rule| match rule.0 {
            Class::Refused => 0,
            Class::Harmless | Class::Swept => 1,
            Class::Noticed(_) | Class::Tainting(_) => 2,
        };
        assert!(RULES.is_sorted_by_key(rank));
    }

    #[test]
    fn no_rule_is_hidden_by_an_earlier_one() {
        let mut decided = Vec::new();
        for Rule(_, when, calls) in RULES {
            for call in *calls {
                assert!(!decided.contains(call), "{call} is already decided");
                if matches!(when, When::Always) {
                    decided.push(*call);
                }
            }
        }
    }

    #[test]
    fn every_system_call_has_a_class_for_any_arguments() {
        let decides = |call: &Sysno| {
            RULES
                .iter()
                .any(|Rule(_, when, calls)| matches!(when, When::Always) && calls.contains(call))
        };
        // `clone` has two conditional rules, which together cover all arguments.
        assert_eq!(
            Sysno::iter()
                .filter(|call| !decides(call))
                .collect::<Vec<_>>(),
            [Sysno::clone]
        );
    }

    #[test]
    fn high_bits_do_not_disguise_an_argument() {
        let closing = Class::Noticed(Effect::Closing);
        assert_eq!(class(Sysno::close, [1 << 32 | 1, 0, 0, 0, 0, 0]), closing);
        assert_eq!(class(Sysno::close, [3, 0, 0, 0, 0, 0]), Class::Swept);
        let handler = Class::Noticed(Effect::Handler);
        assert_eq!(
            class(Sysno::rt_sigaction, [2, 1 << 32, 0, 0, 0, 0]),
            handler
        );
    }

    #[test]
    fn high_bits_do_not_disguise_a_call() {
        let (number, args) = (1 << 32 | Sysno::ptrace as u64, [0; 6]);
        assert_eq!(Syscall { number, args }.class(&[]), Class::Refused);
    }

    #[test]
    fn what_the_table_does_not_know_taints() {
        let (number, args) = (9999, [0; 6]);
        assert!(matches!(
            Syscall { number, args }.class(&[]),
            Class::Tainting(_)
        ));
        assert!(matches!(class(Sysno::modify_ldt, args), Class::Tainting(_)));
    }
}
