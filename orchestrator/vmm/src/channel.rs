//! Sends and receives the frames of the protocol between the host and a guest's agent.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::os::unix::net::UnixStream;

use bytes::{Buf, Bytes};
use fcfaas_model::{Context, Result, bail};
use fcfaas_protocol::{Decoder, Frame, GuestMessage, HostMessage, MAX_RESPONSE_BYTES, encode_head};
use futures_util::future::OptionFuture;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

const READ_BYTES: usize = 32 * 1024;

/// Messages are queued, and sent while the host waits for an answer. So several messages share one
/// write, and a guest that is busy writing cannot block a large event.
pub struct Channel {
    stream: AsyncFd<UnixStream>,
    /// A duplicate of `stream` that waits for room to write. It exists only while the stream is
    /// full, or else each read by the guest would wake a thread in the daemon.
    congested: Option<AsyncFd<UnixStream>>,
    decoder: Decoder<GuestMessage>,
    incoming: Box<[u8]>,
    outgoing: VecDeque<Bytes>,
    /// Whether the peer closed the stream without reading everything that was sent.
    was_reset: bool,
}

impl Channel {
    pub fn new(stream: tokio::net::UnixStream) -> io::Result<Self> {
        let mut decoder = Decoder::default();
        decoder.max_payload_bytes = MAX_RESPONSE_BYTES;
        Ok(Self {
            stream: watch(stream.into_std()?, Interest::READABLE)?,
            congested: None,
            decoder,
            incoming: vec![0; READ_BYTES].into(),
            outgoing: VecDeque::new(),
            was_reset: false,
        })
    }

    /// Sets the limit on the payloads that the guest sends from now on.
    pub fn expect_at_most(&mut self, bytes: usize) {
        self.decoder.max_payload_bytes = bytes;
    }

    pub fn queue(&mut self, message: &HostMessage) -> Result<()> {
        self.queue_with(message, Bytes::new())
    }

    /// The payload is not copied.
    pub fn queue_with(&mut self, message: &HostMessage, payload: Bytes) -> Result<()> {
        let mut head = Vec::new();
        encode_head(message, payload.len(), &mut head)?;
        self.outgoing.extend([head.into(), payload]);
        Ok(())
    }

    pub fn unsent_frames(&self) -> usize {
        self.outgoing.len() / 2
    }

    /// Whether the peer certainly never read the whole of the last message. Call this only after
    /// the peer has been ended, so that it cannot read any more.
    pub fn was_cut_short(&mut self) -> bool {
        let error = self.stream.get_ref().take_error().ok().flatten();
        self.was_reset || error.as_ref().is_some_and(is_reset) || !self.outgoing.is_empty()
    }

    /// Writes as much of the queue as the stream accepts without blocking.
    fn send(&mut self) -> Result<()> {
        let slices: Vec<_> = self.outgoing.iter().map(|it| IoSlice::new(it)).collect();
        let mut written =
            unless_blocked(self.stream.get_ref().write_vectored(&slices))?.unwrap_or(0);
        while let Some(first) = self.outgoing.front_mut() {
            if first.len() > written {
                first.advance(written);
                break;
            }
            written -= first.len();
            self.outgoing.pop_front();
        }
        if self.outgoing.is_empty() {
            self.congested = None;
        } else if self.congested.is_none() {
            let duplicate = self.stream.get_ref().try_clone()?;
            self.congested = Some(watch(duplicate, Interest::WRITABLE)?);
        }
        Ok(())
    }

    /// Sends queued messages while waiting for the next frame. Cancelling this call loses no data.
    pub async fn receive(&mut self) -> Result<Frame<GuestMessage>> {
        loop {
            // A guest that floods the channel must not keep time-outs and other tasks from running.
            tokio::task::coop::consume_budget().await;
            if let Some(frame) = self
                .decoder
                .next_frame()
                .context("the guest sent garbage")?
            {
                return Ok(frame);
            }
            if !self.outgoing.is_empty() {
                self.send()?;
            }
            let room = OptionFuture::from(self.congested.as_ref().map(AsyncFd::writable));
            let mut readable = tokio::select! {
                biased;
                readable = self.stream.readable() => readable?,
                Some(room) = room => {
                    room?.clear_ready();
                    continue;
                }
            };
            let read = self.stream.get_ref().read(&mut self.incoming);
            // A short read means that the socket is now empty.
            if !read.as_ref().is_ok_and(|&count| count == READ_BYTES) {
                readable.clear_ready();
            }
            self.was_reset |= read.as_ref().is_err_and(is_reset);
            match unless_blocked(read)? {
                Some(0) => bail!("the guest hung up"),
                Some(read) => self.decoder.feed(&self.incoming[..read]),
                None => {}
            }
        }
    }
}

#[allow(unsafe_code)]
fn watch(stream: UnixStream, interest: Interest) -> io::Result<AsyncFd<UnixStream>> {
    // SAFETY: the stream owns its one descriptor, and nothing replaces it.
    Ok(unsafe { AsyncFd::register_with_interest(stream, interest) }?)
}

fn is_reset(error: &io::Error) -> bool {
    error.kind() == ErrorKind::ConnectionReset
}

fn unless_blocked(outcome: io::Result<usize>) -> Result<Option<usize>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
        outcome => outcome.map(Some).context("the guest's channel broke"),
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncReadExt;

    use super::*;

    #[tokio::test]
    async fn a_message_is_cut_short_only_if_some_of_it_went_unread() {
        let mut frame = Vec::new();
        fcfaas_protocol::encode(&HostMessage::Rewind, b"event", &mut frame).unwrap();
        for (read, listens) in (0..=frame.len()).flat_map(|it| [(it, false), (it, true)]) {
            let (ours, mut theirs) = tokio::net::UnixStream::pair().unwrap();
            let mut channel = Channel::new(ours).unwrap();
            channel
                .queue_with(&HostMessage::Rewind, "event".into())
                .unwrap();
            channel.send().unwrap();
            theirs.read_exact(&mut vec![0; read]).await.unwrap();
            drop(theirs);
            if listens {
                channel.receive().await.unwrap_err();
            }
            assert_eq!(channel.was_cut_short(), read < frame.len(), "{read}");
        }
    }
}
