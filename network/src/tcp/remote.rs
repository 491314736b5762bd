//! The far side of a TCP flow: a socket of the host, or one of the gateway's services.

use std::io;
use std::net::SocketAddrV4;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use fcfaas_protocol::network::GATEWAY;
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, DuplexStream};
use tokio::net::{TcpSocket, TcpStream};

use super::{LARGE_BUFFER, SMALL_BUFFER};
use crate::dns;
use crate::firewall::on_the_host;
use crate::instance::Instance;

pub(super) trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

/// Dropping it resets the connection, so that a stream that was cut short never looks whole.
pub(super) enum Remote {
    Outside(TcpStream),
    Service(DuplexStream),
}

impl Remote {
    pub(super) async fn connect(
        instance: &Arc<Instance>,
        to: SocketAddrV4,
        buffer: usize,
    ) -> io::Result<Self> {
        if !instance.admits("tcp", to).await {
            return Err(io::ErrorKind::ConnectionRefused.into());
        }
        if *to.ip() == GATEWAY {
            let (ours, theirs) = tokio::io::duplex(SMALL_BUFFER);
            match to.port() {
                dns::PORT => dns::serve_stream(instance, theirs),
                _ => instance.hooks.serve_api(theirs),
            }
            return Ok(Self::Service(ours));
        }
        let socket = TcpSocket::new_v4()?;
        let options = SockRef::from(&socket);
        options.set_tcp_nodelay(true)?;
        options.set_linger(Some(Duration::ZERO))?;
        if buffer < LARGE_BUFFER {
            // Or the kernel would let each grow to megabytes.
            options.set_recv_buffer_size(2 * buffer)?;
            options.set_send_buffer_size(2 * buffer)?;
        }
        socket
            .connect(on_the_host(to).into())
            .await
            .map(Self::Outside)
    }

    pub(super) fn stream(&mut self) -> Pin<&mut dyn Stream> {
        match self {
            Self::Outside(stream) => Pin::new(stream),
            Self::Service(stream) => Pin::new(stream),
        }
    }

    /// Lets the kernel deliver what has been written, even after a drop.
    pub(super) fn mark_whole(&self) {
        if let Self::Outside(stream) = self {
            let _ = SockRef::from(stream).set_linger(None);
        }
    }
}
