//! The draws of entropy that a managed launcher cannot see: raw system calls, those of child
//! processes, and reads of the kernel's random files.

mod sys;

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use rustix::event::{PollFd, PollFlags};
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

use crate::sys::poll_one;

const RANDOM_FILES: [&str; 3] = [
    "/dev/urandom",
    "/dev/random",
    "/proc/sys/kernel/random/uuid",
];

/// Sets up the watch on a sandbox's first process, between its fork and its exec.
#[derive(Clone)]
pub(crate) struct Hook {
    files: Option<Arc<OwnedFd>>,
}

impl Hook {
    /// Without `is_judged`, draws are let through and not recorded.
    pub fn new(is_judged: bool) -> io::Result<Self> {
        let open = || inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).map(Arc::new);
        let files = is_judged.then(open).transpose()?;
        Ok(Self { files })
    }

    /// Starts the watch, and returns the seccomp listener. Call it as root, in the sandbox's root.
    pub fn install(&self) -> io::Result<OwnedFd> {
        if let Some(files) = &self.files {
            for path in RANDOM_FILES {
                inotify::add_watch(files, path, WatchFlags::OPEN | WatchFlags::ACCESS)?;
            }
        }
        sys::install_filter()
    }

    pub fn finish(self, listener: OwnedFd) -> Draws {
        Draws {
            listener: Some(listener),
            files: self.files,
            ..Draws::default()
        }
    }
}

#[derive(Default)]
pub(crate) struct Draws {
    /// The seccomp listener. A filter cannot be removed, so it is served while the function lives.
    listener: Option<OwnedFd>,
    /// An inotify descriptor on the random files, or `None` once draws no longer matter.
    files: Option<Arc<OwnedFd>>,
    /// A clause that describes the first draw that may have seeded a generator.
    pub first: Option<String>,
    /// The number of draws that may have seeded a generator.
    pub count: u32,
}

impl Draws {
    /// The descriptors to poll before [`Self::serve`].
    pub fn interests(&self) -> impl Iterator<Item = PollFd<'_>> {
        let all = self.listener.iter().chain(self.files.as_deref());
        all.map(|fd| PollFd::new(fd, PollFlags::IN))
    }

    /// Records new draws. `publish` gets each new count before the drawing thread continues.
    pub fn serve(&mut self, publish: impl Fn(u32)) {
        let (is_judged, first, count) = (self.files.is_some(), &mut self.first, &mut self.count);
        let mut note = |what: String| {
            first.get_or_insert(what);
            *count += 1;
            publish(*count);
        };
        if (self.files.as_ref()).is_some_and(|it| rustix::io::read(it, &mut [0; 4096]).is_ok()) {
            note("it read /dev/urandom or the like".to_owned());
        }
        let Some(listener) = &self.listener else {
            return;
        };
        let events = poll_one(listener, PollFlags::IN, Duration::ZERO);
        let events = events.unwrap_or(PollFlags::empty());
        if events.contains(PollFlags::IN) {
            sys::pass(listener, |call| {
                if is_judged && !is_harmless(call) {
                    note(format!("{} drew random bytes", name_drawing_code(call)));
                }
            });
        } else if events.contains(PollFlags::HUP) {
            self.listener = None;
        }
    }

    pub fn stop_judging(&mut self) {
        self.files = None;
    }
}

fn is_harmless(call: &libc::seccomp_notif) -> bool {
    let [_, length, flags, ..] = call.data.args;
    match (length, u32::try_from(flags & 0xff).unwrap_or_default()) {
        // A probe for the system call, and the hash seed of Rust's maps.
        (0, _) | (16, libc::GRND_INSECURE) => true,
        // The key of glibc's allocator, the name of a temporary file, and Python's hash seed.
        (8 | 24, libc::GRND_NONBLOCK) => caller(call)
            .is_some_and(|file| ["libc.so.6", "fcfaas_native.so"].contains(&file.as_str())),
        _ => false,
    }
}

/// Names the library that drew, or the program if that library is only libc or fcfaas's own.
fn name_drawing_code(call: &libc::seccomp_notif) -> String {
    let library = caller(call).filter(|it| !it.starts_with("libc.") && !it.starts_with("fcfaas"));
    library.unwrap_or_else(|| {
        let name = fs::read(format!("/proc/{}/comm", call.pid)).unwrap_or_default();
        format!("native code in {}", String::from_utf8_lossy(&name).trim())
    })
}

/// The name of the file whose code made the call.
fn caller(call: &libc::seccomp_notif) -> Option<String> {
    let maps = fs::read(format!("/proc/{}/maps", call.pid)).ok()?;
    String::from_utf8_lossy(&maps).lines().find_map(|line| {
        let mut bounds = line.split(['-', ' ']).map(|it| u64::from_str_radix(it, 16));
        let span = bounds.next()?.ok()?..bounds.next()?.ok()?;
        let (_, name) = line.rsplit_once('/')?;
        (span.contains(&call.data.instruction_pointer)).then(|| name.to_owned())
    })
}
