//! Sandboxes that share a link, each with a kernel stack behind a macvlan.

use std::io::ErrorKind::{ConnectionRefused, ConnectionReset, WouldBlock};
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream, UdpSocket};
use std::sync::Arc;

use fcfaas_network::{Gateway, Link, Namespace};
use fcfaas_protocol::network::{API_PORT, FORGET_PORT, GATEWAY, GUEST, HOST_NAME};
use simple_dns::{RCODE, TYPE};
use socket2::{Domain, Socket, Type};

use crate::names::{addresses, query};
use crate::world::*;

const PORT: u16 = 999;

struct Guest {
    place: Place,
    link: Link,
    gateway: Gateway,
    logs: Vec<Arc<Log>>,
}

impl Guest {
    fn new(policies: &[&str]) -> Self {
        let (namespace, link) = Namespace::for_sandbox().unwrap();
        let (place, (gateway, logs)) = (Place::of(&namespace), shared_gateway(policies));
        place.run(|| ip("link set eth0 arp off up"));
        gateway.attach(link.clone());
        Self {
            place,
            link,
            gateway,
            logs,
        }
    }

    fn sandbox(&self, function: u8, sandbox: u8) -> Place {
        let place = Place::empty();
        let mac = mac(function, sandbox).map(|byte| format!("{byte:02x}"));
        let (mac, path) = (mac.join(":"), place.path());
        let add = format!("link add link eth0 name own address {mac} netns {path}");
        self.place
            .run(|| ip(&format!("{add} type macvlan mode private")));
        place.run(|| ip("link set own name eth0"));
        place.configure_as_guest();
        place
    }
}

/// Connects, and returns the client's end and the server's.
fn pairs_from_one_port<const N: usize>(sandboxes: &[Place; N]) -> [(TcpStream, TcpStream); N] {
    let (listener, address) = listen();
    (sandboxes.each_ref())
        .map(|sandbox| (connect_from_one_port(sandbox, address), accept(&listener)))
}

fn connect_from_one_port(sandbox: &Place, to: SocketAddr) -> TcpStream {
    let socket = sandbox
        .run(|| Socket::new(Domain::IPV4, Type::STREAM, None))
        .unwrap();
    socket
        .bind(&SocketAddr::from((GUEST, PORT)).into())
        .unwrap();
    socket.connect_timeout(&to.into(), PATIENCE).unwrap();
    patient(socket.into())
}

fn udp_on_one_port(sandbox: &Place) -> UdpSocket {
    let socket = sandbox.run(|| UdpSocket::bind((GUEST, PORT))).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket
}

/// Gives the address that the server saw.
fn send(client: &UdpSocket, server: &UdpSocket) -> SocketAddr {
    client
        .send_to(b"x", (SERVER, server.local_addr().unwrap().port()))
        .unwrap();
    server.recv_from(&mut [0]).unwrap().1
}

fn receive(socket: &UdpSocket) -> Vec<u8> {
    let mut buffer = [0; 512];
    let length = socket.recv(&mut buffer).unwrap();
    buffer[..length].to_vec()
}

pub fn each_function_has_its_own_rules_names_and_hooks() {
    let guest = Guest::new(&["*.example.test", "*.example.test", "host:1"]);
    let [first, second, third] = [0, 1, 2].map(|function| guest.sandbox(function, 0));
    let (_listener, address) = listen();
    assert_eq!(
        addresses(&first, "db.example.test", TYPE::A),
        Ok(vec![SERVER])
    );
    first.connect(address).unwrap();
    guest.sandbox(0, 1).connect(address).unwrap();
    assert_eq!(failure(second.connect(address)), ConnectionRefused);
    assert_eq!(
        addresses(&third, "db.example.test", TYPE::A),
        Err(RCODE::NameError)
    );
    let why = "not on the function's allow-list";
    assert!(guest.logs[0].lines().is_empty());
    assert_eq!(
        guest.logs[1].lines(),
        [format!("tcp {address}: {why}; add {address} to --network")]
    );
    assert_eq!(
        guest.logs[2].lines(),
        [format!(
            "dns db.example.test: {why}; add db.example.test to --network"
        )]
    );
    for (sandbox, answer) in [(first, b"api 0"), (third, b"api 2")] {
        let call = sandbox.connect((GATEWAY, API_PORT)).unwrap();
        assert_eq!(read_all(&call).unwrap(), answer);
    }
}

pub fn equal_ports_do_not_meet() {
    let (guest, server) = (Guest::new(&["open", "open"]), SERVERS.udp());
    let sandboxes = [
        guest.sandbox(0, 0),
        guest.sandbox(0, 1),
        guest.sandbox(1, 0),
    ];
    for pair in pairs_from_one_port(&sandboxes) {
        assert_echoes(pair, 1 << 20);
    }
    let clients = sandboxes.each_ref().map(udp_on_one_port);
    let seen = clients.each_ref().map(|client| send(client, &server));
    for ((client, seen), number) in clients.iter().zip(seen).zip(0..) {
        server.send_to(&[number], seen).unwrap();
        assert_eq!(receive(client), [number]);
    }
}

pub fn a_station_forgets_only_its_own_datagrams() {
    alone(|| {
        let server = silent_name_server();
        let guest = Guest::new(&["203.0.113.2 a.test"]);
        let sandboxes = [guest.sandbox(0, 0), guest.sandbox(0, 1)];
        let [rewound, other] = sandboxes.each_ref().map(udp_on_one_port);
        let early = [send(&rewound, &server), send(&other, &server)];
        rewound
            .send_to(&query("a.test", TYPE::TXT), (GATEWAY, 53))
            .unwrap();
        let mut question = [0; 512];
        let (length, resolver) = server.recv_from(&mut question).unwrap();

        let agent = sandboxes[0].udp();
        agent.connect((GATEWAY, FORGET_PORT)).unwrap();
        agent.send(&[]).unwrap();
        let late = send(&rewound, &server);
        server.send_to(&question[..length], resolver).unwrap();
        for to in early {
            server.send_to(b"early", to).unwrap();
        }
        assert_eq!(receive(&other), b"early");
        // Time for a forgotten reply to arrive, if one could.
        std::thread::sleep(PATIENCE / 50);
        server.send_to(b"late", late).unwrap();
        assert_eq!(receive(&rewound), b"late");
        agent.set_nonblocking(true).unwrap();
        assert_eq!(failure(agent.recv(&mut [0])), WouldBlock);
        assert!(guest.logs[0].lines().is_empty());
    });
}

pub fn a_new_sandbox_may_reuse_a_stale_flows_port() {
    let (guest, (listener, address)) = (Guest::new(&["open"]), listen());
    let old = guest.sandbox(0, 0);
    let _old_client = connect_from_one_port(&old, address);
    let mut old_server = accept(&listener);
    // The sandbox vanishes without closing, and leaves the gateway with bytes to send again.
    old.run(|| ip("link del eth0"));
    old_server.write_all(b"stale").unwrap();

    let new = guest.sandbox(0, 0);
    new.udp().send_to(&[], (GATEWAY, FORGET_PORT)).unwrap();
    let client = connect_from_one_port(&new, address);
    assert_echoes((client, accept(&listener)), 100_000);
    assert_eq!(failure(read_all(&old_server)), ConnectionReset);
}

pub fn the_gateways_methods_cover_every_station() {
    let (guest, server) = (Guest::new(&["open", "open"]), SERVERS.udp());
    let sandboxes = [guest.sandbox(0, 0), guest.sandbox(1, 7)];
    let clients = sandboxes.each_ref().map(udp_on_one_port);
    let early = clients.each_ref().map(|client| send(client, &server));
    guest.gateway.forget_datagrams();
    for (client, early) in clients.iter().zip(early) {
        server.send_to(b"early", early).unwrap();
        server.send_to(b"late", send(client, &server)).unwrap();
        assert_eq!(receive(client), b"late");
    }

    let mut pairs = sandboxes.each_ref().map(Place::pair);
    RUNTIME.block_on(guest.gateway.detach());
    for (_, server) in &mut pairs {
        server.write_all(b"x").unwrap();
    }
    guest.gateway.attach(guest.link.clone());
    for (client, _) in &mut pairs {
        client.read_exact(&mut [0]).unwrap();
    }
    RUNTIME.block_on(guest.gateway.reset_all());
    for (client, _) in &pairs {
        assert_eq!(failure(read_all(client)), ConnectionReset);
    }

    let pairs = pairs_from_one_port(&sandboxes);
    RUNTIME.block_on(guest.gateway.detach());
    let (child, _) = shared_gateway(&["open", "open"]);
    child.attach(guest.link.clone());
    child.send_resets(&guest.gateway.resets());
    for (client, _) in &pairs {
        assert_eq!(failure(read_all(client)), ConnectionReset);
    }
    drop(guest.gateway);
    for (_, server) in &pairs {
        assert_eq!(failure(read_all(server)), ConnectionReset);
    }
}

pub fn a_wide_fan_out_works_within_one_bound_on_connections() {
    let (guest, server) = (Guest::new(&["open", "open"]), SERVERS.udp());
    let sandboxes: Vec<_> = (0..100).map(|n| guest.sandbox(n % 2, n)).collect();
    // More flows than a guest with one sandbox may have.
    let clients = (sandboxes.iter().cycle().take(400)).map(Place::udp);
    let flows: Vec<_> = clients
        .map(|client| (send(&client, &server), client))
        .collect();
    for (seen, client) in &flows {
        server.send_to(b"reply", seen).unwrap();
        assert_eq!(receive(client), b"reply");
        client
            .send_to(&query(HOST_NAME, TYPE::A), (GATEWAY, 53))
            .unwrap();
        receive(client);
    }

    let (listener, address) = listen();
    let pair = |sandbox: &Place| (sandbox.connect(address).unwrap(), accept(&listener));
    let mut pairs: Vec<_> = sandboxes.iter().cycle().take(1024).map(pair).collect();
    assert_eq!(failure(sandboxes[99].connect(address)), ConnectionRefused);
    for pair in pairs.drain(..100) {
        assert_echoes(pair, 1000);
    }
}
