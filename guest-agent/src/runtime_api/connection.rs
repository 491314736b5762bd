//! One client of the Runtime API.

use std::io::{self, ErrorKind, Read};
use std::net::TcpStream;

use rustix::event::{PollFd, PollFlags};

use super::http::Parser;
use super::launcher::LauncherState;
use super::outbox::Outbox;
use crate::passing::Body;

/// With this many bytes waiting to be sent to a client, its input is not read.
const BACKLOG_BYTES: usize = 64 * 1024;

pub(super) struct Connection {
    pub stream: TcpStream,
    pub parser: Parser,
    pub role: Role,
    /// Whether the client asked to close once it has its answer.
    pub last: bool,
    pub broken: bool,
    /// The connection's role at the checkpoint, if it was open then.
    pub checkpointed: Option<Role>,
    pub outbox: Outbox,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    /// The client may send a request.
    Free,
    /// The client has asked for the next event.
    Waiting(LauncherState),
    /// The client has stopped in its init, and waits to be restored.
    Restoring(LauncherState),
    /// The client is streaming a response, which is relayed to the host or else buffered.
    Streaming { relayed: bool },
}

impl Role {
    /// Whether the client waits for an answer that is not yet due.
    pub fn is_blocked(self) -> bool {
        matches!(self, Self::Waiting(_) | Self::Restoring(_))
    }
}

impl Connection {
    pub fn new(stream: TcpStream) -> io::Result<Self> {
        stream.set_nonblocking(true)?;
        stream.set_nodelay(true)?;
        Ok(Self {
            stream,
            parser: Parser::default(),
            role: Role::Free,
            last: false,
            broken: false,
            checkpointed: None,
            outbox: Outbox::default(),
        })
    }

    pub fn interest(&self) -> PollFd<'_> {
        let mut flags = PollFlags::empty();
        flags.set(PollFlags::OUT, !self.outbox.is_empty());
        flags.set(PollFlags::IN, self.outbox.len() < BACKLOG_BYTES);
        PollFd::new(&self.stream, flags)
    }

    /// Reads once, through `buffer`, into the parser.
    pub fn receive(&mut self, buffer: &mut [u8]) {
        if self.outbox.len() >= BACKLOG_BYTES {
            return;
        }
        match self.stream.read(buffer) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Ok(0) | Err(_) => self.broken = true,
            // Nothing is parsed behind a pending `next`, so further input would pile up.
            Ok(_) if self.role.is_blocked() => self.broken = true,
            Ok(count) => self.parser.feed(&buffer[..count]),
        }
    }

    /// Queues an answer. `headers` are whole lines.
    pub fn answer(&mut self, status: &str, headers: &str, body: Body) {
        let length = body.len();
        let head = format!(
            "HTTP/1.1 {status}\r\nContent-Type: application/json\r\n\
             Content-Length: {length}\r\n{headers}\r\n"
        );
        self.outbox.push(head.as_bytes());
        self.broken |= self.outbox.push_body(body).is_err();
    }

    /// Sends as much as the socket takes.
    pub fn flush(&mut self) {
        if let Err(error) = self.outbox.send(&self.stream) {
            self.broken |= error.kind() != ErrorKind::WouldBlock;
        }
    }

    /// Whether no message is partly sent or partly received.
    pub fn is_quiet(&self) -> bool {
        self.outbox.is_empty() && self.parser.is_idle()
    }

    pub fn is_finished(&self) -> bool {
        let answered = self.last && self.role == Role::Free && self.outbox.is_empty();
        // A rewind gives the client this connection back, whatever it asked for.
        self.broken || (answered && self.checkpointed.is_none())
    }
}
