//! The Lambda Runtime API, from which a runtime fetches events and to which it posts results.

mod connection;
mod event;
mod exchange;
mod http;
mod launcher;
mod outbox;
mod stream;

use std::io;
use std::net::{Ipv4Addr, SocketAddrV4, TcpListener, TcpStream};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};

use self::connection::{Connection, Role};
pub(crate) use self::event::Event;
pub(crate) use self::exchange::Outcome;
use self::exchange::{Exchange, Phase};
use self::http::{BodyLimit, Parser};
pub(crate) use self::launcher::{Chore, InitReport, LauncherState, RecordedAnswers};

use crate::channel::Channel;
use crate::error::Result;
use crate::failure::Failure;
use crate::passing::Body;
use crate::sys;

/// Where the API listens, in the sandbox's network namespace.
pub(crate) const ADDRESS: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::LOCALHOST, 9001);
const MAX_CONNECTIONS: usize = 16;
/// How long a reconnection may take. On loopback it is usually immediate.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) struct RuntimeApi {
    listener: TcpListener,
    connections: Vec<Connection>,
    exchange: Exchange,
    checkpointed_connections: usize,
    /// The client's port, the role and `last` of each connection to make afresh.
    renewed: Vec<(u16, Role, bool)>,
    buffer: Box<[u8]>,
}

impl RuntimeApi {
    /// Starts to serve, after closing the connections that were waiting at `listener`.
    pub fn new(listener: TcpListener, answers: RecordedAnswers) -> io::Result<Self> {
        listener.set_nonblocking(true)?;
        while listener.accept().is_ok() {}
        Ok(Self {
            listener,
            connections: Vec::new(),
            exchange: Exchange {
                answers,
                ..Exchange::default()
            },
            checkpointed_connections: 0,
            renewed: Vec::new(),
            buffer: vec![0; 64 * 1024].into(),
        })
    }

    /// The descriptors to poll. [`Self::advance`] takes their readiness in the same order.
    pub fn interests(&self) -> impl Iterator<Item = PollFd<'_>> {
        let listener = PollFd::new(&self.listener, PollFlags::IN);
        std::iter::once(listener).chain(self.connections.iter().map(Connection::interest))
    }

    /// Reads from the clients that are ready, and queues their answers.
    pub fn advance(&mut self, ready: &[bool]) {
        let Some((&incoming, ready)) = ready.split_first() else {
            return;
        };
        for (connection, _) in self.connections.iter_mut().zip(ready).filter(|(_, r)| **r) {
            connection.receive(&mut self.buffer);
            self.exchange.serve(connection);
        }
        self.drop_finished();
        if incoming
            && let Ok((stream, _)) = self.listener.accept()
            && self.connections.len() < MAX_CONNECTIONS
        {
            self.connections.extend(Connection::new(stream));
        }
    }

    /// Sends the queued answers. A rewind discards any that are still unsent.
    pub fn flush(&mut self) {
        self.connections.iter_mut().for_each(Connection::flush);
        self.drop_finished();
    }

    fn drop_finished(&mut self) {
        for client in self.connections.extract_if(.., |it| it.is_finished()) {
            self.exchange.lose(&client);
        }
    }

    /// Forwards the new part of a streamed response. Call it before taking the outcome.
    pub fn relay(&mut self, channel: &mut Channel) -> Result<()> {
        self.exchange.relay.forward(channel)
    }

    /// Whether the runtime has asked for its next event.
    pub fn is_waiting(&self) -> bool {
        (self.connections.iter()).any(|it| matches!(it.role, Role::Waiting(_)))
    }

    /// Whether the runtime has stopped in its init, and waits for [`Self::restore`].
    pub fn is_restoring(&self) -> bool {
        (self.connections.iter()).any(|it| matches!(it.role, Role::Restoring(_)))
    }

    /// The state that a waiting or restoring launcher last reported.
    pub fn launcher_state(&self) -> LauncherState {
        let state = self.connections.iter().find_map(|it| match it.role {
            Role::Waiting(state) | Role::Restoring(state) => Some(state),
            _ => None,
        });
        state.unwrap_or_default()
    }

    /// The latest report from a managed launcher, if one has sent any.
    pub fn init_report(&self) -> Option<&InitReport> {
        self.exchange.init_report.as_ref()
    }

    /// Lets the runtime go on with its init, if [`Self::is_restoring`].
    pub fn restore(&mut self) {
        self.exchange.phase = Phase::Init;
        self.unblock("");
    }

    /// Gives a [waiting](Self::is_waiting) launcher a chore in place of an event.
    pub fn assign(&mut self, chore: Chore) {
        if let Chore::Snapshot = chore {
            self.exchange.phase = Phase::Init;
        }
        self.unblock(chore.header());
    }

    fn unblock(&mut self, headers: &str) {
        if let Some(connection) = self.connections.iter_mut().find(|it| it.role.is_blocked()) {
            connection.role = Role::Free;
            connection.answer("200 OK", headers, Body::Bytes(Vec::new()));
            self.exchange.serve(connection);
        }
        self.flush();
    }

    /// Answers the pending request for an event, if [`Self::is_waiting`].
    pub fn deliver(&mut self, event: Event<'_>) {
        let mut connections = self.connections.iter_mut();
        if let Some(connection) = connections.find(|it| matches!(it.role, Role::Waiting(_))) {
            connection.role = Role::Free;
            connection.answer("200 OK", &event.headers(), event.payload);
            self.exchange.body_limit = BodyLimit(event.invocation.response_limit());
            self.exchange.spools = event.spools;
            self.exchange.phase = Phase::Request {
                id: event.invocation.request_id.clone(),
                takes_stream: event.invocation.takes_stream,
            };
            self.exchange.serve(connection);
        }
        self.flush();
    }

    pub fn take_outcome(&mut self) -> Option<Result<Outcome, Failure>> {
        self.exchange.outcome.take()
    }

    /// Notes the state to [`Self::rewind`] to, and returns the agent's ends of the
    /// connections that stay up. `None` if one is in the middle of a message.
    ///
    /// Only a client that is known to `keep_alive` keeps its connections. Another may
    /// shut one down or read it to its end, so it gets [new ones](Self::reconnect).
    pub fn checkpoint(&mut self, keep_alive: bool) -> Option<Vec<&TcpStream>> {
        if !self.connections.iter().all(Connection::is_quiet) {
            return None;
        }
        if !keep_alive {
            let note =
                |it: &Connection| Some((it.stream.peer_addr().ok()?.port(), it.role, it.last));
            self.renewed = self.connections.iter().map(note).collect::<Option<_>>()?;
            return Some(Vec::new());
        }
        self.checkpointed_connections = self.connections.len();
        let streams = self.connections.iter_mut().map(|connection| {
            connection.checkpointed = Some(connection.role);
            &connection.stream
        });
        Some(streams.collect())
    }

    /// Has `dial` connect again from the port of each client whose connection did not stay up, and
    /// gives the new connection the old one's role. The function must be stopped.
    pub fn reconnect(&mut self, dial: impl Fn(u16) -> io::Result<()>) -> io::Result<()> {
        self.connections
            .retain(|client| client.checkpointed.is_some());
        for &(port, role, last) in &self.renewed {
            dial(port)?;
            sys::poll_one(&self.listener, PollFlags::IN, HANDSHAKE_TIMEOUT)?;
            let mut connection = Connection::new(self.listener.accept()?.0)?;
            (connection.role, connection.last) = (role, last);
            self.connections.push(connection);
        }
        Ok(())
    }

    /// Drops what [`Self::checkpoint`] noted, for a function that will not be rewound.
    pub fn abandon_checkpoint(&mut self) {
        self.connections
            .iter_mut()
            .for_each(|connection| connection.checkpointed = None);
    }

    /// Discards all traffic since the checkpoint, once the function is stopped. Returns false if a
    /// connection of the checkpoint is gone.
    pub fn rewind(&mut self) -> bool {
        // A request that was cancelled has not posted its outcome.
        (self.exchange.phase, self.exchange.outcome) = (Phase::Between, None);
        sys::close_unaccepted(&self.listener);
        self.connections.retain_mut(|connection| {
            connection.parser = Parser::default();
            connection.outbox.clear();
            connection.role = connection.checkpointed.unwrap_or(Role::Free);
            connection.checkpointed.is_some()
        });
        self.connections.len() == self.checkpointed_connections
    }
}
