//! The confinement of one function: namespaces, a cgroup, a user and a seccomp filter.
//!
//! The function is the agent's child, but the second process of its PID namespace,
//! since the first would ignore the signals that a program expects to die of.

mod cgroup;
mod command;
mod environment;
mod mounts;
mod peak;
mod sys;

use std::fs::{self, File};
use std::io::{self, PipeWriter, Read, Write};
use std::net::TcpListener;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ExitStatus};
use std::time::{Duration, Instant};

use fcfaas_protocol::FunctionSpec;
use nix::errno::Errno;
use nix::sched::{CloneFlags, setns, unshare};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::statvfs::fstatvfs;
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::{Gid, Pid, Uid, dup2_stdin, setgid, setgroups, sethostname, setuid};

pub(crate) use self::cgroup::Cgroup;
use self::peak::MemoryPeak;
use crate::channel::Channel;
use crate::credentials;
use crate::error::{self, Error, Result, Step};
use crate::failure::Failure;
use crate::logs::Logs;
use crate::network::{self, Forgetter, Interface};
use crate::platform::Layout;
use crate::runtime_api;

/// All that a function can write to.
pub(crate) const WRITABLE_FOLDERS: [&str; 2] = ["/tmp", "/dev/shm"];
/// Lambda's limit on processes and threads.
const MAX_TASKS: u64 = 1024;

/// A running function. Dropping it ends every process in it.
pub(crate) struct Sandbox {
    pub peak: MemoryPeak,
    pub has_interface: bool,
    pub forgetter: Option<Forgetter>,
    function: Child,
    cgroup: Cgroup,
    limit_mib: u32,
    /// Held so that its files can still be weighed once the function has died.
    tmp: Option<File>,
    _namespace: PidNamespace,
}

/// What the agent serves on the sandbox's loopback.
pub(crate) struct Listeners {
    pub runtime_api: TcpListener,
    pub credentials: credentials::Endpoint,
}

/// Ends with the pipe that its first process reads.
struct PidNamespace(Option<PipeWriter>);

impl Drop for PidNamespace {
    fn drop(&mut self) {
        self.0 = None;
        // A namespace lingers until its dead are collected, traced ones included.
        while waitpid(None, Some(WaitPidFlag::__WALL)) != Err(Errno::ECHILD) {}
    }
}

impl Sandbox {
    /// Starts the function, and returns the agent's sockets with it.
    /// The inner error is the function's fault, and the outer the agent's.
    pub fn start(
        spec: &FunctionSpec,
        layout: &Layout,
        logs: &Logs,
        channel: &mut Channel,
    ) -> Result<Result<(Self, Listeners), Failure>> {
        let interface = (spec.has_network && layout.has_interface).then(Interface::find);
        let interface = interface.transpose().step("find the network interface")?;
        let own = |kind| File::open(format!("/proc/self/ns/{kind}")).step("open a namespace");
        let home = [own("pid")?, own("net")?];
        unshare(CloneFlags::CLONE_NEWPID | CloneFlags::CLONE_NEWNET).step("create namespaces")?;
        let started = Self::start_here(spec, layout, logs, channel, interface);
        for namespace in home {
            setns(namespace, CloneFlags::empty()).step("leave the sandbox's namespaces")?;
        }
        started
    }

    fn start_here(
        spec: &FunctionSpec,
        layout: &Layout,
        logs: &Logs,
        channel: &mut Channel,
        interface: Option<Interface>,
    ) -> Result<Result<(Self, Listeners), Failure>> {
        let cgroup = Cgroup::with_limits(layout, spec.memory_limit_mib())?;
        let listeners = listen().step("set up the sandbox's loopback")?;
        let has_interface = interface.is_some();
        let installed = interface.map(|it| it.install(layout.station)).transpose();
        let forgetter = installed.step("set up the network interface")?.flatten();
        let reaper = sys::fork_reaper(|| channel.disown()).step("start the reaper")?;
        let namespace = PidNamespace(Some(reaper));

        // `spawn` reports only an errno, so the child explains itself on this pipe.
        let (mut complaints, mut complain) = io::pipe().step("create a pipe")?;
        let mut command =
            command::for_function(spec, &layout.code, !channel.credentials.is_empty())?;
        let program = command.get_program().display().to_string();
        command.stdout(logs.writer()?).stderr(logs.writer()?);
        let child = (spec.clone(), layout.clone(), cgroup.clone());
        sys::before_exec(&mut command, move || {
            let (spec, layout, cgroup) = &child;
            if let Err(error) = confine(spec, layout, cgroup) {
                let complaint = match error {
                    Error::Sandbox(reason) => reason,
                    other => error::chain(&other),
                };
                complain.write_all(complaint.as_bytes())?;
                return Err(Errno::ECANCELED.into());
            }
            mounts::enter_working_dir(command::working_dir(spec)).or_else(|errno| {
                complain.write_all(b"no working directory")?;
                Err(errno.into())
            })
        });
        let spawned = command.spawn();
        drop(command);
        let mut complaint = String::new();
        complaints
            .read_to_string(&mut complaint)
            .step("hear from the sandbox")?;
        let function = match spawned {
            Ok(function) => function,
            Err(error) if complaint.is_empty() => {
                return Ok(Err(Failure::InvalidEntrypoint(program, error)));
            }
            Err(error) if error.raw_os_error() == Some(libc::ECANCELED) => {
                return Err(Error::Sandbox(complaint));
            }
            Err(error) => {
                let working_dir = command::working_dir(spec).to_owned();
                return Ok(Err(Failure::InvalidWorkingDir(working_dir, error)));
            }
        };
        let sandbox = Self {
            tmp: File::open(format!("/proc/{}/root/tmp", function.id())).ok(),
            peak: cgroup.memory_peak(),
            has_interface,
            forgetter,
            function,
            cgroup,
            limit_mib: spec.memory_limit_mib(),
            _namespace: namespace,
        };
        Ok(Ok((sandbox, listeners)))
    }

    pub fn pid(&self) -> u32 {
        self.function.id()
    }

    /// How the function ended, if it has. Not for a function that is being traced.
    pub fn try_wait(&mut self) -> Result<Option<ExitStatus>> {
        self.function.try_wait().step("check on the function")
    }

    /// Why the function ended with this status.
    pub fn explain(&self, status: ExitStatus) -> Failure {
        // A shell that started the runtime passes the signal on as a status.
        let was_killed =
            status.signal() == Some(libc::SIGKILL) || status.code() == Some(128 + libc::SIGKILL);
        if !(was_killed && self.cgroup.ran_out_of_memory()) {
            return Failure::Exited(status);
        }
        let limit_mib = self.limit_mib;
        match self.tmp_used_mib() {
            Some(tmp_mib) if tmp_mib >= u64::from(limit_mib / 8) => {
                Failure::TmpFilledMemory { limit_mib, tmp_mib }
            }
            _ => Failure::OutOfMemory(limit_mib),
        }
    }

    fn tmp_used_mib(&self) -> Option<u64> {
        let usage = fstatvfs(self.tmp.as_ref()?).ok()?;
        let blocks = usage.blocks().saturating_sub(usage.blocks_free());
        Some((blocks * usage.fragment_size()) >> 20)
    }

    /// Whether the function is the only process here.
    pub fn is_alone(&self) -> bool {
        self.cgroup.processes().is_ok_and(|all| all.len() <= 1)
    }

    /// Whether the function is at its limit on processes and threads, or about to be.
    pub fn is_out_of_tasks(&self) -> bool {
        // A fork counts against the limit before it is listed, and every task may be in one.
        self.cgroup.task_count() >= MAX_TASKS / 2
    }

    /// Gives the function up to `patience` to block in all of its threads.
    pub fn settle(&self, patience: Duration) -> Result<()> {
        let deadline = Instant::now() + patience;
        while self.any_thread_in("RD")? && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(1));
        }
        Ok(())
    }

    /// Stops every process, and returns once none can run an instruction.
    pub fn stop(&self) -> Result<()> {
        loop {
            // Repeated, for a process that was forking or that another continued.
            self.signal_all(Signal::SIGSTOP)?;
            if !self.any_thread_in("RS")? {
                return Ok(());
            }
            std::thread::sleep(Duration::from_micros(200));
        }
    }

    pub fn resume(&self) -> Result<()> {
        self.signal_all(Signal::SIGCONT)
    }

    fn signal_all(&self, signal: Signal) -> Result<()> {
        for pid in self.cgroup.processes()? {
            match kill(pid, signal) {
                Err(Errno::ESRCH) => {}
                sent => sent.step("signal the function")?,
            }
        }
        Ok(())
    }

    /// Whether a thread is in one of these scheduler states, as `ps` spells them.
    fn any_thread_in(&self, states: &str) -> Result<bool> {
        let mut threads = self.cgroup.processes()?.into_iter().flat_map(thread_states);
        Ok(threads.any(|state| states.contains(state)))
    }
}

/// The states of a process's threads, leaving out those that end meanwhile.
fn thread_states(pid: Pid) -> impl Iterator<Item = char> {
    let threads = fs::read_dir(format!("/proc/{pid}/task"));
    threads.into_iter().flatten().filter_map(|thread| {
        let stat = fs::read(thread.ok()?.path().join("stat")).ok()?;
        let name_end = stat.iter().rposition(|&byte| byte == b')')?;
        stat.get(name_end + 2).copied().map(char::from)
    })
}

fn listen() -> io::Result<Listeners> {
    network::set_up_loopback()?;
    Ok(Listeners {
        runtime_api: TcpListener::bind(runtime_api::ADDRESS)?,
        credentials: credentials::Endpoint::bind()?,
    })
}

/// Turns the calling process, a fresh child of the agent, into the function's.
fn confine(spec: &FunctionSpec, layout: &Layout, cgroup: &Cgroup) -> Result<()> {
    cgroup.join()?;
    let namespaces = CloneFlags::CLONE_NEWNS
        | CloneFlags::CLONE_NEWIPC
        | CloneFlags::CLONE_NEWUTS
        | CloneFlags::CLONE_NEWCGROUP;
    unshare(namespaces).step("create namespaces")?;
    sethostname("localhost").step("set the host name")?;
    mounts::enter(layout, spec)?;
    File::open("/dev/null")
        .and_then(|null| Ok(dup2_stdin(null)?))
        .step("open standard input")?;
    sys::close_others_on_exec().step("close descriptors")?;
    SigSet::empty().thread_set_mask().step("unblock signals")?;
    for (resource, wanted) in [
        (Resource::RLIMIT_NOFILE, 1024),
        (Resource::RLIMIT_NPROC, MAX_TASKS),
        (Resource::RLIMIT_CORE, 0),
    ] {
        let limit = getrlimit(resource).step("read a limit")?.1.min(wanted);
        setrlimit(resource, limit, limit).step("set a limit")?;
    }
    setgroups(&[]).step("drop groups")?;
    setgid(Gid::from_raw(layout.uid)).step("change group")?;
    setuid(Uid::from_raw(layout.uid)).step("change user")?;
    fcfaas_rewind::prepare().step("install the seccomp filter")
}
