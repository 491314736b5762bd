//! Frames to and from an agent.

use std::io::{self, ErrorKind};

use anyhow::{Context, Result, bail};
use bytes::{Buf, Bytes};
use fcfaas_protocol::{Decoder, Frame, GuestMessage, HostMessage, encode};
use tokio::io::Interest;
use tokio::net::UnixStream;

const READ_BYTES: usize = 32 * 1024;

/// Messages are queued, and go out while the host waits for an answer. So several
/// share one write, and a guest that is busy writing cannot block a large event.
pub struct Channel {
    stream: UnixStream,
    decoder: Decoder<GuestMessage>,
    incoming: Box<[u8]>,
    outgoing: Bytes,
}

impl Channel {
    pub fn new(stream: UnixStream) -> Self {
        Self {
            stream,
            decoder: Decoder::default(),
            incoming: vec![0; READ_BYTES].into(),
            outgoing: Bytes::new(),
        }
    }

    pub fn queue(&mut self, message: &HostMessage, payload: &[u8]) -> Result<()> {
        let mut outgoing = Vec::from(std::mem::take(&mut self.outgoing));
        let encoded = encode(message, payload, &mut outgoing);
        self.outgoing = outgoing.into();
        Ok(encoded?)
    }

    /// Sends what is queued until a frame arrives. Cancelling it loses nothing.
    pub async fn receive(&mut self) -> Result<Frame<GuestMessage>> {
        loop {
            // A guest that floods must not keep time-outs and other tasks from running.
            tokio::task::coop::consume_budget().await;
            if let Some(frame) = self
                .decoder
                .next_frame()
                .context("the guest sent garbage")?
            {
                return Ok(frame);
            }
            let mut interest = Interest::READABLE;
            if !self.outgoing.is_empty() {
                let written = unless_blocked(self.stream.try_write(&self.outgoing))?;
                self.outgoing.advance(written.unwrap_or(0));
                if self.outgoing.is_empty() {
                    self.outgoing = Bytes::new();
                } else {
                    interest |= Interest::WRITABLE;
                }
            }
            self.stream.ready(interest).await?;
            match unless_blocked(self.stream.try_read(&mut self.incoming))? {
                Some(0) => bail!("the guest hung up"),
                Some(read) => self.decoder.feed(&self.incoming[..read]),
                None => {}
            }
        }
    }
}

fn unless_blocked(outcome: io::Result<usize>) -> Result<Option<usize>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
        outcome => outcome.map(Some).context("the guest's channel broke"),
    }
}
