//! Limits how slowly a client may send or read a body.

use std::io::{self, ErrorKind, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Instant, Sleep, sleep};

const SLOWEST_BYTES_PER_SECOND: f64 = 16_384.0;

/// The time for which a client may keep the daemon waiting. Each byte transferred restores some.
pub(super) struct Allowance {
    left: Duration,
    most: Duration,
}

impl Allowance {
    pub fn new(most: Duration) -> Self {
        Self { left: most, most }
    }

    pub fn left(&self) -> Duration {
        self.left
    }

    pub fn settle(&mut self, waited: Duration, bytes: usize) {
        let earned = Duration::from_secs_f64(bytes as f64 / SLOWEST_BYTES_PER_SECOND);
        self.left = (self.left.saturating_sub(waited) + earned).min(self.most);
    }
}

/// A stream whose writes fail once its reader has used up its allowance.
pub(super) struct Paced<S> {
    stream: S,
    allowance: Allowance,
    stall: Option<(Instant, Pin<Box<Sleep>>)>,
}

impl<S: Unpin> Paced<S> {
    pub fn new(stream: S, patience: Duration) -> Self {
        Self {
            stream,
            allowance: Allowance::new(patience),
            stall: None,
        }
    }

    fn pace(
        &mut self,
        context: &mut Context<'_>,
        written: Poll<io::Result<usize>>,
    ) -> Poll<io::Result<usize>> {
        let Poll::Ready(outcome) = written else {
            let left = self.allowance.left();
            let (_, limit) = self
                .stall
                .get_or_insert_with(|| (Instant::now(), Box::pin(sleep(left))));
            ready!(limit.as_mut().poll(context));
            return Poll::Ready(Err(ErrorKind::TimedOut.into()));
        };
        let waited = self.stall.take().map(|(since, _)| since.elapsed());
        let bytes = outcome.as_ref().map_or(0, |bytes| *bytes);
        self.allowance.settle(waited.unwrap_or_default(), bytes);
        Poll::Ready(outcome)
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Paced<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Paced<S> {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write_vectored(context, slices);
        self.pace(context, written)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_trickle_runs_out_and_a_fast_start_buys_no_long_silence() {
        let (second, most) = (Duration::from_secs(1), Duration::from_secs(30));
        let mut allowance = Allowance::new(most);
        allowance.settle(second, 1 << 30);
        assert_eq!(allowance.left(), most);
        (0..31).for_each(|_| allowance.settle(second, 1));
        assert!(allowance.left() < second / 1000);
    }
}
