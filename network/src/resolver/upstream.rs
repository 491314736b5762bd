//! Asks the host's name servers for the types that `getaddrinfo` does not know.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use simple_dns::{Packet, PacketFlag, Question, header_buffer};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket};
use tokio::time::timeout;

pub(crate) const DNS_PORT: u16 = 53;
/// The most bytes in a DNS message over UDP without EDNS. Any question fits.
pub(crate) const MAX_DATAGRAM: usize = 512;

const SERVER_TIMEOUT: Duration = Duration::from_secs(2);
/// The C library also uses only the first three.
const MAX_SERVERS: usize = 3;

/// Builds a fresh query, so that only the question from the guest's message reaches a server.
pub(super) async fn ask(question: &Question<'_>) -> Option<Vec<u8>> {
    let [high, low, ..] = crate::random().ok()?;
    let mut query = Packet::new_query(u16::from_be_bytes([high, low]));
    query.set_flags(PacketFlag::RECURSION_DESIRED);
    query.questions.push(question.clone());
    let query = query.build_bytes_vec().ok()?;
    let settings = tokio::fs::read_to_string("/etc/resolv.conf").await.ok()?;
    for server in name_servers(&settings) {
        if let Ok(Ok(reply)) = timeout(SERVER_TIMEOUT, exchange(server, &query)).await {
            return Some(reply);
        }
    }
    None
}

fn name_servers(settings: &str) -> Vec<IpAddr> {
    let server = |line: &str| {
        let mut words = line.strip_prefix("nameserver")?.split_whitespace();
        words.next()?.parse().ok()
    };
    let servers = settings.lines().filter_map(server);
    servers.take(MAX_SERVERS).collect()
}

async fn exchange(server: IpAddr, query: &[u8]) -> io::Result<Vec<u8>> {
    let any: IpAddr = match server {
        IpAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
        IpAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
    };
    let socket = UdpSocket::bind((any, 0)).await?;
    socket.connect((server, DNS_PORT)).await?;
    socket.send(query).await?;
    let mut reply = Vec::with_capacity(8 * MAX_DATAGRAM);
    while reply.len() < 12 || reply.get(..2) != query.get(..2) {
        reply.clear();
        socket.recv_buf(&mut reply).await?;
    }
    if !header_buffer::has_flags(&reply, PacketFlag::TRUNCATION).map_err(io::Error::other)? {
        return Ok(reply);
    }
    let mut stream = TcpStream::connect((server, DNS_PORT)).await?;
    write_message(&mut stream, query).await?;
    read_message(&mut stream).await
}

pub(crate) async fn read_message(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
    let mut message = vec![0; stream.read_u16().await?.into()];
    stream.read_exact(&mut message).await?;
    Ok(message)
}

pub(crate) async fn write_message(
    stream: &mut (impl AsyncWrite + Unpin),
    message: &[u8],
) -> io::Result<()> {
    let length = u16::try_from(message.len()).map_err(io::Error::other)?;
    let framed = [&length.to_be_bytes(), message].concat();
    stream.write_all(&framed).await
}
