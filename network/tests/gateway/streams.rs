//! TCP and UDP as a function sees them.

use std::fs;
use std::io::ErrorKind::*;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream, UdpSocket};
use std::time::Duration;

use fcfaas_protocol::network::{API_PORT, GATEWAY, GUEST, HOST};
use socket2::SockRef;

use crate::world::*;

pub fn bytes_and_a_half_close_pass_both_ways() {
    let (guest, _gateway, _) = sandbox("open");
    for length in [0, 1, 70_000, 20 << 20] {
        assert_echoes(guest.pair(), length);
    }
    let (mut client, server) = guest.pair();
    server.shutdown(Shutdown::Write).unwrap();
    assert_eq!(read_all(&client).unwrap(), b"");
    client.write_all(&noise(100_000)).unwrap();
    drop(client);
    assert!(read_all(&server).unwrap() == noise(100_000));
}

pub fn failures_to_connect_look_native() {
    let (guest, _gateway, log) = sandbox("203.0.113.2:1 10.8.0.0/15");
    assert_eq!(failure(guest.connect((SERVER, 1))), ConnectionRefused);
    assert_eq!(failure(guest.connect(([10, 8, 0, 1], 1))), HostUnreachable);
    assert_eq!(
        failure(guest.connect(([10, 9, 0, 1], 1))),
        NetworkUnreachable
    );
    let (_listener, address) = listen();
    assert_eq!(failure(guest.connect(address)), ConnectionRefused);
    let line =
        format!("tcp {address}: not on the function's allow-list; add {address} to --network");
    assert_eq!(*log.0.lock().unwrap(), [line]);
    for port in 2..40 {
        guest.connect((SERVER, port)).unwrap_err();
    }
    assert!(log.0.lock().unwrap().len() <= 20);
}

fn abort(stream: TcpStream) {
    SockRef::from(&stream)
        .set_linger(Some(Duration::ZERO))
        .unwrap();
}

pub fn resets_pass_both_ways() {
    let (guest, gateway, _) = sandbox("open");
    let (client, server) = guest.pair();
    abort(client);
    assert_eq!(failure(read_all(&server)), ConnectionReset);

    let (mut client, mut server) = guest.pair();
    server.write_all(b"bye").unwrap();
    abort(server);
    client.read_exact(&mut [0; 3]).unwrap();
    assert_eq!(failure(read_all(&client)), ConnectionReset);

    let (_client, server) = guest.pair();
    drop(gateway);
    assert_eq!(failure(read_all(&server)), ConnectionReset);
}

pub fn a_side_that_does_not_read_holds_up_the_other() {
    let (guest, _gateway, _) = sandbox("open");
    let bytes = noise(64 << 20);
    let (upload, download) = (guest.pair(), guest.pair());
    for (mut writer, reader) in [upload, (download.1, download.0)] {
        writer
            .set_write_timeout(Some(Duration::from_millis(300)))
            .unwrap();
        let mut written = 0;
        while let Ok(length) = writer.write(&bytes[written..]) {
            written += length;
            assert!(written < bytes.len());
        }
        drop(writer);
        assert!(read_all(&reader).unwrap() == bytes[..written]);
    }
}

pub fn a_forgotten_flow_is_reaped() {
    let (guest, gateway, _) = sandbox("open");
    let (client, mut server) = guest.pair();
    drop(client);
    assert_eq!(read_all(&server).unwrap(), b"");
    let resets = || {
        let counters = guest
            .run(|| fs::read_to_string("/proc/thread-self/net/snmp"))
            .unwrap();
        let mut tcp = counters.lines().filter(|line| line.starts_with("Tcp:"));
        let mut pairs = tcp
            .next()
            .unwrap()
            .split(' ')
            .zip(tcp.next().unwrap().split(' '));
        pairs.find(|(name, _)| *name == "OutRsts").unwrap().1 != "0"
    };
    assert!(eventually(resets));
    // Now only a socket that the gateway has closed can answer with a reset.
    RUNTIME.block_on(gateway.detach());
    assert!(eventually(|| server.write(b"x").is_err()));
}

pub fn flows_are_bounded() {
    let (guest, _gateway, _) = sandbox("open");
    let (listener, address) = listen();
    let pair = || {
        (
            patient(TcpStream::connect(address).unwrap()),
            accept(&listener),
        )
    };
    let mut pairs: Vec<_> = guest.run(|| (0..1024).map(|_| pair()).collect());
    assert_eq!(failure(guest.connect(address)), ConnectionRefused);
    assert_echoes(pairs.pop().unwrap(), 1 << 20);
    assert!((0..1000).any(|_| guest.connect(address).is_ok()));
}

pub fn only_a_host_word_reaches_the_host() {
    let listeners =
        [0, DAEMON_PORT].map(|port| TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)).unwrap());
    let port = listeners[0].local_addr().unwrap().port();
    let (kept_out, _gateway, _) = sandbox("open 203.0.113.0/24 self.example.test");
    let (let_in, _gateway, _) = sandbox(&format!("host:{port} host:{DAEMON_PORT}"));
    for address in [HOST, HOSTS_OWN] {
        assert_eq!(
            failure(kept_out.connect((address, port))),
            ConnectionRefused
        );
        assert_eq!(
            failure(let_in.connect((address, DAEMON_PORT))),
            ConnectionRefused
        );
        let_in.connect((address, port)).unwrap();
    }
}

pub fn the_api_is_served_unless_the_network_is_off() {
    let (guest, _gateway, _) = sandbox("host:1");
    assert_eq!(
        read_all(&guest.connect((GATEWAY, API_PORT)).unwrap()).unwrap(),
        b"api"
    );
    let (guest, _gateway, _) = sandbox("off");
    assert_eq!(
        failure(guest.connect((GATEWAY, API_PORT))),
        ConnectionRefused
    );
}

pub fn reset_all_cuts_what_is_open_and_delivers_what_was_closed() {
    let (guest, gateway, _) = sandbox("db.example.test");
    let ((client, server), (mut closed, reader)) = (guest.pair(), guest.pair());
    closed.write_all(b"last words").unwrap();
    // A drop alone sends nothing while another test's child is between its `fork` and its `exec`.
    closed.shutdown(Shutdown::Write).unwrap();
    drop(closed);
    RUNTIME.block_on(gateway.reset_all());
    RUNTIME.block_on(gateway.detach());
    assert_eq!(failure(read_all(&client)), ConnectionReset);
    assert_eq!(failure(read_all(&server)), ConnectionReset);
    assert_eq!(read_all(&reader).unwrap(), b"last words");
}

pub fn datagrams_pass_and_bounce() {
    let server = SERVERS.run(|| UdpSocket::bind((SERVER, 0))).unwrap();
    server.set_read_timeout(Some(PATIENCE)).unwrap();
    let address = server.local_addr().unwrap();
    let (guest, _gateway, _) = sandbox(&format!("{address} {SERVER}:1"));
    let client = |port| {
        let client = guest.run(|| UdpSocket::bind((GUEST, 0))).unwrap();
        client.set_read_timeout(Some(PATIENCE)).unwrap();
        client.connect((SERVER, port)).unwrap();
        client
    };
    let mut buffer = vec![0; 1 << 16];
    // More flows than there is room for.
    for length in (0..600).chain([60_000]) {
        let client = client(address.port());
        client.send(&noise(length)).unwrap();
        let (received, from) = server.recv_from(&mut buffer).unwrap();
        server.send_to(&buffer[..received], from).unwrap();
        assert_eq!(client.recv(&mut buffer).unwrap(), length);
        assert!(buffer[..length] == noise(length));
    }
    for closed_or_denied in [client(1), client(2)] {
        closed_or_denied.send(b"x").unwrap();
        assert_eq!(
            failure(closed_or_denied.recv(&mut buffer)),
            ConnectionRefused
        );
    }
}
