//! Finds the local user at the other end of a TCP connection, by asking the kernel's `sock_diag`.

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

/// The id of the user who made the client's socket. `None` if the client is in another network
/// namespace or on another host, or has already closed its socket.
pub fn client_uid(stream: &TcpStream) -> io::Result<Option<u32>> {
    let (client, server) = (stream.peer_addr()?, stream.local_addr()?);
    let (family, kind) = (AddressFamily::NETLINK, SocketType::DGRAM);
    let kernel = socket_with(family, kind, SocketFlags::CLOEXEC, Some(netlink::SOCK_DIAG))?;
    send(&kernel, &question(client, server), SendFlags::empty())?;
    let mut answer = [0; INODE_AT + 4];
    recv(&kernel, &mut answer, RecvFlags::DONTWAIT)?;
    let word = |at: usize| u32::from_ne_bytes(std::array::from_fn(|it| answer[at + it]));
    // The kernel reports a closed socket as root's, but with no inode. If it finds no connection,
    // it falls back to a listener on the client's port.
    let is_open = answer[KIND_AT..].starts_with(&SOCK_DIAG_BY_FAMILY.to_ne_bytes())
        && answer[STATE_AT] != TCP_LISTEN
        && word(INODE_AT) != 0;
    // After a reset, another user's connection may have the same addresses.
    stream.peer_addr()?;
    Ok(is_open.then(|| word(UID_AT)))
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
            client.shutdown().await.unwrap();
            assert_eq!(client_uid(&served).unwrap(), own);
            drop(client);
            assert_eq!(client_uid(&served).unwrap(), None);
        }
    }
}
