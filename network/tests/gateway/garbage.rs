//! Seeded frames that no kernel would send.

use std::os::unix::net::UnixDatagram;
use std::sync::atomic::Ordering;
use std::time::Duration;
use std::{io, thread};

use fastrand::Rng;
use fcfaas_network::Link;
use fcfaas_protocol::network::{API_PORT, GATEWAY, GUEST, MTU};
use simple_dns::TYPE;

use crate::names::query;
use crate::stand_in::Machine;
use crate::world::*;

const SYN: u8 = 2;
const RST: u8 = 4;
const ACK: u8 = 16;

pub fn frame(protocol: u8, to: [u8; 4], payload: &[u8]) -> Vec<u8> {
    let length = u16::try_from(20 + payload.len()).unwrap().to_be_bytes();
    let rest = [0, 0, 0, 0, 64, protocol, 0, 0];
    [
        &[2; 12][..],
        &[8, 0, 0x45, 0],
        &length,
        &rest,
        &GUEST.octets(),
        &to,
        payload,
    ]
    .concat()
}

/// A sequence number that is mostly near the right one, so that it gets past the first checks.
fn near(rng: &mut Rng, number: u32) -> [u8; 4] {
    let error = match rng.u8(..12) {
        0 => rng.i32(..),
        1 => i32::MIN.wrapping_add(rng.i32(-2..2)),
        2 => rng.i32(-300_000..300_000),
        3 => rng.i32(-3..3),
        _ => 0,
    };
    number.wrapping_add_signed(error).to_be_bytes()
}

pub fn a_reset_of_an_earlier_flow_spares_one_that_connects() {
    let ((_listener, address), (gateway, _)) = (listen(), gateway("203.0.113.2"));
    let (link, wire) = Link::for_qemu().unwrap();
    let (wire, mut reply) = (UnixDatagram::from(wire), [0; 200]);
    for (seq, flags) in [(1000_u32, SYN), (500, RST)] {
        let ports = [999, address.port()].map(u16::to_be_bytes).concat();
        let rest = [0, 0, 0, 0, 0x50, flags, 255, 255, 0, 0, 0, 0];
        let segment = [&ports[..], &seq.to_be_bytes(), &rest].concat();
        wire.send(&frame(6, SERVER.octets(), &segment)).unwrap();
    }
    gateway.attach(link);
    wire.set_nonblocking(false).unwrap();
    wire.set_read_timeout(Some(PATIENCE)).unwrap();
    wire.recv(&mut reply).unwrap();
    assert_eq!(reply[47], SYN | ACK);
}

pub fn no_frame_breaks_the_gateway() {
    let (listener, address) = listen();
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            thread::spawn(move || io::copy(&mut &stream, &mut &stream));
        }
    });
    let ((gateway, _), (link, wire)) = (
        gateway("203.0.113.2 *.example.test"),
        Link::for_qemu().unwrap(),
    );
    gateway.attach(link);
    let (wire, mut rng, mut reply) = (UnixDatagram::from(wire), Rng::with_seed(6), vec![0; 70_000]);
    let (filler, mut numbers) = (noise(60_000), [(0, 0); 9]);
    let targets = [(SERVER, address.port()), (GATEWAY, 53), (GATEWAY, API_PORT)];
    for round in 0..40_000 {
        let flow = rng.u8(1..9);
        let (to, port) = targets[usize::from(flow).saturating_sub(6)];
        let (ports, (seq, ack)) = (
            [[0, flow], port.to_be_bytes()].concat(),
            numbers[usize::from(flow)],
        );
        let mut frame = if rng.u8(..8) == 0 {
            let query = query("db.example.test", TYPE::A);
            let length = [0, u8::try_from(8 + query.len()).unwrap(), 0, 0];
            frame(17, to.octets(), &[&ports[..], &length, &query].concat())
        } else {
            let (flags, seq) = match rng.u8(..60) {
                0 => (SYN, rng.u32(..)),
                1 => (SYN, [0, 1 << 31][rng.usize(..2)] ^ !rng.u32(..70_000)),
                2 => (rng.u8(..), seq),
                3 => (ACK | 1, seq),
                _ => (ACK, seq),
            };
            let window = [0, 1, rng.u16(..)][rng.usize(..3)].to_be_bytes();
            let options = [2, 4, rng.u8(..), rng.u8(..), 3, 3, rng.u8(..), 0];
            let data = &filler[..[0, 1, rng.usize(..2000), rng.usize(..60_000)][rng.usize(..4)]];
            let (seq, ack) = (near(&mut rng, seq), near(&mut rng, ack));
            let tcp = [
                &ports[..],
                &seq,
                &ack,
                &[0x70, flags],
                &window,
                &[0; 4],
                &options,
                data,
            ];
            frame(6, to.octets(), &tcp.concat())
        };
        if rng.u8(..4) == 0 {
            for _ in 0..rng.u8(1..5) {
                let at = rng.usize(..frame.len().min(80));
                frame[at] = rng.u8(..);
            }
            // Whatever else changes, it goes only to this test's own servers.
            frame[30..34].copy_from_slice(&to.octets());
            frame.truncate(if rng.bool() {
                rng.usize(..80)
            } else {
                usize::MAX
            });
        }
        let _ = wire.send(&frame);
        if round % 8 == 0 {
            thread::sleep(Duration::from_micros(50));
        }
        while let Ok(length) = wire.recv(&mut reply) {
            let number = |at: usize| u32::from_be_bytes(reply[at..at + 4].try_into().unwrap());
            if let (6, Some(numbers)) = (reply[23], numbers.get_mut(usize::from(reply[37]))) {
                let data = length - 34 - usize::from(reply[46] >> 4) * 4;
                let used = u32::try_from(data).unwrap() + u32::from(reply[47] & 3 != 0);
                *numbers = (number(42), number(38).wrapping_add(used));
            }
        }
    }
    RUNTIME.block_on(gateway.reset_all());
    let machine = Machine::new(false, MTU);
    let (_vmm, link) = machine.like_qemu();
    gateway.attach(link);
    assert_echoes(machine.guest.pair(), 100_000);
    assert_eq!(GATEWAY_PANICS.load(Ordering::Relaxed), 0);
}
