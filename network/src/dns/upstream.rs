//! Asks the host's name servers for the types that `getaddrinfo` does not know.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use simple_dns::{Packet, PacketFlag, Question, header_buffer};
use tokio::net::{TcpStream, UdpSocket};
use tokio::time::timeout;

use super::{MAX_DATAGRAM, PORT, read_message, write_message};

const PATIENCE: Duration = Duration::from_secs(2);
/// As in the C library.
const MAX_SERVERS: usize = 3;

/// Builds a query of its own, so that nothing else of the guest's reaches a server.
pub(super) async fn ask(question: &Question<'_>) -> Option<Vec<u8>> {
    let [high, low, ..] = crate::random().ok()?;
    let mut query = Packet::new_query(u16::from_be_bytes([high, low]));
    query.set_flags(PacketFlag::RECURSION_DESIRED);
    query.questions.push(question.clone());
    let query = query.build_bytes_vec().ok()?;
    let settings = tokio::fs::read_to_string("/etc/resolv.conf").await.ok()?;
    for server in name_servers(&settings) {
        if let Ok(Ok(reply)) = timeout(PATIENCE, exchange(server, &query)).await {
            return Some(reply);
        }
    }
    None
}

fn name_servers(settings: &str) -> Vec<IpAddr> {
    let server = |line: &str| {
        line.strip_prefix("nameserver")?
            .split_whitespace()
            .next()?
            .parse()
            .ok()
    };
    settings
        .lines()
        .filter_map(server)
        .take(MAX_SERVERS)
        .collect()
}

async fn exchange(server: IpAddr, query: &[u8]) -> io::Result<Vec<u8>> {
    let any: IpAddr = match server {
        IpAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
        IpAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
    };
    let socket = UdpSocket::bind((any, 0)).await?;
    socket.connect((server, PORT)).await?;
    socket.send(query).await?;
    let mut reply = Vec::with_capacity(8 * MAX_DATAGRAM);
    while reply.len() < 12 || reply.get(..2) != query.get(..2) {
        reply.clear();
        socket.recv_buf(&mut reply).await?;
    }
    if !header_buffer::has_flags(&reply, PacketFlag::TRUNCATION).map_err(io::Error::other)? {
        return Ok(reply);
    }
    let mut stream = TcpStream::connect((server, PORT)).await?;
    write_message(&mut stream, query).await?;
    read_message(&mut stream).await
}
