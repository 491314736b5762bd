//! Each kind of link, and moving between them.

use std::io::ErrorKind::ConnectionReset;
use std::io::Write;
use std::net::SocketAddr;
use std::process::{Command, Stdio};
use std::thread;
use std::time::Duration;

use fcfaas_network::Link;
use fcfaas_protocol::network::MTU;
use socket2::{Domain, Socket, Type};

use crate::stand_in::Machine;
use crate::world::*;

pub fn an_unprivileged_vmm_carries_offloaded_frames() {
    // With the small MTU, every long frame is one that was left for the device to cut up.
    for mtu in [MTU, 1500] {
        let (machine, (gateway, _)) = (Machine::new(true, mtu), gateway("open"));
        let (_vmm, link) = machine.like_firecracker();
        gateway.attach(link);
        assert_echoes(machine.guest.pair(), 8 << 20);
    }
}

pub fn no_byte_is_lost_between_links() {
    let (machine, (gateway, _)) = (Machine::new(false, MTU), gateway("open"));
    let (mut vmm, link) = machine.like_qemu();
    gateway.attach(link);
    let (pairs, (idle, mut speaker)) =
        ([(); 3].map(|()| machine.guest.pair()), machine.guest.pair());
    let echoes = pairs.map(|pair| thread::spawn(|| assert_echoes(pair, 24 << 20)));
    for round in 0..10 {
        thread::sleep(Duration::from_millis(25));
        drop(vmm);
        RUNTIME.block_on(gateway.detach());
        speaker.write_all(&[round]).unwrap();
        let link;
        (vmm, link) = if round % 2 == 0 {
            machine.like_firecracker()
        } else {
            machine.like_qemu()
        };
        gateway.attach(link);
    }
    drop(speaker);
    assert_eq!(read_all(&idle).unwrap(), Vec::from_iter(0..10));
    for echo in echoes {
        echo.join().unwrap();
    }
}

pub fn a_clone_is_reset_and_may_reuse_its_ports() {
    let (machine, (first, _), (second, _)) =
        (Machine::new(false, MTU), gateway("open"), gateway("open"));
    let (_vmm, link) = machine.like_qemu();
    first.attach(link.clone());
    let (mut client, _server) = machine.guest.pair();
    let (listener, address) = listen();
    let connect_from_one_port = || {
        let socket = machine
            .guest
            .run(|| Socket::new(Domain::IPV4, Type::STREAM, None))
            .unwrap();
        socket
            .bind(&SocketAddr::from(([0; 4], 999)).into())
            .unwrap();
        socket.connect_timeout(&address.into(), PATIENCE).unwrap();
        (patient(socket.into()), accept(&listener))
    };
    RUNTIME.block_on(first.detach());
    second.attach(link.clone());
    client.write_all(b"x").unwrap();
    assert_eq!(failure(read_all(&client)), ConnectionReset);

    // The guest ends a flow where the gateway cannot see it, and opens the same one again.
    let (old_client, old_server) = connect_from_one_port();
    RUNTIME.block_on(second.detach());
    first.attach(link.clone());
    (&old_client).write_all(b"x").unwrap();
    assert_eq!(failure(read_all(&old_client)), ConnectionReset);
    drop(old_client);
    RUNTIME.block_on(first.detach());
    second.attach(link);
    assert_echoes(connect_from_one_port(), 1000);
    assert_eq!(failure(read_all(&old_server)), ConnectionReset);
}

pub fn qemu_takes_its_descriptor() {
    let (_link, socket) = Link::for_qemu().unwrap();
    let script = r"exec 3<&0; printf 'info network\nquit\n' | qemu-system-x86_64 -M microvm -S \
        -nodefaults -display none -monitor stdio -netdev socket,id=n,fd=3 \
        -device virtio-net-device,netdev=n";
    let output = Command::new("sh")
        .args(["-c", script])
        .stdin(Stdio::from(socket))
        .output()
        .unwrap();
    if output.status.code() == Some(127) {
        return eprintln!("SKIPPED: QEMU is not installed");
    }
    assert!(
        String::from_utf8_lossy(&output.stdout).contains("fd=3 unix"),
        "{output:?}"
    );
}
