//! The guest's interface, with one end of a veth pair in place of the tap.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, UdpSocket};
use std::os::fd::AsRawFd;
use std::process::Command;
use std::thread;

use fcfaas_protocol::network::{API_PORT, GATEWAY, GUEST, INTERFACE, MTU};
use fcfaas_protocol::{FUNCTION_UID, FunctionSpec, Loaded, Status};
use rustix::thread::UnshareFlags;
use serde_json::json;

use crate::host::{Host, spec};
use crate::lambda::{EVALUATOR, quoted};

crate::cases![
    the_interface_is_given_only_on_request_and_is_silent,
    a_connection_lasts_until_the_rewind,
    snap_start_cuts_connections_from_init_in_any_state,
    a_connection_that_cannot_close_taints,
    a_late_datagram_is_not_for_the_next_request,
];

#[allow(unsafe_code)]
fn unshare(namespaces: UnshareFlags) -> rustix::io::Result<()> {
    // SAFETY: no caller passes `FILES`, so no descriptor becomes invalid.
    unsafe { rustix::thread::unshare_unsafe(namespaces) }
}

/// Runs `test` on a thread in the gateway's namespace, with the path of the guest's.
fn with_link(test: impl FnOnce(&str) + Send) {
    let run = || {
        unshare(UnshareFlags::NEWNET).unwrap();
        let guest = File::open("/proc/thread-self/ns/net").unwrap();
        let path = format!("/proc/{}/fd/{}", std::process::id(), guest.as_raw_fd());
        unshare(UnshareFlags::NEWNET).unwrap();
        // The real gateway says nothing unasked, and the agent takes any frame for a request's.
        let _no_ipv6 = fs::write("/proc/sys/net/ipv6/conf/default/disable_ipv6", "1");
        // Without ARP, a frame is addressed to its sender.
        let mac = "address 02:00:00:00:00:01";
        for command in [
            format!(
                "link add far {mac} mtu {MTU} type veth peer name {INTERFACE} {mac} netns {path}"
            ),
            "link set far arp off up".to_owned(),
            format!("address add {GATEWAY} peer {GUEST} dev far"),
        ] {
            let status = Command::new("ip").args(command.split(' ')).status();
            assert!(status.unwrap().success(), "{command}");
        }
        test(&path);
    };
    thread::scope(|scope| drop(scope.spawn(run)));
}

fn load(netns: &str, source: &str, has_network: bool) -> (Host, Loaded) {
    load_as(
        netns,
        source,
        FunctionSpec {
            has_network,
            ..spec()
        },
    )
}

fn load_as(netns: &str, source: &str, spec: FunctionSpec) -> (Host, Loaded) {
    let mut host = Host::with_options(&["--uid", &FUNCTION_UID.to_string(), "--netns", netns]);
    host.add("task/app.py", source);
    let loaded = host.load(FunctionSpec {
        checkpoint: true,
        ..spec
    });
    assert!(host.rewind_after, "{loaded:?}");
    (host, loaded.unwrap())
}

fn the_interface_is_given_only_on_request_and_is_silent() {
    let seen = quoted(
        "[[name for _, name in __import__('socket').if_nameindex()], \
         os.getenv('AWS_ENDPOINT_URL_LAMBDA'), open('/etc/resolv.conf').read()]",
    );
    let resolver = format!("nameserver {GATEWAY}\n");
    with_link(|netns| {
        let (mut host, _) = load(netns, EVALUATOR, false);
        assert_eq!(host.invoke(&seen).ok(), json!([["lo"], null, resolver]));
        let (mut host, _) = load(netns, EVALUATOR, true);
        let api = format!("http://{GATEWAY}:{API_PORT}");
        assert_eq!(
            host.invoke(&seen).ok(),
            json!([["lo", INTERFACE], api, resolver])
        );

        let devices = fs::read_to_string("/proc/thread-self/net/dev").unwrap();
        let (_, counters) = devices.split_once("far:").unwrap();
        assert_eq!(counters.split_whitespace().next(), Some("0"));
    });
}

fn a_connection_lasts_until_the_rewind() {
    let source = format!(
        "
import http.client
client = http.client.HTTPConnection('{GATEWAY}', 80)
def handler(event, _):
    client.request('GET', '/')
    return int(client.getresponse().read())
handler(0, 0)
"
    );
    with_link(|netns| {
        let server = TcpListener::bind((GATEWAY, 80)).unwrap();
        // The server accepts a connection only once the last has closed, and answers with its
        // number.
        let serving = thread::spawn(move || {
            for (number, client) in server.incoming().flatten().take(4).enumerate() {
                let lines = BufReader::new(&client).lines().map_while(Result::ok);
                for _ in lines.filter(String::is_empty) {
                    let answer = format!("HTTP/1.1 200 OK\r\nContent-Length: 1\r\n\r\n{number}");
                    (&client).write_all(answer.as_bytes()).unwrap();
                }
            }
        });
        let (mut host, _) = load(netns, &source, true);
        for (rewind_after, connection) in [(true, 1), (false, 2), (true, 2), (true, 3)] {
            host.rewind_after = rewind_after;
            assert_eq!(host.invoke("0").ok(), connection);
        }
        serving.join().unwrap();
    });
}

fn snap_start_cuts_connections_from_init_in_any_state() {
    let source = format!(
        "
import select, socket
def dial(port):
    client = socket.socket()
    client.setblocking(False)
    client.connect_ex(('{GATEWAY}', port))
    select.select([], [client], [], 0.1)
    return client
api, half_closed, refused = dial({API_PORT}), dial(80), dial(81)
half_closed.shutdown(socket.SHUT_WR)
datagrams = socket.socket(type=socket.SOCK_DGRAM)
datagrams.connect(('{GATEWAY}', 82))
datagrams.send(b'refused')
def handler(event, _):
    datagrams.send(b'refused')
    return [len(client.recv(1)) for client in (api, half_closed)]
"
    );
    with_link(|netns| {
        let _servers = [API_PORT, 80].map(|port| TcpListener::bind((GATEWAY, port)).unwrap());
        let spec = FunctionSpec {
            has_network: true,
            snap_start: true,
            ..spec()
        };
        let (mut host, loaded) = load_as(netns, &source, spec);
        let warnings = loaded.warnings.join("\n");
        assert!(warnings.contains(&format!("{GATEWAY}:80 ")), "{warnings}");
        for _ in 0..3 {
            assert_eq!(host.invoke("0").ok(), json!([0, 0]));
        }
    });
}

fn a_connection_that_cannot_close_taints() {
    with_link(|netns| {
        let _never_reads = TcpListener::bind((GATEWAY, 80)).unwrap();
        let (mut host, _) = load(netns, EVALUATOR, true);
        let dial = format!("__import__('socket').create_connection(('{GATEWAY}', 80), 9)");
        let status = host
            .invoke(&quoted(&format!("{dial}.send(bytes(16 << 20))")))
            .status;
        assert!(
            matches!(&status, Status::Tainted(cause) if cause.contains("peer")),
            "{status:?}"
        );
    });
}

fn a_late_datagram_is_not_for_the_next_request() {
    let source = format!(
        "
import select, socket
client = socket.socket(type=socket.SOCK_DGRAM)
def handler(event, _):
    client.sendto(b'question', ('{GATEWAY}', 53))
    return bool(select.select([client], [], [], 0)[0])
"
    );
    with_link(|netns| {
        let server = UdpSocket::bind((GATEWAY, 53)).unwrap();
        let (mut host, _) = load(netns, &source, true);
        for _ in 0..3 {
            assert_eq!(host.invoke("0").ok(), false);
            let (_, client) = server.recv_from(&mut [0; 8]).unwrap();
            server.send_to(b"answer", client).unwrap();
        }
    });
}
