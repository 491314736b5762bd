//! Checkpoint and rewind of one Linux process, on a stock x86-64 kernel.
//!
//! A supervisor calls [`prepare`] in its child before exec, and later takes a
//! [`Rewinder::checkpoint`]. From then on it alternates [`Rewinder::resume`] and
//! [`Rewinder::rewind`], and calls [`Rewinder::service`] whenever `SIGCHLD` arrives.
//!
//! Rewinding fails closed. One table classifies every system call, and the seccomp
//! filters are generated from it; whatever cannot be undone is an error, after
//! which the process must be discarded.
//!
//! The supervisor is root. It promises that the process sees a read-only `/proc`
//! mounted with `hidepid`, and can write to no folder but [`Options::scratch`].

#[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
compile_error!("rewinding is implemented for x86-64 Linux only");

mod deadlines;
mod descriptors;
mod error;
mod files;
mod injector;
mod journal;
mod mappings;
mod memory;
mod policy;
mod procfs;
mod ranges;
mod rewinder;
mod settings;
mod signals;
mod sleepers;
mod sys;
mod threads;
mod tracer;

pub use descriptors::CutConnection;
pub use error::Error;
pub use memory::{Method, Tracker};
pub use policy::prepare;
pub use rewinder::{Options, Report, Rewinder};

/// A process or thread id, in the supervisor's PID namespace.
type Pid = libc::pid_t;

const PAGE: usize = 4096;
