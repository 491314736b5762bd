//! The conductor's end of one sandbox and its agent.

use std::io;
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::time::{Duration, Instant, UNIX_EPOCH};

use fcfaas_protocol::{
    Credentials, Decoder, Frame, FunctionSpec, GuestMessage, Hello, HostMessage, Invocation, encode,
};
use fcfaas_workflow::{Payload, TaskId};
use zeroize::Zeroizing;

use super::nursery::Berth;
use super::payload::FilePayload;
use crate::passing::{self, INLINE_BYTES, Parcel};
use crate::sandbox::Cgroup;
use crate::sys::CpuClock;

/// A task on its way to a function.
pub(super) struct Task {
    pub id: TaskId,
    pub function: String,
    pub client_context: Option<String>,
    pub event: Payload,
    /// Set once shared memory has proved too little for it.
    pub needs_own_memory: bool,
}

pub(super) enum State {
    Starting,
    Ready,
    /// With the function's CPU time at the start.
    Running(Task, Duration),
    /// Its task is over, and its agent has yet to say what became of the sandbox.
    Finishing,
    /// It holds what a task left.
    Used,
    Rewinding,
    Parking,
    /// It has been told to end.
    Leaving,
    Gone,
}

pub(super) struct Lane {
    pub berth: Berth,
    pub state: State,
    /// When it entered that state.
    pub since: Instant,
    pub has_credentials: bool,
    pub must_diverge: bool,
    is_greeted: bool,
    socket: UnixStream,
    decoder: Decoder<GuestMessage>,
    attached: Option<OwnedFd>,
    cpu_clocks: Vec<CpuClock>,
}

impl Lane {
    pub fn new(berth: Berth, socket: UnixStream) -> Self {
        Self {
            state: State::Starting,
            since: Instant::now(),
            has_credentials: false,
            must_diverge: false,
            is_greeted: false,
            decoder: Decoder::default(),
            attached: None,
            cpu_clocks: Vec::new(),
            berth,
            socket,
        }
    }

    /// Gives the state that it leaves.
    pub fn enter(&mut self, state: State) -> State {
        self.since = Instant::now();
        std::mem::replace(&mut self.state, state)
    }

    /// Whether its agent has something to say.
    pub fn is_active(&self) -> bool {
        !matches!(self.state, State::Ready | State::Used | State::Gone)
    }

    pub fn is_leaving(&self) -> bool {
        matches!(self.state, State::Leaving | State::Gone)
    }

    pub fn load(&mut self, spec: &FunctionSpec, credentials: Option<&Credentials>) {
        self.brief(credentials);
        self.tell(&HostMessage::Load(Box::new(spec.clone())));
    }

    /// Finds the function's processes, once they exist.
    pub fn watch_cpu(&mut self, cgroup: &Cgroup) {
        let processes = cgroup.processes().unwrap_or_default().into_iter();
        self.cpu_clocks = processes.filter_map(CpuClock::of).collect();
    }

    /// Zero unless it is watched.
    pub fn cpu_time(&self) -> Duration {
        self.cpu_clocks.iter().filter_map(CpuClock::read).sum()
    }

    pub fn run(&mut self, task: Task, invocation: Invocation, credentials: Option<&Credentials>) {
        self.brief(credentials);
        let (cpu_time, message) = (self.cpu_time(), HostMessage::Invoke(invocation));
        let event = &task.event;
        let sent = match FilePayload::parcel_of(event) {
            Some(parcel) => self.send(&message, &[], Some(parcel.file.as_fd())),
            None if event.len() <= INLINE_BYTES => self.send(&message, event.bytes(), None),
            None => Parcel::of(event.bytes())
                .and_then(|it| self.send(&message, &[], Some(it.file.as_fd()))),
        };
        self.hang_up_unless(sent);
        self.enter(State::Running(task, cpu_time));
    }

    pub fn cancel(&mut self) {
        self.tell(&HostMessage::Cancel);
        self.enter(State::Finishing);
    }

    pub fn rewind(&mut self) {
        self.tell(&HostMessage::Rewind);
        self.enter(State::Rewinding);
    }

    /// Only for one that is ready.
    pub fn finish_init(&mut self, credentials: Option<&Credentials>) {
        self.brief(credentials);
        self.tell(&HostMessage::FinishInit);
        self.enter(State::Starting);
    }

    /// One that has had no task since it was last parked still is.
    pub fn park(&mut self) {
        if std::mem::take(&mut self.is_greeted) {
            self.has_credentials = false;
            self.tell(&HostMessage::Park);
            self.enter(State::Parking);
        }
    }

    /// Its agent ends the sandbox and then itself. Gives the state that it leaves.
    pub fn dismiss(&mut self) -> State {
        let _already_closed = self.socket.shutdown(Shutdown::Write);
        self.enter(State::Leaving)
    }

    /// Reads once from a socket that is known to be readable. False once the agent has gone.
    pub fn fill(&mut self, buffer: &mut [u8]) -> bool {
        let count = passing::receive(&self.socket, buffer, &mut self.attached).unwrap_or(0);
        self.decoder.feed(&buffer[..count]);
        count > 0
    }

    pub fn next_frame(&mut self) -> Option<Frame<GuestMessage>> {
        let frame = self.decoder.next_frame().map_err(io::Error::other);
        self.hang_up_unless(frame).flatten()
    }

    /// The result that a `Response` has just brought, with `inline` as its payload.
    pub fn result(&mut self, inline: Vec<u8>) -> io::Result<Payload> {
        Ok(match self.attached.take() {
            Some(file) => Rc::new(FilePayload::new(Parcel::open(file)?)),
            None => Rc::new(inline),
        })
    }

    /// Sends what it has missed since its last task, so that a wake costs nothing for the others.
    fn brief(&mut self, credentials: Option<&Credentials>) {
        if !std::mem::replace(&mut self.is_greeted, true) {
            // The clock and the generator are the kernel's, which the conductor has refreshed.
            self.tell(&HostMessage::Hello(Hello {
                now: UNIX_EPOCH,
                entropy: [0; 32],
            }));
        }
        if std::mem::take(&mut self.must_diverge) {
            self.tell(&HostMessage::Diverge);
        }
        if let Some(credentials) = credentials.filter(|_| !self.has_credentials) {
            self.has_credentials = true;
            let message = HostMessage::Credentials(credentials.clone());
            self.tell(&message);
            if let HostMessage::Credentials(copy) = message {
                drop(Zeroizing::new(copy));
            }
        }
    }

    fn tell(&mut self, message: &HostMessage) {
        let sent = self.send(message, &[], None);
        self.hang_up_unless(sent);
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

    /// The lane is then found gone, as after any other mishap.
    fn hang_up_unless<T>(&self, outcome: io::Result<T>) -> Option<T> {
        outcome
            .inspect_err(|_| drop(self.socket.shutdown(Shutdown::Write)))
            .ok()
    }
}

impl AsFd for Lane {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
