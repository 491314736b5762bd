//! The figures of `docs/network.md`. It asserts nothing, so it runs only on request.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::thread;
use std::time::Instant;

use fcfaas_protocol::network::HOST;

use crate::world::*;

const MEBIBYTES: u32 = 512;
const ROUND_TRIPS: u32 = 5000;

fn mebibytes_per_second(mut writer: &TcpStream, mut reader: &TcpStream) -> f64 {
    let (chunk, mut buffer, start) = (noise(1 << 20), vec![0; 1 << 20], Instant::now());
    thread::scope(|scope| {
        scope.spawn(|| (0..MEBIBYTES).for_each(|_| writer.write_all(&chunk).unwrap()));
        (0..MEBIBYTES).for_each(|_| reader.read_exact(&mut buffer).unwrap());
    });
    f64::from(MEBIBYTES) / start.elapsed().as_secs_f64()
}

fn round_trip_microseconds(mut client: &TcpStream, mut server: &TcpStream) -> f64 {
    let start = Instant::now();
    thread::scope(|scope| {
        scope.spawn(|| {
            for _ in 0..ROUND_TRIPS {
                server
                    .read_exact(&mut [0])
                    .and_then(|()| server.write_all(&[0]))
                    .unwrap();
            }
        });
        for _ in 0..ROUND_TRIPS {
            client
                .write_all(&[0])
                .and_then(|()| client.read_exact(&mut [0]))
                .unwrap();
        }
    });
    start.elapsed().as_secs_f64() * 1e6 / f64::from(ROUND_TRIPS)
}

fn median(measure: impl Fn() -> f64) -> f64 {
    let mut runs = [(); 5].map(|()| measure());
    runs.sort_by(f64::total_cmp);
    runs[2]
}

pub fn measure() {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let address = listener.local_addr().unwrap();
    let (guest, _gateway, _) = sandbox(&format!("host:{}", address.port()));
    let direct = patient(TcpStream::connect(address).unwrap());
    for (path, client) in [
        ("loopback", direct),
        ("gateway", guest.connect((HOST, address.port())).unwrap()),
    ] {
        let server = accept(&listener);
        let out = median(|| mebibytes_per_second(&client, &server));
        let back = median(|| mebibytes_per_second(&server, &client));
        let trip = median(|| round_trip_microseconds(&client, &server));
        println!("{path}: out {out:.0} MiB/s, in {back:.0} MiB/s, round trip {trip:.0} µs");
    }
}
