//! The limits that keep one guest from using up resources that others need.

use std::io::ErrorKind::ConnectionRefused;
use std::net::SocketAddr;
use std::time::Duration;

use fcfaas_network::{LookupShare, Namespace};
use fcfaas_protocol::network::GATEWAY;
use rustix::process::{Resource, getrlimit, setrlimit};
use simple_dns::TYPE;
use socket2::{Domain, SockRef, Socket, Type};

use crate::names::query;
use crate::world::*;

pub fn abandoned_connects_make_way() {
    let (guest, _gateway, log) = sandbox("open");
    // Once its queue is full, the listener ignores a SYN.
    let (deaf, address) = listen();
    SockRef::from(&deaf).listen(0).unwrap();
    let _queued = guest.connect(address).unwrap();
    guest.run(|| {
        for port in 2000..3200 {
            let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
            socket
                .bind(&SocketAddr::from(([0; 4], port)).into())
                .unwrap();
            socket
                .connect_timeout(&address.into(), Duration::from_millis(1))
                .unwrap_err();
        }
    });
    assert_echoes(guest.pair(), 1000);
    assert!(log.0.lock().unwrap().is_empty());
}

pub fn all_instances_share_a_budget_of_sockets() {
    alone(|| {
        let guests = [sandbox("open"), sandbox("open")];
        let [(first, ..), (second, _, log)] = &guests;
        let (server, (listener, address)) = (SERVERS.udp(), listen());
        let to = (SERVER, server.local_addr().unwrap().port());
        let send = |guest: &Place| {
            let client = guest.udp();
            client.connect(to).unwrap();
            client.send(b"x").unwrap();
            client
        };
        // The budgets are sized at the first flows. Later the test needs descriptors of its own.
        let real = getrlimit(Resource::Nofile);
        let mut low = real;
        low.current = Some(64);
        setrlimit(Resource::Nofile, low).unwrap();
        let (mut pairs, mut clients) = (vec![first.pair()], vec![send(first)]);
        server.recv(&mut [0]).unwrap();
        setrlimit(Resource::Nofile, real).unwrap();

        pairs.extend((1..32).map(|_| first.pair()));
        assert_eq!(failure(second.connect(address)), ConnectionRefused);
        for _ in 1..8 {
            clients.push(send(first));
            server.recv(&mut [0]).unwrap();
        }
        assert_eq!(failure(send(second).recv(&mut [0])), ConnectionRefused);
        assert_eq!(log.0.lock().unwrap().len(), 2);
        drop(pairs);
        assert!(eventually(|| second.connect(address).is_ok()));
        drop(listener);
    });
}

pub fn a_tenant_has_a_share_of_the_look_ups() {
    alone(|| {
        let (server, share) = (silent_name_server(), LookupShare::default());
        let instance = |share, name, queries| {
            let ((namespace, link), (gateway, _)) =
                (Namespace::for_sandbox().unwrap(), gateway_of("open", share));
            let guest = Place::of(&namespace);
            guest.configure_as_guest();
            gateway.attach(link);
            let client = guest.udp();
            for _ in 0..queries {
                client
                    .send_to(&query(name, TYPE::A), (GATEWAY, 53))
                    .unwrap();
            }
            (guest, gateway, client)
        };
        let _greedy = [(); 5].map(|()| instance(share.clone(), "slow.test", 8));
        for _ in 0..32 {
            server.recv(&mut [0]).unwrap();
        }
        let (_guest, _gateway, other) = instance(LookupShare::default(), "other.test", 1);
        other.recv(&mut [0]).unwrap();
        server.set_nonblocking(true).unwrap();
        server.recv(&mut [0]).unwrap_err();
    });
}

pub fn a_denial_does_not_wait_for_every_name() {
    alone(|| {
        let _server = silent_name_server();
        let names: Vec<_> = (0..20).map(|index| format!("slow{index}.test")).collect();
        let (guest, _gateway, _) = sandbox(&names.join(" "));
        assert_eq!(failure(guest.connect((SERVER, 1))), ConnectionRefused);
    });
}
