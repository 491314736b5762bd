//! The stream to the host. Every write costs a VM exit, so messages wait for a flush.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{ErrorKind, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use fcfaas_protocol::{Decoder, Frame, GuestMessage, HostMessage, Response, Status, encode_head};
use rustix::event::PollFlags;
use rustix::fs::{OFlags, fcntl_setfl};

use crate::credentials::KeyStore;
use crate::error::{Error, Result, Step};
use crate::passing::{self, Body, INLINE_BYTES, MemoryFile};
use crate::sys::poll_one;

/// How long a message may wait to be sent together with later ones.
const MAX_FLUSH_DELAY: Duration = Duration::from_millis(50);
const PULSE_PERIOD: Duration = Duration::from_millis(500);
const BUFFER_BYTES: usize = 64 * 1024;

pub(crate) struct Channel {
    /// The latest credentials that came over this stream.
    pub credentials: KeyStore,
    stream: File,
    decoder: Decoder<HostMessage>,
    incoming: Box<[u8]>,
    outgoing: Vec<u8>,
    flush_due: Option<Instant>,
    pulse_due: Option<Instant>,
    /// Whether the host is another agent, with which large payloads pass as files.
    pub is_local: bool,
    attached: Option<OwnedFd>,
    /// Frames that were read in search of another, and left for [`Self::next_frame`].
    early: VecDeque<Frame<HostMessage>>,
}

impl Channel {
    pub fn new(stream: OwnedFd, is_local: bool) -> Result<Self> {
        fcntl_setfl(&stream, OFlags::empty()).step("make the channel blocking")?;
        Ok(Self {
            credentials: KeyStore::default(),
            stream: stream.into(),
            decoder: Decoder::default(),
            incoming: vec![0; BUFFER_BYTES].into(),
            outgoing: Vec::new(),
            flush_due: None,
            pulse_due: None,
            is_local,
            attached: None,
            early: VecDeque::new(),
        })
    }

    /// Reads once from the stream, and blocks if it is not readable.
    pub fn fill(&mut self) -> Result<()> {
        let read = match self.is_local {
            true => passing::receive(&self.stream, &mut self.incoming, &mut self.attached),
            false => self.stream.read(&mut self.incoming),
        };
        match read {
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Ok(0) | Err(_) => return Err(Error::Disconnected),
            Ok(count) => {
                self.decoder.feed(&self.incoming[..count]);
                // The buffer may have held credentials.
                self.incoming[..count].fill(0);
            }
        }
        Ok(())
    }

    /// Zeroes a forked child's copy of the host's messages, which `Park` would not reach.
    pub fn zero_secrets(&mut self) {
        self.credentials.forget();
        self.decoder.discard();
    }

    /// The next message that has arrived in full.
    pub fn next_frame(&mut self) -> Result<Option<Frame<HostMessage>>> {
        match self.early.pop_front() {
            None => Ok(self.decoder.next_frame()?),
            early => Ok(early),
        }
    }

    /// Whether a message has arrived, or has begun to.
    pub fn has_news(&mut self) -> Result<bool> {
        let next = self.next_frame()?;
        let has_frame = next.map(|frame| self.early.push_front(frame)).is_some();
        let events = || poll_one(&self.stream, PollFlags::IN, Duration::ZERO);
        Ok(has_frame || !events().step("poll the channel")?.is_empty())
    }

    /// Takes the next message if it is `Cancel`.
    pub fn is_cancelled(&mut self) -> Result<bool> {
        match self.next_frame()? {
            Some(frame) if frame.message == HostMessage::Cancel => return Ok(true),
            Some(frame) => self.early.push_front(frame),
            None => {}
        }
        Ok(false)
    }

    /// Asks how long the running step has waited for the host's memory, and blocks for the answer.
    pub fn time_waited(&mut self) -> Result<Duration> {
        self.send(&GuestMessage::Overdue, &[])?;
        self.flush()?;
        loop {
            match self.decoder.next_frame()? {
                Some(Frame {
                    message: HostMessage::Waited(waited),
                    ..
                }) => return Ok(waited),
                Some(frame) => self.early.push_back(frame),
                None => self.fill()?,
            }
        }
    }

    /// The file that came with the message that just arrived.
    pub fn take_attached(&mut self) -> Result<OwnedFd> {
        (self.attached.take()).ok_or(Error::OutOfTurn("a message without its file"))
    }

    /// The event of the `Invoke` that just arrived: its attached file, or else `inline`.
    pub fn event(&mut self, inline: Vec<u8>) -> Result<Body> {
        let memfd = self.attached.take().map(MemoryFile::open).transpose();
        let memfd = memfd.step("open the event")?;
        Ok(memfd.map_or(Body::Bytes(inline), Body::File))
    }

    /// Sends a request's result, as a file if it is large and the host is another agent.
    pub fn respond(&mut self, response: Response, result: Body) -> Result<()> {
        let message = GuestMessage::Response(response);
        let memfd = match result {
            Body::Bytes(bytes) if !self.is_local || bytes.len() <= INLINE_BYTES => {
                return self.send(&message, &bytes);
            }
            Body::Bytes(bytes) => MemoryFile::of(&bytes).step("hold the result")?,
            Body::File(memfd) => memfd,
        };
        self.flush()?;
        encode_head(&message, 0, &mut self.outgoing)?;
        let sent = passing::send(&self.stream, &self.outgoing, Some(memfd.file.as_fd()));
        self.outgoing.clear();
        sent.map_err(|_| Error::Disconnected)
    }

    /// Queues a message for the next flush.
    pub fn send(&mut self, message: &GuestMessage, payload: &[u8]) -> Result<()> {
        if let Some(pulses) = message.starts_pulses().filter(|_| !self.is_local) {
            self.pulse_due = pulses.then(|| Instant::now() + PULSE_PERIOD);
        }
        encode_head(message, payload.len(), &mut self.outgoing)?;
        if payload.len() > BUFFER_BYTES {
            // One more write costs less than a copy.
            self.flush()?;
            let written = self.stream.write_all(payload);
            return written.map_err(|_| Error::Disconnected);
        }
        self.outgoing.extend_from_slice(payload);
        self.flush_due
            .get_or_insert_with(|| Instant::now() + MAX_FLUSH_DELAY);
        if self.outgoing.len() >= BUFFER_BYTES {
            self.flush()?;
        }
        Ok(())
    }

    /// Queues a change of status.
    pub fn report(&mut self, status: Status) -> Result<()> {
        self.send(&GuestMessage::Status(status), &[])
    }

    /// Sends any pulse or flush that is due, and returns when to call again.
    pub fn send_due(&mut self, now: Instant) -> Result<Option<Instant>> {
        if self.pulse_due.is_some_and(|due| due <= now) {
            self.pulse_due = Some(now + PULSE_PERIOD);
            self.send(&GuestMessage::Pulse, &[])?;
        }
        if self.flush_due.is_some_and(|due| due <= now) {
            self.flush()?;
        }
        Ok(self.flush_due.into_iter().chain(self.pulse_due).min())
    }

    pub fn flush(&mut self) -> Result<()> {
        self.flush_due = None;
        let written = self.stream.write_all(&self.outgoing);
        self.outgoing.clear();
        self.outgoing.shrink_to(2 * BUFFER_BYTES);
        written.map_err(|_| Error::Disconnected)
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.stream.as_fd()
    }
}
