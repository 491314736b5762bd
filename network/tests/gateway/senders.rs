//! Which senders a shared link admits, and how much they can make the gateway hold.

use std::net::Ipv4Addr;
use std::os::unix::net::UnixDatagram;
use std::sync::Arc;

use fcfaas_network::{Gateway, Link};
use fcfaas_protocol::network::{FORGET_PORT, GATEWAY, HOST, HOST_NAME};
use simple_dns::TYPE;

use crate::garbage::frame;
use crate::names::query;
use crate::world::*;

/// The gateway bounces a datagram to this address at once, so bounces come in order.
const CLOSED: (Ipv4Addr, u16) = (GATEWAY, 1);

/// The guest's end of a link.
struct Wire(UnixDatagram);

impl Wire {
    fn to(gateway: &Gateway) -> Self {
        let (link, end) = Link::for_qemu().unwrap();
        gateway.attach(link);
        let end = UnixDatagram::from(end);
        end.set_nonblocking(false).unwrap();
        end.set_read_timeout(Some(PATIENCE)).unwrap();
        Self(end)
    }

    fn shared(policies: &[&str]) -> (Self, Gateway, Vec<Arc<Log>>) {
        let (gateway, logs) = shared_gateway(policies);
        (Self::to(&gateway), gateway, logs)
    }

    fn send(&self, from: [u8; 6], (to, port): (Ipv4Addr, u16), data: &[u8]) {
        let length = u16::try_from(8 + data.len()).unwrap();
        let header = [999, port, length, 0].map(u16::to_be_bytes).concat();
        let mut frame = frame(17, to.octets(), &[&header, data].concat());
        frame[6..12].copy_from_slice(&from);
        self.0.send(&frame).unwrap();
    }

    /// The destination MAC address of the next frame.
    fn addressee(&self) -> [u8; 6] {
        let mut mac = [0; 6];
        self.0.recv(&mut mac).unwrap();
        mac
    }
}

pub fn only_a_station_with_a_network_is_heard() {
    let (wire, _gateway, logs) = Wire::shared(&["open", "off"]);
    let (qemus, gateways) = ([0x52, 0x54, 0, 0x12, 0x34, 0x56], [2, 0, 192, 0, 0, 1]);
    for from in [
        qemus,
        gateways,
        [0; 6],
        [0xff; 6],
        mac(1, 0),
        mac(2, 0),
        mac(255, 255),
        mac(0, 255),
    ] {
        wire.send(from, CLOSED, &[]);
    }
    assert_eq!(wire.addressee(), mac(0, 255));
    assert!(logs.iter().all(|log| log.lines().is_empty()));
}

pub fn a_link_that_is_not_shared_has_no_stations() {
    let (gateway, _) = gateway("open");
    let wire = Wire::to(&gateway);
    for from in [mac(3, 4), [2; 6]] {
        wire.send(from, (GATEWAY, FORGET_PORT), &[]);
        assert_eq!(wire.addressee(), from);
    }
}

pub fn stations_are_bounded() {
    let (wire, _gateway, logs) = Wire::shared(&["open", "open"]);
    wire.send(mac(1, 0), (GATEWAY, FORGET_PORT), &[]);
    for sandbox in 0..=255 {
        wire.send(mac(0, sandbox), CLOSED, &[]);
        assert_eq!(wire.addressee(), mac(0, sandbox));
    }
    wire.send(mac(1, 0), CLOSED, &[]);
    wire.send(mac(0, 0), CLOSED, &[]);
    assert_eq!(wire.addressee(), mac(0, 0));
    assert_eq!(
        logs[1].lines(),
        ["all traffic: the instance has 256 sandboxes on its network"]
    );
}

pub fn a_functions_sandboxes_share_its_reports() {
    let (wire, _gateway, logs) = Wire::shared(&["open", "open"]);
    for from in (0..30).map(|sandbox| mac(0, sandbox)).chain([mac(1, 0)]) {
        wire.send(from, (HOST, 1 + u16::from(from[5])), &[]);
        assert_eq!(wire.addressee(), from);
    }
    assert_eq!([0, 1].map(|function| logs[function].lines().len()), [10, 1]);
}

pub fn queries_are_bounded_by_the_number_of_stations() {
    alone(|| {
        // The name server never answers, so each query keeps its permit.
        let _server = silent_name_server();
        let (wire, _gateway, _) = Wire::shared(&["open"]);
        let ask = |sandbox, name| wire.send(mac(0, sandbox), (GATEWAY, 53), &query(name, TYPE::A));
        for _ in 0..128 + 4 {
            ask(0, "slow.test");
        }
        ask(0, HOST_NAME);
        ask(1, HOST_NAME);
        assert_eq!(wire.addressee(), mac(0, 1));
    });
}
