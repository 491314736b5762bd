//! Flows of an instance that ends, forks or is rewound.

use std::io::ErrorKind::ConnectionReset;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::thread;
use std::time::Duration;

use fcfaas_protocol::network::{GATEWAY, HOST_NAME, MTU};
use simple_dns::TYPE;
use socket2::SockRef;

use crate::names::query;
use crate::stand_in::Machine;
use crate::world::*;

/// Far more than the server's kernel takes in, and less than the gateway does.
const UNREAD: usize = 200_000;

/// Returns once the gateway has acknowledged [`UNREAD`] bytes, which the server has not read.
fn upload(guest: &Place, closes: bool) -> (TcpStream, TcpStream) {
    let (listener, address) = listen();
    SockRef::from(&listener).set_recv_buffer_size(8192).unwrap();
    let mut client = guest.connect(address).unwrap();
    client.write_all(&noise(UNREAD)).unwrap();
    if closes {
        client.shutdown(Shutdown::Write).unwrap();
    }
    let is_acknowledged = || {
        let table = guest.run(|| std::fs::read_to_string("/proc/thread-self/net/tcp"));
        let is_empty = |line: &str| {
            line.split_whitespace()
                .nth(4)
                .unwrap()
                .starts_with("00000000:")
        };
        let table = table.unwrap();
        table.lines().count() > 1 && table.lines().skip(1).all(is_empty)
    };
    assert!(eventually(is_acknowledged));
    (client, accept(&listener))
}

pub fn acknowledged_bytes_outlive_the_gateway() {
    for closes in [true, false] {
        let (guest, gateway, _) = sandbox("open");
        let (_client, mut server) = upload(&guest, closes);
        drop(gateway);
        // More than any buffer holds, so someone must be discarding it.
        server.write_all(&noise(16 << 20)).unwrap();
        let mut bytes = Vec::new();
        let end = server.read_to_end(&mut bytes).map_err(|error| error.kind());
        assert!(bytes == noise(UNREAD));
        assert_eq!(
            end,
            if closes {
                Ok(UNREAD)
            } else {
                Err(ConnectionReset)
            }
        );
    }
}

pub fn a_last_datagram_outlives_the_gateway() {
    let ((guest, gateway, _), server) = (sandbox("open"), SERVERS.udp());
    let (client, port) = (guest.udp(), server.local_addr().unwrap().port());
    client.send_to(b"x", (SERVER, port)).unwrap();
    drop(gateway);
    assert_eq!(server.recv(&mut [0; 2]).unwrap(), 1);
}

pub fn a_stuck_server_is_given_up() {
    if std::env::var_os("FCFAAS_THOROUGH").is_none() {
        return eprintln!("SKIPPED: waiting out a drain needs FCFAAS_THOROUGH=1");
    }
    let (guest, gateway, _) = sandbox("open");
    let (_client, server) = upload(&guest, false);
    RUNTIME.block_on(gateway.reset_all());
    assert!((0..6).any(|_| eventually(|| server.take_error().unwrap().is_some())));
}

pub fn a_clone_is_told_of_dead_connections() {
    let (machine, (parent, _), (child, _)) =
        (Machine::new(false, MTU), gateway("open"), gateway("open"));
    let (_vmm, link) = machine.like_qemu();
    parent.attach(link.clone());
    let (client, mut server) = machine.guest.pair();
    (&client).write_all(b"x").unwrap();
    server.read_exact(&mut [0]).unwrap();
    RUNTIME.block_on(parent.detach());
    let resets = parent.resets();
    child.attach(link);
    child.send_resets(&resets);
    assert_eq!(failure(read_all(&client)), ConnectionReset);
    assert!(server.take_error().unwrap().is_none());
}

pub fn no_reply_reaches_a_forgotten_datagram() {
    alone(|| {
        let server = silent_name_server();
        let (guest, gateway, _) = sandbox("open");
        let (client, mut buffer) = (guest.udp(), [0; 512]);
        client.send_to(b"early", (SERVER, 53)).unwrap();
        client
            .send_to(&query("a.test", TYPE::TXT), (GATEWAY, 53))
            .unwrap();
        gateway.forget_datagrams();
        client.send_to(b"late", (SERVER, 53)).unwrap();
        for _ in 0..3 {
            let (length, from) = server.recv_from(&mut buffer).unwrap();
            server.send_to(&buffer[..length], from).unwrap();
        }
        let length = client.recv(&mut buffer).unwrap();
        assert_eq!(&buffer[..length], b"late");
        thread::sleep(Duration::from_millis(200));
        let later = query(HOST_NAME, TYPE::A);
        client.send_to(&later, (GATEWAY, 53)).unwrap();
        client.recv(&mut buffer).unwrap();
        assert_eq!(buffer[12..later.len()], later[12..]);
    });
}
