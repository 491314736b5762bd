//! The gateway's name server.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream, UdpSocket};
use std::thread;

use fcfaas_protocol::network::{GATEWAY, GUEST, HOST, HOST_NAME};
use simple_dns::rdata::{RData, TXT};
use simple_dns::{CLASS, Name, Packet, PacketFlag, Question, RCODE, ResourceRecord, TYPE};

use crate::world::*;

pub fn query(name: &str, kind: TYPE) -> Vec<u8> {
    let mut query = Packet::new_query(7);
    query.questions.push(Question::new(
        Name::new_unchecked(name),
        kind.into(),
        CLASS::IN.into(),
        false,
    ));
    query.build_bytes_vec().unwrap()
}

fn ask(guest: &Place, name: &str, kind: TYPE) -> Vec<u8> {
    let socket = guest.run(|| UdpSocket::bind((GUEST, 0))).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket.send_to(&query(name, kind), (GATEWAY, 53)).unwrap();
    let mut reply = [0; 512];
    let length = socket.recv(&mut reply).unwrap();
    reply[..length].to_vec()
}

pub fn addresses(guest: &Place, name: &str, kind: TYPE) -> Result<Vec<Ipv4Addr>, RCODE> {
    let reply = ask(guest, name, kind);
    let reply = Packet::parse(&reply).unwrap();
    let address = |record: &ResourceRecord| match &record.rdata {
        RData::A(a) => a.address.into(),
        other => panic!("{other:?}"),
    };
    match reply.rcode() {
        RCODE::NoError => Ok(reply.answers.iter().map(address).collect()),
        code => Err(code),
    }
}

pub fn a_name_admits_its_addresses() {
    let (guest, _gateway, _) = sandbox("*.example.test");
    let (_listener, address) = listen();
    assert_eq!(
        addresses(&guest, "other.test", TYPE::A),
        Err(RCODE::NameError)
    );
    assert_eq!(
        addresses(&guest, "none.example.test", TYPE::A),
        Err(RCODE::NameError)
    );
    assert_eq!(addresses(&guest, "db.example.test", TYPE::AAAA), Ok(vec![]));
    assert_eq!(addresses(&guest, HOST_NAME, TYPE::A), Ok(vec![HOST]));
    guest.connect(address).unwrap_err();
    assert_eq!(
        addresses(&guest, "DB.example.test", TYPE::A),
        Ok(vec![SERVER])
    );
    guest.connect(address).unwrap();
}

pub fn an_unknown_type_is_not_implemented() {
    let (guest, _gateway, _) = sandbox("open");
    let (name, kind) = ("db.example.test", TYPE::Unknown(65_280));
    let reply = ask(&guest, name, kind);
    assert_eq!(reply[..4], [0, 7, 0x80, 0x84]);
    assert_eq!(reply[4..], query(name, kind)[4..]);
}

fn send(mut stream: &TcpStream, message: &[u8]) {
    let length = u16::try_from(message.len()).unwrap().to_be_bytes();
    stream.write_all(&[&length, message].concat()).unwrap();
}

fn receive(mut stream: &TcpStream) -> Vec<u8> {
    let mut length = [0; 2];
    stream.read_exact(&mut length).unwrap();
    let mut message = vec![0; u16::from_be_bytes(length).into()];
    stream.read_exact(&mut message).unwrap();
    message
}

/// A name server whose answers are too long for UDP.
fn start_name_server() {
    let (udp, tcp) = SERVERS.run(|| {
        (
            UdpSocket::bind((SERVER, 53)).unwrap(),
            TcpListener::bind((SERVER, 53)).unwrap(),
        )
    });
    thread::spawn(move || {
        let mut query = [0; 512];
        while let Ok((length, from)) = udp.recv_from(&mut query) {
            let Ok(query) = Packet::parse(&query[..length]) else {
                continue;
            };
            let mut reply = query.into_reply();
            reply.set_flags(PacketFlag::TRUNCATION);
            udp.send_to(&reply.build_bytes_vec().unwrap(), from)
                .unwrap();
            let stream = accept(&tcp);
            let query = receive(&stream);
            let mut reply = Packet::parse(&query).unwrap().into_reply();
            let text = RData::TXT(TXT::new().with_string("some text").unwrap());
            let record = ResourceRecord::new(reply.questions[0].qname.clone(), CLASS::IN, 1, text);
            reply.answers = vec![record; 50];
            send(&stream, &reply.build_bytes_vec().unwrap());
        }
    });
}

pub fn other_types_go_to_the_hosts_servers() {
    start_name_server();
    let (guest, _gateway, _) = sandbox("open");
    let reply = ask(&guest, "_a.example.test", TYPE::TXT);
    assert!(
        Packet::parse(&reply)
            .unwrap()
            .has_flags(PacketFlag::TRUNCATION)
    );
    let stream = guest.connect((GATEWAY, 53)).unwrap();
    for (name, kind, answers) in [
        ("_a.example.test", TYPE::TXT, 50),
        ("other.test", TYPE::A, 1),
    ] {
        send(&stream, &query(name, kind));
        let reply = receive(&stream);
        let reply = Packet::parse(&reply).unwrap();
        assert_eq!((reply.id(), reply.answers.len()), (7, answers));
    }
}
