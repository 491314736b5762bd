//! The checkpoint, and the order in which a rewind restores its parts.

use std::fs;
use std::io;
use std::net::TcpStream;
use std::path::Path;
use std::time::{Duration, Instant};

use syscalls::Sysno;

use crate::deadlines::Deadlines;
use crate::descriptors::{CutConnection, Descriptors};
use crate::error::{Error, Result, Step, irreversible};
use crate::files::inode::identity;
use crate::files::{Files, HeldInodes};
use crate::injector::{Injector, int};
use crate::memory::{Memory, Method, Tracker, regions};
use crate::settings::{self, Settings};
use crate::signals::{self, Signals};
use crate::sleepers::Sleepers;
use crate::threads::{Context, ThreadSettings};
use crate::tracer::HeaderCopies;
use crate::{Pid, policy, procfs};

/// The settings of a checkpoint.
#[derive(Debug, Clone, Copy)]
pub struct Options<'a> {
    /// A tracker that [works](Tracker::works) on this kernel.
    pub tracker: Tracker,
    /// The default method, unless this is a benchmark.
    pub method: Method,
    /// Every folder that the process can write to, as it sees them.
    pub scratch: &'a [&'a Path],
    /// The supervisor's ends of connections that are to stay up. They must be empty
    /// now, and each rewind empties them in both directions.
    pub links: &'a [&'a TcpStream],
}

/// The work of one rewind.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub struct Report {
    /// Pages written back.
    pub pages: usize,
    /// Resident pages that the request added and the rewind freed, give or take a few
    /// dozen. If every request has many, a warm-up may keep them.
    pub discarded_pages: usize,
    /// The time to stop the process's threads, and to end new ones.
    pub stopping: Duration,
    /// The time to find the written pages and the changed mappings.
    pub finding: Duration,
    /// The time to write the pages back.
    pub writing: Duration,
}

/// A process with a checkpoint. Dropping it kills the process.
///
/// Use it only on the thread that made it, which is the tracer. It collects the
/// status of every child of that thread.
pub struct Rewinder {
    injector: Injector,
    contexts: Vec<Context>,
    checkpoint: Checkpoint,
    /// Whether the process has not run since the checkpoint or the last rewind.
    is_pristine: bool,
}

struct Checkpoint {
    deadlines: Deadlines,
    threads: Vec<ThreadSettings>,
    sleepers: Sleepers,
    signals: Signals,
    settings: Settings,
    descriptors: Descriptors,
    files: Files,
    memory: Memory,
    cut_connections: Vec<CutConnection>,
}

impl Rewinder {
    /// Stops a child that was [prepared](crate::prepare), and takes its checkpoint.
    /// It stays stopped until [`Self::resume`].
    ///
    /// After an error the process carries on untraced, unless it has ended.
    pub fn checkpoint(pid: u32, options: &Options<'_>) -> Result<Self> {
        let pid = Pid::try_from(pid).map_err(io::Error::other);
        let pid = pid.step("trace the process")?;
        let mut injector = Injector::new(pid)?;
        let mut contexts = Vec::new();
        let checkpoint = injector.tracer.attach().and_then(|threads| {
            let captured = threads.into_iter().map(Context::capture);
            contexts = captured.collect::<Result<_>>()?;
            Checkpoint::capture(&contexts, options, &mut injector)
        });
        if let Err(ended @ Error::Ended(_)) = checkpoint {
            return Err(ended);
        }
        contexts.iter().try_for_each(Context::restore_registers)?;
        match checkpoint {
            Ok(mut checkpoint) => {
                checkpoint.sleepers.put_to_sleep(&mut injector.tracer)?;
                Ok(Self {
                    injector,
                    contexts,
                    checkpoint,
                    is_pristine: true,
                })
            }
            Err(error) => injector.tracer.detach().and(Err(error)),
        }
    }

    /// The connections that the checkpoint cut.
    pub fn cut_connections(&self) -> &[CutConnection] {
        &self.checkpoint.cut_connections
    }

    /// Connects a cut connection again, until the next rewind. Use it for a connection to the
    /// supervisor that a request may close.
    pub fn reconnect(&self, local_port: u16) -> Result<()> {
        let descriptors = &self.checkpoint.descriptors;
        descriptors.reconnect(local_port).step("reconnect a socket")
    }

    /// Lets the process run, after a checkpoint, a rewind or a pause.
    pub fn resume(&mut self) -> Result<()> {
        if std::mem::take(&mut self.is_pristine) {
            self.checkpoint.deadlines.postpone()?;
            self.checkpoint.descriptors.discard_late_datagrams()?;
        }
        self.injector.tracer.resume()
    }

    /// Stops the process and all of its descendants where they are.
    pub fn pause(&mut self) -> Result<()> {
        self.injector.tracer.hold()
    }

    /// Answers the tasks that are waiting for their tracer. It never blocks.
    pub fn service(&mut self) -> Result<()> {
        self.injector.tracer.service()
    }

    /// Stops the process and returns it to the checkpoint.
    pub fn rewind(&mut self) -> Result<Report> {
        self.is_pristine = true;
        let (injector, checkpoint) = (&mut self.injector, &mut self.checkpoint);
        let began = Instant::now();
        injector.tracer.hold()?;
        check_for_taint(injector)?;
        injector.end_new_tasks()?;
        checkpoint.sleepers.stop_disturbed(&mut injector.tracer)?;
        let stopping = began.elapsed();
        restore_awake(&self.contexts, injector, Context::restore_xstate)?;
        let report = checkpoint.restore(injector)?;
        restore_awake(&self.contexts, injector, Context::restore_registers)?;
        checkpoint.sleepers.put_to_sleep(&mut injector.tracer)?;
        check_for_taint(injector)?;
        Ok(Report { stopping, ..report })
    }

    /// Checks, after a rewind, that all memory and mappings equal the checkpoint's.
    /// It reads every private page, and does not rely on the tracker.
    pub fn verify(&self) -> Result<()> {
        self.checkpoint.memory.verify()
    }
}

fn restore_awake(
    contexts: &[Context],
    injector: &Injector,
    restore: fn(&Context) -> Result<()>,
) -> Result<()> {
    let is_awake = |context: &&Context| !injector.tracer.is_asleep(context.tid);
    contexts.iter().filter(is_awake).try_for_each(restore)
}

fn check_for_taint(injector: &Injector) -> Result<()> {
    let journal = &injector.tracer.journal;
    if let Some(cause) = &journal.taint {
        irreversible!("{cause}");
    }
    let changes = &journal.mappings;
    for span in injector.spans() {
        let touched = [&changes.replaced, &changes.reprotected, &changes.dropped];
        if touched.iter().any(|ranges| ranges.overlaps(span.clone())) {
            irreversible!(
                "the request altered the mappings that a rewind works from; change only memory that the function mapped itself"
            );
        }
    }
    Ok(())
}

impl Checkpoint {
    /// Every check that can refuse the checkpoint precedes any change that the process would
    /// notice.
    fn capture(
        contexts: &[Context],
        options: &Options<'_>,
        injector: &mut Injector,
    ) -> Result<Self> {
        let pid = injector.pid;
        let tids = || contexts.iter().map(|context| context.tid);
        check_prepared(pid)?;
        let deadlines = Deadlines::capture(pid, &tids().collect::<Vec<_>>())?;
        if signals::pending(tids())? != 0 {
            irreversible!("init left a signal pending");
        }
        let regions = regions::read(pid)?;
        let vdso = procfs::or_parse_error(regions.iter().find(|region| region.name == "[vdso]"))?;
        injector.install(vdso.span.clone())?;
        if has_children(injector)? {
            irreversible!("init left a child process running, or did not wait for one");
        }
        let threads = tids().map(|tid| ThreadSettings::capture(tid, injector));
        let threads = threads.collect::<Result<Vec<_>>>()?;
        let sleepers = match options.method {
            Method::Selective => Sleepers::find(pid, contexts)?,
            Method::Groundhog => Sleepers::default(),
        };
        let signals = Signals::capture(injector)?;
        let mut settings = Settings::capture(tids(), injector)?;
        let mut descriptors = Descriptors::capture(pid, options.links)?;

        let mut held = HeldInodes::default();
        descriptors.hold(&mut held);
        for tid in tids() {
            let folder = fs::metadata(format!("/proc/{tid}/cwd"));
            (held.pinned).insert(identity(&folder.step("find the working directory")?));
        }
        held.pinned
            .extend(regions.iter().filter_map(|region| region.file));
        let shared = regions.iter().filter(|region| region.is_shared());
        held.writable.extend(shared.filter_map(|it| it.file));
        let files = Files::capture(pid, options.scratch, &held)?;
        let memory = Memory::capture(options.tracker, options.method, &files.devices, injector)?;
        settings.capture_scheduling(tids().chain([memory.frozen_fork()]))?;

        let vector_permissions = vector_permissions(injector)?;
        injector.tracer.header_copies = Some(injector.header_copies()?);
        let tracer = &mut injector.tracer;
        tracer.watchlist.vector_permissions = vector_permissions;
        threads
            .iter()
            .for_each(|thread| tracer.keep(thread.tid, thread.exit_futex));
        tracer.journal = Default::default();
        tracer.watchlist.mapped = memory.mapped().clone();
        tracer.watchlist.partial_mappings = regions::partial_mappings(pid, &regions)?;
        tracer.watchlist.reserve = memory.reserve.clone();
        let committed = descriptors.commit(&mut tracer.watchlist);
        let cut_connections = committed.step("cut connections")?;
        install_watch_filter(injector)?;
        Ok(Self {
            deadlines,
            threads,
            sleepers,
            signals,
            settings,
            descriptors,
            files,
            memory,
            cut_connections,
        })
    }

    /// Undoes a request. Only the checkpoint's threads may be left, and they must be held.
    fn restore(&mut self, injector: &mut Injector) -> Result<Report> {
        let mut journal = std::mem::take(&mut injector.tracer.journal);
        let frozen_fork = self.memory.frozen_fork();
        let mut copies = injector.tracer.header_copies.iter_mut();
        (copies.try_for_each(HeaderCopies::wipe)).step("wipe the headers of messages")?;
        // Timers go first, as their signals could disturb the other repairs.
        if journal.timers {
            settings::delete_timers(injector)?;
        }
        // Early, since a lowered limit could make the other repairs fail.
        if journal.resources {
            self.settings.restore_resources(frozen_fork, injector)?;
        }
        for thread in &self.threads {
            if journal.thread_settings.contains(&thread.tid) {
                thread.restore(injector)?;
            }
        }
        if journal.process_settings {
            self.settings.restore_own_folders(injector)?;
        }
        if journal.child_processes {
            reap_children(injector)?;
        }

        // The repairs for ordinary requests share one batch, which is often empty.
        let mut batch = injector.batch();
        let began = Instant::now();
        let plan = self.memory.plan(&mut journal, &mut batch)?;
        let finding = began.elapsed();
        self.descriptors
            .close_new(injector.pid, &journal, &mut batch)?;
        self.signals.restore_handlers(journal.handlers, &mut batch);
        if journal.process_settings {
            self.settings.restore(&mut batch);
        }
        let output = injector.run(&batch)?;

        self.descriptors.restore(&journal, injector)?;
        let tids = self.threads.iter().map(|thread| thread.tid);
        self.signals
            .discard_pending(journal.sent_signals, tids, frozen_fork, injector)?;
        // Files precede memory, since mapped files are part of memory.
        self.files.restore(&journal)?;
        let spare_fd = self.descriptors.spare_number();
        let began = Instant::now();
        let (pages, discarded_pages) = self.memory.restore(plan, &output, spare_fd, injector)?;
        let writing = began.elapsed();
        self.descriptors.restore_observers(injector)?;
        Ok(Report {
            pages,
            discarded_pages,
            stopping: Duration::ZERO,
            finding,
            writing,
        })
    }
}

/// Checks what the table of system calls assumes.
fn check_prepared(pid: Pid) -> Result<()> {
    let status = procfs::read(pid, "status")?;
    let field = |key| procfs::field(&status, key).unwrap_or_default();
    let ids = |key| field(key).split_whitespace();
    let has_one = |key| ids(key).min() == ids(key).max();
    let unprivileged =
        procfs::number(&status, "CapPrm", 16)? == 0 && has_one("Uid") && has_one("Gid");
    let confined = procfs::field(&status, "Seccomp") == Some("2") && ids("NSsid").eq(ids("NSpid"));
    if !(unprivileged && confined) {
        irreversible!("the process is privileged, or was not prepared for a checkpoint");
    }
    Ok(())
}

/// The parts of the vector state that the process may use, or 0 on a kernel without such limits.
fn vector_permissions(injector: &mut Injector) -> Result<u64> {
    const ARCH_GET_XCOMP_PERM: usize = 0x1022;
    let mut batch = injector.batch();
    let place = batch.data(&[0; 8]);
    batch.attempt(Sysno::arch_prctl, &[ARCH_GET_XCOMP_PERM, place]);
    Ok(u64::from_ne_bytes(injector.run(&batch)?.bytes(place)))
}

fn has_children(injector: &mut Injector) -> Result<bool> {
    let flags = libc::WEXITED | libc::WNOHANG | libc::WNOWAIT | libc::__WALL;
    let mut batch = injector.batch();
    let wait = batch.attempt(Sysno::waitid, &[libc::P_ALL as usize, 0, 0, int(flags), 0]);
    Ok(injector.run(&batch)?.result(wait).is_ok())
}

/// Collects the children, which are all dead by now.
fn reap_children(injector: &mut Injector) -> Result<()> {
    let args = [int(-1), 0, int(libc::WNOHANG | libc::__WALL), 0];
    let mut batch = injector.batch();
    let [.., last] = [(); 8].map(|()| batch.attempt(Sysno::wait4, &args));
    loop {
        match injector.run(&batch)?.result(last) {
            Ok(0) => {
                irreversible!("a child process outlived the request; wait for it before returning")
            }
            Ok(_) => {}
            Err(error) if error.raw_os_error() == Some(libc::ECHILD) => return Ok(()),
            Err(error) => return Err(error).step("collect child processes"),
        }
    }
}

fn install_watch_filter(injector: &mut Injector) -> Result<()> {
    const STEP: &str = "install the seccomp filter";
    let filter = policy::watch_filter(&injector.tracer.watchlist.fds).step(STEP)?;
    let mut batch = injector.batch();
    let instructions = batch.data(&filter);
    let program = batch.words(&[filter.len() / size_of::<libc::sock_filter>(), instructions]);
    // `TSYNC | TSYNC_ESRCH`: on all threads, or with an error on none.
    const FLAGS: usize = 1 | 1 << 4;
    let args = [libc::SECCOMP_SET_MODE_FILTER as usize, FLAGS, program];
    batch.call(STEP, Sysno::seccomp, &args);
    injector.run(&batch).map(drop)
}
