//! A network of two hosts with no way out: the daemon's, and a server's.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rustix::thread::UnshareFlags;

use crate::daemon::{Daemon, PATIENT, succeeds};
use crate::host;

pub const DAEMON_ADDRESS: &str = "203.0.113.1";
pub const SERVER_ADDRESS: &str = "203.0.113.2";
/// The server has this address too, on a private network.
pub const PRIVATE_ADDRESS: &str = "10.77.0.2";

pub fn run(line: &str) {
    let mut words = line.split(' ');
    succeeds(Command::new(words.next().unwrap()).args(words));
}

/// Makes a certificate authority, and a certificate for `server.test` and 127.0.0.1.
/// Gives the authority's certificate, the server's, and the server's key.
pub fn certificate(dir: &Path) -> [PathBuf; 3] {
    let new = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2";
    for rest in [
        "-subj /CN=root -keyout root.key -out root.pem -addext keyUsage=keyCertSign",
        "-subj /CN=server -keyout server.key -out server.pem -CA root.pem -CAkey root.key \
         -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:server.test,IP:127.0.0.1",
    ] {
        succeeds(
            Command::new("openssl")
                .args(new.split(' '))
                .args(rest.split(' '))
                .current_dir(dir),
        );
    }
    ["root.pem", "server.pem", "server.key"].map(|name| dir.join(name))
}

/// Runs `scenario` with the daemon in there, and with the flag that gives a function the
/// server's root certificate as `ROOT`.
pub fn inside(daemon: &mut Daemon, settings: &str, scenario: impl FnOnce(&Daemon, &str) + Send) {
    if !host::is_root() {
        return eprintln!("SKIPPED: the scenarios with network namespaces, which need root");
    }
    daemon.stop();
    // Namespaces belong to a thread, and to all that it starts.
    let in_namespaces = || {
        crate::host::unshare(UnshareFlags::NEWNET | UnshareFlags::NEWNS | UnshareFlags::FS);
        run("mount --make-rprivate /");
        let hosts = format!(
            "127.0.0.1 localhost\n{SERVER_ADDRESS} server.test other.test\n{PRIVATE_ADDRESS} private.test\n"
        );
        for (name, text) in [
            ("hosts", hosts.as_str()),
            ("resolv.conf", "nameserver 127.0.0.1\n"),
        ] {
            let file = daemon.dir.path().join(name);
            fs::write(&file, text).unwrap();
            succeeds(
                Command::new("mount")
                    .arg("--bind")
                    .arg(file)
                    .arg(format!("/etc/{name}")),
            );
        }
        let [root, certificate, key] = certificate(daemon.dir.path());
        // It ends when its input does.
        let mut server = Command::new("unshare");
        server.args([
            "--net",
            "python3",
            concat!(env!("CARGO_MANIFEST_DIR"), "/tests/servers/outside.py"),
        ]);
        let server = server
            .args([certificate, key])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let mut server = server.spawn().unwrap();
        BufReader::new(server.stdout.take().unwrap())
            .lines()
            .next()
            .unwrap()
            .unwrap();
        let pid = server.id();
        run(&format!(
            "ip link add near type veth peer name far netns {pid}"
        ));
        let there = format!("nsenter -n -t {pid} ");
        for (enter, device, address) in [
            ("", "near", DAEMON_ADDRESS),
            ("", "near", "10.77.0.1"),
            (&there, "far", SERVER_ADDRESS),
            (&there, "far", PRIVATE_ADDRESS),
        ] {
            run(&format!("{enter}ip address add {address}/24 dev {device}"));
            run(&format!("{enter}ip link set {device} up"));
        }
        run("ip link set lo up");

        daemon.launch(&format!("{PATIENT}\n{settings}"));
        scenario(
            daemon,
            &format!("--env=ROOT={}", fs::read_to_string(root).unwrap()),
        );
        daemon.stop();
        server.wait().unwrap();
    };
    let outcome = std::thread::scope(|scope| scope.spawn(in_namespaces).join());
    outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    daemon.launch(PATIENT);
}
