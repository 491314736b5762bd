//! The confinement of one function: namespaces, a cgroup, a user and a seccomp filter.
//!
//! The function is the agent's child, but the second process of its PID namespace,
//! since the first would ignore the signals that a program expects to die of.

mod cgroup;
mod command;
mod environment;
mod furnishing;
mod jvm;
mod lanes;
mod memory;
mod mounts;
mod peak;
mod processes;

use std::fs::File;
use std::io::{self, PipeWriter};
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};

use fcfaas_protocol::FunctionSpec;
use rustix::io::{Errno, FdFlags, fcntl_setfd};
use rustix::process::{self, Gid, Pid, Resource, Rlimit, Signal, Uid, WaitOptions};
use rustix::thread::{self, UnshareFlags};

pub(crate) use self::cgroup::Cgroup;
pub(crate) use self::environment::{LauncherOrder, has_key_variables, plain_variables};
use self::memory::MemoryLimit;
pub(crate) use self::processes::anonymous_kib;
use self::processes::{signal_all, thread_states};
use crate::channel::Channel;
use crate::credentials::KeyStore;
use crate::draws::{self, Draws};
use crate::error::{self, Error, Result, Step};
use crate::failure::Failure;
use crate::logs::Logs;
use crate::network::Network;
use crate::platform::Layout;
use crate::{passing, sys};

/// The only folders that a function can write to.
pub(crate) const WRITABLE_FOLDERS: [&str; 2] = ["/tmp", "/dev/shm"];
/// Lambda's limit on processes and threads.
const MAX_TASKS: u64 = 1024;

/// A running function. Dropping it ends every process in it.
pub(crate) struct Sandbox {
    pub memory: MemoryLimit,
    pub draws: Draws,
    function: Child,
    /// The number of a managed launcher's descriptor for its status file.
    status: Option<RawFd>,
    /// The processes that [`Self::stop`] stopped.
    stopped: Vec<Pid>,
    cgroup: Cgroup,
    _namespace: PidNamespace,
}

/// The inputs to [`Sandbox::start`].
pub(crate) struct Parts<'a> {
    pub spec: &'a FunctionSpec,
    pub layout: &'a Layout,
    pub network: &'a Network,
    pub logs: &'a Logs,
    /// For a managed runtime: the status file, open to read, and what its launcher is to do.
    pub launcher: Option<(File, &'a LauncherOrder)>,
}

/// A PID namespace, which lives as long as this pipe to its first process stays open.
struct PidNamespace(Option<PipeWriter>);

impl PidNamespace {
    /// Forks the namespace's first process, which collects orphans. It exits when its pipe closes,
    /// however the agent ends, and the kernel then kills the rest of the namespace.
    fn start(channel: &mut Channel) -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        sys::fork(reader.into(), 1, true, || {
            channel.zero_secrets();
            let _closed = rustix::io::read(rustix::stdio::stdin(), &mut [0]);
            Ok(())
        })?;
        Ok(Self(Some(writer)))
    }
}

impl Drop for PidNamespace {
    fn drop(&mut self) {
        self.0 = None;
        // A namespace lingers until its dead processes are collected, traced ones included.
        let all = WaitOptions::from_bits_retain(libc::__WALL.cast_unsigned());
        while process::wait(all).err() != Some(Errno::CHILD) {}
    }
}

impl Sandbox {
    /// Starts the function. The inner error is the function's fault, and the outer the agent's.
    pub fn start(parts: Parts<'_>, channel: &mut Channel) -> Result<Result<Self, Failure>> {
        let home = File::open("/proc/self/ns/pid").step("open a namespace")?;
        sys::unshare(UnshareFlags::NEWPID).step("create a PID namespace")?;
        let network = parts.network;
        let started = network.inside(|| Self::start_here(parts, channel));
        thread::move_into_link_name_space(home.as_fd(), None)
            .step("leave the sandbox's PID namespace")?;
        started
    }

    fn start_here(parts: Parts<'_>, channel: &mut Channel) -> Result<Result<Self, Failure>> {
        let (spec, layout, logs, launcher) = (parts.spec, parts.layout, parts.logs, parts.launcher);
        let cgroup = Cgroup::of(layout);
        cgroup.limit_tasks()?;
        let mut memory = MemoryLimit::set(&cgroup, spec)?;
        let namespace = PidNamespace::start(channel).step("start the reaper")?;

        let order = (launcher.as_ref()).map(|(status, order)| (status.as_raw_fd(), *order));
        let status_number = order.map(|(status, _)| status);
        let mut variables = match order {
            Some((status, LauncherOrder::AwaitFunction)) => environment::early(spec, status)?,
            _ => environment::for_function(spec, &channel.credentials, order)?,
        };
        variables.extend(lanes::variable(layout));
        let hook = order.map(|(_, order)| draws::Hook::new(*order != LauncherOrder::Unshared));
        let hook = hook.transpose().step("watch the random devices")?;
        let mut words = command::line(spec, &layout.code).into_iter();
        let program = words.next().unwrap_or_default();
        // A bare name is looked up after the fork: in the sandbox, on the function's `PATH`.
        let mut command = Command::new(&program);
        command.args(words);
        command.stdout(logs.writer()?).stderr(logs.writer()?);
        // `spawn` reports only an errno, so the child explains itself on this socket.
        let (from_child, to_agent) = UnixStream::pair().step("create a socket")?;
        let child = (spec.clone(), layout.clone(), cgroup.clone(), hook.clone());
        let status = launcher.map(|(status, _)| status);
        sys::before_exec(&mut command, variables, move || {
            let (spec, layout, cgroup, hook) = &child;
            let watch = || {
                let Some((hook, status)) = hook.as_ref().zip(status.as_ref()) else {
                    return Ok(());
                };
                fcntl_setfd(status, FdFlags::empty())?;
                passing::send(&to_agent, b" ", Some(hook.install()?.as_fd()))
            };
            if let Err(error) = confine(spec, layout, cgroup, watch) {
                let message = match error {
                    Error::Sandbox(reason) => reason,
                    other => error::chain(&other),
                };
                passing::send(&to_agent, message.as_bytes(), None)?;
                return Err(Errno::CANCELED.into());
            }
            mounts::enter_working_dir(command::working_dir(spec)).or_else(|error| {
                passing::send(&to_agent, b"no working directory", None)?;
                Err(error)
            })
        });
        let spawned = command.spawn();
        drop(command);
        let (message, listener) =
            read_child_report(&from_child).step("read the sandbox's report")?;
        let function = match spawned {
            Ok(function) => function,
            Err(error) if message.is_empty() => {
                return Ok(Err(Failure::InvalidEntrypoint(program, error)));
            }
            Err(error) if error.raw_os_error() == Some(libc::ECANCELED) => {
                return Err(Error::Sandbox(message));
            }
            Err(error) => {
                let working_dir = command::working_dir(spec).to_owned();
                return Ok(Err(Failure::InvalidWorkingDir(working_dir, error)));
            }
        };
        let draws = hook.zip(listener).map(|(hook, it)| hook.finish(it));
        memory.find_tmp(function.id());
        Ok(Ok(Self {
            memory,
            draws: draws.unwrap_or_default(),
            stopped: Vec::new(),
            status: status_number,
            function,
            cgroup,
            _namespace: namespace,
        }))
    }

    /// Gives a launcher that awaits its function the code and the variables. Returns false, and
    /// changes nothing, if the function needs a launcher of its own.
    pub fn furnish(
        &self,
        spec: &FunctionSpec,
        layout: &Layout,
        key_store: &KeyStore,
        order: &LauncherOrder,
    ) -> Result<bool> {
        let late = (self.status).map(|status| environment::late(spec, key_store, (status, order)));
        let late = late.transpose()?.flatten();
        let Some(variables) = late.filter(|_| !furnishing::has_libraries(&layout.code)) else {
            return Ok(false);
        };
        furnishing::mount_code(self.pid(), &layout.code)?;
        furnishing::write_variables(self.pid(), &variables).step("pass the variables")?;
        Ok(true)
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
        match was_killed && self.memory.has_run_out() {
            true => Failure::OutOfMemory(self.memory.mib),
            false => Failure::Exited(status),
        }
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

    /// Whether any of the function's threads is running, or about to be.
    pub fn is_at_work(&self) -> Result<bool> {
        self.any_thread_in("RD")
    }

    pub fn has_one_thread(&self) -> bool {
        self.cgroup.task_count() == 1
    }

    /// Stops every process, and returns once none can run an instruction.
    pub fn stop(&mut self) -> Result<()> {
        let started = Instant::now();
        loop {
            // Repeat, in case a process was forking or another process continued it.
            self.stopped = self.cgroup.processes()?;
            signal_all(&self.stopped, Signal::STOP)?;
            if !self.any_thread_in("RS")? {
                return Ok(());
            }
            std::thread::sleep((started.elapsed() / 4).min(Duration::from_millis(1)));
        }
    }

    pub fn resume(&mut self) -> Result<()> {
        signal_all(&std::mem::take(&mut self.stopped), Signal::CONT)
    }

    /// Whether a thread is in one of these scheduler states, as `ps` spells them.
    fn any_thread_in(&self, states: &str) -> Result<bool> {
        let mut threads = self.cgroup.processes()?.into_iter().flat_map(thread_states);
        Ok(threads.any(|state| states.contains(state)))
    }
}

/// Reads a child's error message and attached descriptor, until it execs or exits.
fn read_child_report(child: &UnixStream) -> io::Result<(String, Option<OwnedFd>)> {
    let (mut said, mut attached, mut buffer) = (Vec::new(), None, [0; 1024]);
    loop {
        match passing::receive(child, &mut buffer, &mut attached)? {
            0 => return Ok((String::from_utf8_lossy(&said).trim().to_owned(), attached)),
            count => said.extend(&buffer[..count]),
        }
    }
}

/// Turns the calling process, a fresh child of the agent, into the function's.
/// `watch` runs in the sandbox's root, while the process is still privileged.
fn confine(
    spec: &FunctionSpec,
    layout: &Layout,
    cgroup: &Cgroup,
    watch: impl FnOnce() -> io::Result<()>,
) -> Result<()> {
    cgroup.join()?;
    let namespaces =
        UnshareFlags::NEWNS | UnshareFlags::NEWIPC | UnshareFlags::NEWUTS | UnshareFlags::NEWCGROUP;
    sys::unshare(namespaces).step("create namespaces")?;
    rustix::system::sethostname(b"localhost").step("set the host name")?;
    let has_lanes = !layout.lane_files.is_empty();
    mounts::build(layout, spec)?;
    if has_lanes {
        lanes::mount_roots(layout).step("mount the lanes' root folders")?;
    }
    mounts::enter()?;
    File::open("/dev/null")
        .and_then(|null| Ok(rustix::stdio::dup2_stdin(null)?))
        .step("open standard input")?;
    sys::close_others_on_exec().step("close descriptors")?;
    watch().step("watch the function's draws of entropy")?;
    sys::unblock_signals().step("unblock signals")?;
    for (resource, wanted) in [
        (Resource::Nofile, 1024),
        (Resource::Nproc, MAX_TASKS),
        (Resource::Core, 0),
    ] {
        let hard = process::getrlimit(resource).maximum;
        let maximum = Some(hard.unwrap_or(u64::MAX).min(wanted));
        let current = maximum;
        process::setrlimit(resource, Rlimit { current, maximum }).step("set a limit")?;
    }
    // These calls change only the calling thread, which is the whole process here.
    thread::set_thread_groups(&[]).step("drop groups")?;
    thread::set_thread_gid(Gid::from_raw(layout.uid)).step("change group")?;
    let change_user = || Ok(thread::set_thread_uid(Uid::from_raw(layout.uid))?);
    match has_lanes {
        true => lanes::equip(layout, change_user),
        false => change_user(),
    }
    .step("change user")?;
    fcfaas_rewind::prepare().step("install the seccomp filter")
}
