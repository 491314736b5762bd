//! The far side of a TCP flow: a socket of the host, or one of the gateway's services.

use std::future::poll_fn;
use std::io;
use std::net::SocketAddrV4;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use fcfaas_protocol::network::GATEWAY;
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, DuplexStream, ReadBuf};
use tokio::net::{TcpSocket, TcpStream};

use super::SMALL_BUFFER;
use crate::firewall::on_the_host;
use crate::resolver::DNS_PORT;
use crate::sandbox::Sandbox;
use crate::{dns, sockets, sys};

/// How long a server has to take the guest's last bytes.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(30);
/// The first interval between checks that all bytes are acknowledged, which raises no event.
const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);
/// Bounds the reads in one poll, so that a server which never stops sending cannot block writes.
const DISCARDS_PER_TURN: usize = 16;

pub(super) trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

/// The far side's stream. Dropping it resets the connection, so a cut stream never looks whole.
pub(super) enum Remote {
    Outside {
        stream: TcpStream,
        _permit: sockets::Permit,
    },
    Service(DuplexStream),
}

impl Remote {
    pub(super) async fn connect(sandbox: &Arc<Sandbox>, to: SocketAddrV4) -> io::Result<Self> {
        if !sandbox.function.admits("tcp", to).await {
            return Err(io::ErrorKind::ConnectionRefused.into());
        }
        if *to.ip() == GATEWAY {
            let (ours, theirs) = tokio::io::duplex(SMALL_BUFFER);
            match to.port() {
                DNS_PORT => dns::serve_stream(sandbox, theirs),
                _ => sandbox.function.hooks.serve_api(theirs),
            }
            return Ok(Self::Service(ours));
        }
        let _permit = sockets::TCP.take(&sandbox.function, to)?;
        let socket = TcpSocket::new_v4()?;
        let options = SockRef::from(&socket);
        options.set_tcp_nodelay(true)?;
        options.set_linger(Some(Duration::ZERO))?;
        let stream = socket.connect(on_the_host(to).into()).await?;
        Ok(Self::Outside { stream, _permit })
    }

    /// Fixes the size of the socket's buffers, which the kernel would let grow to megabytes.
    pub(super) fn keep_small(&self) -> io::Result<()> {
        if let Self::Outside { stream, .. } = self {
            let options = SockRef::from(stream);
            options.set_recv_buffer_size(2 * SMALL_BUFFER)?;
            options.set_send_buffer_size(2 * SMALL_BUFFER)?;
        }
        Ok(())
    }

    pub(super) fn stream(&mut self) -> Pin<&mut dyn Stream> {
        match self {
            Self::Outside { stream, .. } => Pin::new(stream),
            Self::Service(stream) => Pin::new(stream),
        }
    }

    /// Lets the kernel deliver what has been written, even after a drop.
    pub(super) fn mark_whole(&self) {
        if let Self::Outside { stream, .. } = self {
            let _ = SockRef::from(stream).set_linger(None);
        }
    }

    /// Delivers what has been written and then `rest`. Only a whole stream ends without a reset.
    pub(super) async fn drain(mut self, mut rest: &[u8], is_whole: bool) {
        let deliver = async {
            while !rest.is_empty() {
                let write = poll_fn(|cx| {
                    let _ = self.poll_discard(cx)?;
                    self.stream().poll_write(cx, rest)
                });
                match write.await? {
                    0 => return Ok(()),
                    length => rest = &rest[length..],
                }
            }
            if is_whole {
                self.mark_whole();
                self.stream().shutdown().await?;
            }
            // Wait for delivery: after a close, any input makes the kernel discard unsent bytes.
            let mut pause = FIRST_PAUSE;
            while self.is_delivering() {
                let mut timer = std::pin::pin!(tokio::time::sleep(pause));
                poll_fn(|cx| {
                    let _ = self.poll_discard(cx)?;
                    timer.as_mut().poll(cx).map(io::Result::Ok)
                })
                .await?;
                pause = LONGEST_PAUSE.min(2 * pause);
            }
            io::Result::Ok(())
        };
        let _ = tokio::time::timeout(DRAIN_TIMEOUT, deliver).await;
    }

    /// Discards input, as a server may not read until it has written. Ready when the input ends.
    fn poll_discard(&mut self, cx: &mut Context) -> Poll<io::Result<()>> {
        let mut bytes = [std::mem::MaybeUninit::uninit(); SMALL_BUFFER];
        for _ in 0..DISCARDS_PER_TURN {
            let mut room = ReadBuf::uninit(&mut bytes);
            ready!(self.stream().poll_read(cx, &mut room))?;
            if room.filled().is_empty() {
                return Poll::Ready(Ok(()));
            }
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    fn is_delivering(&self) -> bool {
        // A socket that has been reset has no peer, but still reports unacknowledged bytes.
        matches!(self, Self::Outside { stream, .. }
            if stream.peer_addr().is_ok()
                && sys::unacknowledged_bytes(stream).is_ok_and(|count| count > 0))
    }
}
