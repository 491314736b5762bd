//! The workflow runner's handle on one sandbox and its agent.

use std::io;
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::time::{Duration, Instant, UNIX_EPOCH};

use fcfaas_protocol::workflow::Order;
use fcfaas_protocol::{
    Credentials, Decoder, Frame, FunctionSpec, GuestMessage, Hello, HostMessage, Invocation, encode,
};
use fcfaas_workflow::{Payload, Position, TaskId};
use zeroize::Zeroizing;

use super::payload::FilePayload;
use super::spawner::SandboxConfig;
use crate::passing::{self, INLINE_BYTES, MemoryFile};
use crate::sandbox::Cgroup;
use crate::sys::CpuClock;

/// The task of the thread lanes' process, within which the real tasks run.
pub(super) const WHOLE_EXECUTION: TaskId = TaskId(u64::MAX);
/// The request id of that task, which no log shows.
pub(super) const OWN_REQUEST: &str = "00000000-0000-0000-0000-000000000000";

/// A task on its way to a function.
pub(super) struct Task {
    pub id: TaskId,
    pub function: String,
    pub client_context: Option<String>,
    pub event: Payload,
    pub position: Position,
    /// Set once the task has run out of shared memory.
    pub needs_own_memory: bool,
}

pub(super) enum State {
    Starting,
    Ready,
    /// Running a task, with the function's CPU time at its start.
    Running(Task, Duration),
    /// The task is over, and the agent has yet to report the sandbox's status.
    Finishing,
    /// The sandbox holds a task's state, and needs a rewind.
    Used,
    Rewinding,
    Parking,
    /// The agent has been told to exit.
    Exiting,
    Exited,
}

pub(super) struct SandboxHandle {
    pub config: SandboxConfig,
    pub state: State,
    /// When the sandbox entered `state`.
    pub since: Instant,
    pub has_credentials: bool,
    pub must_diverge: bool,
    is_greeted: bool,
    socket: UnixStream,
    decoder: Decoder<GuestMessage>,
    attached: Option<OwnedFd>,
    cpu_clocks: Vec<CpuClock>,
}

impl SandboxHandle {
    pub fn new(config: SandboxConfig, socket: UnixStream) -> Self {
        Self {
            state: State::Starting,
            since: Instant::now(),
            has_credentials: false,
            must_diverge: false,
            is_greeted: false,
            decoder: Decoder::default(),
            attached: None,
            cpu_clocks: Vec::new(),
            config,
            socket,
        }
    }

    /// Changes the state, and returns the previous one.
    pub fn enter(&mut self, state: State) -> State {
        self.since = Instant::now();
        std::mem::replace(&mut self.state, state)
    }

    /// Whether a message from the agent is expected.
    pub fn is_active(&self) -> bool {
        !matches!(self.state, State::Ready | State::Used | State::Exited)
    }

    pub fn is_running(&self, id: TaskId) -> bool {
        matches!(&self.state, State::Running(task, _) if task.id == id)
    }

    pub fn is_exiting(&self) -> bool {
        matches!(self.state, State::Exiting | State::Exited)
    }

    /// Gives the process of thread lanes a file. Call it before [`Self::load`].
    pub fn pass_file(&mut self, file: BorrowedFd<'_>, function: Option<u8>) {
        self.send_pending(None);
        let sent = self.send(&Order::Inherit(function).into(), &[], Some(file));
        self.close_on_error(sent);
    }

    pub fn load(&mut self, spec: &FunctionSpec, credentials: Option<&Credentials>) {
        self.send_pending(credentials);
        self.send_or_close(&HostMessage::Load(Box::new(spec.clone())));
    }

    /// Answers the sandbox's `Overdue`.
    pub fn extend(&mut self, waited: Duration) {
        self.send_or_close(&HostMessage::Waited(waited));
    }

    /// Finds the function's processes, once they exist.
    pub fn watch_cpu(&mut self, cgroup: &Cgroup) {
        let processes = cgroup.processes().unwrap_or_default().into_iter();
        self.cpu_clocks = processes.filter_map(CpuClock::of).collect();
    }

    /// The CPU time of the processes that [`Self::watch_cpu`] found.
    pub fn cpu_time(&self) -> Duration {
        self.cpu_clocks.iter().filter_map(CpuClock::read).sum()
    }

    pub fn run(&mut self, task: Task, invocation: Invocation, credentials: Option<&Credentials>) {
        self.send_pending(credentials);
        let (cpu_time, message) = (self.cpu_time(), HostMessage::Invoke(invocation));
        let event = &task.event;
        let sent = match FilePayload::file_of(event) {
            Some(memfd) => self.send(&message, &[], Some(memfd.file.as_fd())),
            None if event.len() <= INLINE_BYTES => self.send(&message, event.bytes(), None),
            None => MemoryFile::of(event.bytes())
                .and_then(|it| self.send(&message, &[], Some(it.file.as_fd()))),
        };
        self.close_on_error(sent);
        self.enter(State::Running(task, cpu_time));
    }

    pub fn cancel(&mut self) {
        self.send_or_close(&HostMessage::Cancel);
        self.enter(State::Finishing);
    }

    pub fn rewind(&mut self) {
        self.send_or_close(&HostMessage::Rewind);
        self.enter(State::Rewinding);
    }

    /// Runs the rest of the function's init. The sandbox must be ready.
    pub fn finish_init(&mut self, credentials: Option<&Credentials>) {
        self.send_pending(credentials);
        self.send_or_close(&HostMessage::FinishInit);
        self.enter(State::Starting);
    }

    /// Parks the sandbox, unless it has been unused since it was last parked.
    pub fn park(&mut self) {
        if std::mem::take(&mut self.is_greeted) {
            self.has_credentials = false;
            self.send_or_close(&HostMessage::Park);
            self.enter(State::Parking);
        }
    }

    /// Makes the agent end the sandbox and exit. Returns the previous state.
    pub fn shut_down(&mut self) -> State {
        let _already_closed = self.socket.shutdown(Shutdown::Write);
        self.enter(State::Exiting)
    }

    /// Reads once from a socket that is known to be readable. False once the agent has gone.
    pub fn fill(&mut self, buffer: &mut [u8]) -> bool {
        let count = passing::receive(&self.socket, buffer, &mut self.attached).unwrap_or(0);
        self.decoder.feed(&buffer[..count]);
        count > 0
    }

    pub fn next_frame(&mut self) -> Option<Frame<GuestMessage>> {
        let frame = self.decoder.next_frame().map_err(io::Error::other);
        self.close_on_error(frame).flatten()
    }

    /// The result of the `Response` that just arrived: its attached file, or else `inline`.
    pub fn result(&mut self, inline: Vec<u8>) -> io::Result<Payload> {
        Ok(match self.attached.take() {
            Some(file) => Rc::new(FilePayload::new(MemoryFile::open(file)?)),
            None => Rc::new(inline),
        })
    }

    /// Sends any pending `Hello`, `Diverge` and keys. They wait until the sandbox is used, so that
    /// a wake costs nothing for unused sandboxes.
    fn send_pending(&mut self, credentials: Option<&Credentials>) {
        if !std::mem::replace(&mut self.is_greeted, true) {
            // Placeholders: the workflow runner has already refreshed the kernel's clock and
            // generator.
            self.send_or_close(&HostMessage::Hello(Hello {
                now: UNIX_EPOCH,
                entropy: [0; 32],
            }));
        }
        if std::mem::take(&mut self.must_diverge) {
            self.send_or_close(&HostMessage::Diverge);
        }
        if let Some(credentials) = credentials.filter(|_| !self.has_credentials) {
            self.has_credentials = true;
            let message = HostMessage::Credentials(credentials.clone());
            self.send_or_close(&message);
            if let HostMessage::Credentials(copy) = message {
                drop(Zeroizing::new(copy));
            }
        }
    }

    fn send_or_close(&mut self, message: &HostMessage) {
        let sent = self.send(message, &[], None);
        self.close_on_error(sent);
    }

    fn send(
        &self,
        message: &HostMessage,
        payload: &[u8],
        file: Option<BorrowedFd<'_>>,
    ) -> io::Result<()> {
        let mut frame = Vec::with_capacity(payload.len() + 512);
        encode(message, payload, &mut frame).map_err(io::Error::other)?;
        let sent = passing::send(&self.socket, &frame, file);
        if matches!(message, HostMessage::Credentials(_)) {
            drop(Zeroizing::new(frame));
        }
        sent
    }

    /// Closes the socket on an error. The agent then exits, which is handled as any lost sandbox.
    fn close_on_error<T>(&self, outcome: io::Result<T>) -> Option<T> {
        outcome
            .inspect_err(|_| drop(self.socket.shutdown(Shutdown::Write)))
            .ok()
    }
}

impl AsFd for SandboxHandle {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
