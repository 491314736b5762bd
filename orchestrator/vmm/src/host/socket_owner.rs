//! Finds the local user at the other end of a TCP connection.

use std::io;
use std::net::{IpAddr, SocketAddr};

use rustix::net::{
    AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink, recv, send, socket_with,
};
use tokio::net::TcpStream;

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const NLM_F_REQUEST: u16 = 1;
const IPPROTO_TCP: u8 = 6;
const TCP_LISTEN: u8 = 10;
/// The size of an `nlmsghdr` and an `inet_diag_req_v2`.
const QUESTION_BYTES: u32 = 72;
/// Offsets in the answer, which is an `nlmsghdr` and an `inet_diag_msg`.
const KIND_AT: usize = 4;
const STATE_AT: usize = 17;
const UID_AT: usize = 80;
const INODE_AT: usize = 84;

#[derive(Debug, PartialEq, Eq)]
struct Socket {
    uid: u32,
    has_inode: bool,
}

/// The id of the user who made the client's socket. `None` if the client is in another network
/// namespace or on another host, or has already closed its socket.
pub fn client_uid(stream: &TcpStream) -> io::Result<Option<u32>> {
    let (client, server) = (stream.peer_addr()?, stream.local_addr()?);
    // Many kernels have `sock_diag` as a module, which may not be loadable. The tables are slower.
    let found = ask_kernel(client, server).or_else(|| search_tables(client, server));
    // After a reset, another user's connection may have the same addresses.
    stream.peer_addr()?;
    // The kernel reports a closed socket as root's, but with no inode.
    Ok(found.filter(|it| it.has_inode).map(|it| it.uid))
}

fn ask_kernel(from: SocketAddr, to: SocketAddr) -> Option<Socket> {
    let (family, kind) = (AddressFamily::NETLINK, SocketType::DGRAM);
    let kernel = socket_with(family, kind, SocketFlags::CLOEXEC, Some(netlink::SOCK_DIAG)).ok()?;
    send(&kernel, &question(from, to), SendFlags::empty()).ok()?;
    let mut answer = [0; INODE_AT + 4];
    recv(&kernel, &mut answer, RecvFlags::DONTWAIT).ok()?;
    let word = |at: usize| u32::from_ne_bytes(std::array::from_fn(|it| answer[at + it]));
    // If the kernel finds no connection, it may give a listener on the client's port.
    let is_found = answer[KIND_AT..].starts_with(&SOCK_DIAG_BY_FAMILY.to_ne_bytes())
        && answer[STATE_AT] != TCP_LISTEN;
    is_found.then(|| Socket {
        uid: word(UID_AT),
        has_inode: word(INODE_AT) != 0,
    })
}

fn search_tables(from: SocketAddr, to: SocketAddr) -> Option<Socket> {
    let ends = [from, to].map(|it| Some((it.ip().to_canonical(), it.port())));
    let describe = |line: &str| {
        let fields = Vec::from_iter(line.split_whitespace());
        let [_, local, remote, _, _, _, _, uid, _, inode, ..] = fields[..] else {
            return None;
        };
        let (uid, has_inode) = (uid.parse().ok()?, inode != "0");
        ([local, remote].map(parse_end) == ends).then_some(Socket { uid, has_inode })
    };
    ["tcp", "tcp6"].into_iter().find_map(|name| {
        let table = std::fs::read_to_string(format!("/proc/thread-self/net/{name}")).ok()?;
        table.lines().find_map(describe)
    })
}

/// Parses `ADDRESS:PORT` in hexadecimal, where the address is words of 32 bits in the host's order.
fn parse_end(text: &str) -> Option<(IpAddr, u16)> {
    let (words, port) = text.split_once(':')?;
    let mut bytes = Vec::new();
    for start in (0..words.len()).step_by(8) {
        bytes.extend(
            u32::from_str_radix(words.get(start..start + 8)?, 16)
                .ok()?
                .to_ne_bytes(),
        );
    }
    let address = match <[u8; 4]>::try_from(&bytes[..]) {
        Ok(short) => IpAddr::from(short),
        Err(_) => IpAddr::from(<[u8; 16]>::try_from(bytes).ok()?),
    };
    Some((address.to_canonical(), u16::from_str_radix(port, 16).ok()?))
}

fn question(from: SocketAddr, to: SocketAddr) -> Vec<u8> {
    let padded = |address: SocketAddr| match address.ip() {
        IpAddr::V4(address) => [address.octets(), [0; 4], [0; 4], [0; 4]].concat(),
        IpAddr::V6(address) => address.octets().into(),
    };
    let family = match from {
        SocketAddr::V4(_) => AddressFamily::INET,
        SocketAddr::V6(_) => AddressFamily::INET6,
    };
    let (sequence_and_sender, any_state) = ([0; 8], [0xff; 4]);
    let (any_interface, any_cookie) = ([0; 4], [0xff; 8]);
    [
        &QUESTION_BYTES.to_ne_bytes()[..],
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &NLM_F_REQUEST.to_ne_bytes(),
        &sequence_and_sender,
        &[family.as_raw().to_le_bytes()[0], IPPROTO_TCP, 0, 0],
        &any_state,
        &from.port().to_be_bytes(),
        &to.port().to_be_bytes(),
        &padded(from),
        &padded(to),
        &any_interface,
        &any_cookie,
    ]
    .concat()
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncWriteExt;
    use tokio::net::TcpListener;

    use super::*;

    #[tokio::test]
    async fn a_client_has_an_owner_until_it_closes_its_socket() {
        let own = Some(rustix::process::geteuid().as_raw());
        for address in ["127.0.0.1:0", "[::1]:0"] {
            let Ok(listener) = TcpListener::bind(address).await else {
                assert!(address.starts_with('['), "only IPv6 may be off");
                continue;
            };
            let client = TcpStream::connect(listener.local_addr().unwrap()).await;
            let (mut client, (served, _)) = (client.unwrap(), listener.accept().await.unwrap());
            assert_eq!(client_uid(&served).unwrap(), own);
            let (from, to) = (served.peer_addr().unwrap(), served.local_addr().unwrap());
            let listed = || {
                search_tables(from, to)
                    .filter(|it| it.has_inode)
                    .map(|it| it.uid)
            };
            assert_eq!(listed(), own);
            client.shutdown().await.unwrap();
            assert_eq!(client_uid(&served).unwrap(), own);
            drop(client);
            assert_eq!((client_uid(&served).unwrap(), listed()), (None, None));
        }
    }
}
