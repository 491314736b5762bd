//! Settings of the whole process: folder, umask, timers, limits and scheduling.

use std::io;

use rustix::process::{getpriority_process, setpriority_process};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use syscalls::Sysno;

use crate::error::{Result, Step, irreversible};
use crate::injector::{Batch, Injector};
use crate::sys::descriptor::share_folders;
use crate::{PAGE, Pid, procfs};

const INTERVAL_TIMERS: usize = 3;
const DISARMED: [u8; 32] = [0; 32];
const LIMITS: usize = 16;

pub(crate) struct Settings {
    folder: Folder,
    /// The threads that do not share the main thread's folder.
    own_folders: Vec<(Pid, Folder)>,
    limits: [[u8; 16]; LIMITS],
    scheduling: Vec<Scheduling>,
}

struct Folder {
    /// The working directory, with its terminating zero.
    path: Vec<u8>,
    umask: usize,
}

struct Scheduling {
    task: Option<rustix::process::Pid>,
    nice: i32,
    cpus: CpuSet,
}

impl Folder {
    fn capture(tid: Pid, injector: &mut Injector) -> Result<Self> {
        const STEP: &str = "read the working directory";
        let mut batch = injector.batch();
        let path = batch.data(&[0; PAGE]);
        let getcwd = batch.call(STEP, Sysno::getcwd, &[path, PAGE]);
        let output = injector.run_in(tid, &batch)?;
        let umask = procfs::number(&procfs::read(tid, "status")?, "Umask", 8)?;
        Ok(Self {
            path: output.bytes::<PAGE>(path)[..output.result(getcwd).step(STEP)?].to_vec(),
            umask: procfs::or_parse_error(umask.try_into().ok())?,
        })
    }

    fn restore(&self, batch: &mut Batch) {
        let path = batch.data(&self.path);
        batch.call("restore the working directory", Sysno::chdir, &[path]);
        batch.call("restore the umask", Sysno::umask, &[self.umask]);
    }
}

impl Settings {
    pub fn capture(threads: impl Iterator<Item = Pid>, injector: &mut Injector) -> Result<Self> {
        const STEP: &str = "read the process's settings";
        let mut batch = injector.batch();
        let timers: [_; INTERVAL_TIMERS] = std::array::from_fn(|timer| {
            let place = batch.data(&DISARMED);
            batch.call(STEP, Sysno::getitimer, &[timer, place]);
            place
        });
        let limits = std::array::from_fn(|resource| {
            let place = batch.data(&[0; 16]);
            batch.call(STEP, Sysno::prlimit64, &[0, resource, 0, place]);
            place
        });
        let output = injector.run(&batch)?;
        let armed = timers.iter().any(|&timer| output.bytes(timer) != DISARMED);
        if armed || !procfs::read(injector.pid, "timers")?.is_empty() {
            irreversible!("init left a timer running (alarm, setitimer or timer_create)");
        }
        let pid = injector.pid;
        let apart = threads.filter(|&tid| !share_folders(pid, tid).unwrap_or(false));
        let own_folders = apart.map(|tid| Ok((tid, Folder::capture(tid, injector)?)));
        Ok(Self {
            own_folders: own_folders.collect::<Result<_>>()?,
            folder: Folder::capture(pid, injector)?,
            limits: limits.map(|place| output.bytes(place)),
            scheduling: Vec::new(),
        })
    }

    /// Notes the niceness and affinity of these tasks.
    pub fn capture_scheduling(&mut self, tasks: impl Iterator<Item = Pid>) -> Result<()> {
        let read = |task| {
            let (nice, cpus) = (getpriority_process(task)?, sched_getaffinity(task)?);
            Ok(Scheduling { task, nice, cpus })
        };
        let tasks = tasks.map(rustix::process::Pid::from_raw);
        let all: io::Result<_> = tasks.map(read).collect();
        self.scheduling = all.step("read the scheduling settings")?;
        Ok(())
    }

    /// Restores the working directories and umasks of the threads that have their own.
    pub fn restore_own_folders(&self, injector: &mut Injector) -> Result<()> {
        self.own_folders.iter().try_for_each(|(tid, folder)| {
            let mut batch = injector.batch();
            folder.restore(&mut batch);
            injector.run_in(*tid, &batch).map(drop)
        })
    }

    /// Restores the working directory and the umask, and disarms the timers.
    pub fn restore(&self, batch: &mut Batch) {
        self.folder.restore(batch);
        let disarmed = batch.data(&DISARMED);
        for timer in 0..INTERVAL_TIMERS {
            batch.call("disarm a timer", Sysno::setitimer, &[timer, disarmed, 0]);
        }
    }

    /// Restores limits and scheduling. That includes the frozen fork's: it has the same user, so a
    /// request could store data in its settings.
    pub fn restore_resources(&self, frozen_fork: Pid, injector: &mut Injector) -> Result<()> {
        for Scheduling { task, nice, cpus } in &self.scheduling {
            setpriority_process(*task, *nice).step("restore the niceness")?;
            sched_setaffinity(*task, cpus).step("restore the CPU affinity")?;
        }
        let mut batch = injector.batch();
        for (resource, limit) in self.limits.iter().enumerate() {
            let args = [0, resource, batch.data(limit), 0];
            let step = "raise a hard limit that the request lowered";
            batch.call(step, Sysno::prlimit64, &args);
        }
        injector.run(&batch)?;
        injector.run_in(frozen_fork, &batch).map(drop)
    }
}

/// Deletes all POSIX timers, as a checkpoint has none.
pub(crate) fn delete_timers(injector: &mut Injector) -> Result<()> {
    let mut batch = injector.batch();
    for line in procfs::read(injector.pid, "timers")?.lines() {
        if let Some(id) = procfs::field(line, "ID") {
            let id = procfs::or_parse_error(id.parse().ok())?;
            batch.call("delete a timer", Sysno::timer_delete, &[id]);
        }
    }
    injector.run(&batch).map(drop)
}
