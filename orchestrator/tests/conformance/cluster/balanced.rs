//! Two daemons with VMs, behind a real HAProxy with the configuration that ships.

use std::net::TcpStream;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::{fs, thread};

use serde_json::{Value, json};

use super::seaweed::{Folder, free_ports};
use crate::daemon::Daemon;
use crate::host::eventually;

const CLIENTS: usize = 2;

struct Balancer {
    process: Child,
    address: String,
}

impl Balancer {
    fn start(hosts: [&Daemon; 2]) -> Self {
        let address = format!("127.0.0.1:{}", free_ports::<1>()[0]);
        let mut haproxy = Command::new(fcfaas_rootfs::find_program("haproxy").unwrap());
        haproxy.args([
            "-db",
            "-f",
            concat!(
                env!("CARGO_MANIFEST_DIR"),
                "/../packaging/haproxy/haproxy.cfg"
            ),
        ]);
        for (name, host) in ["FCFAAS_HOST_1", "FCFAAS_HOST_2"].into_iter().zip(hosts) {
            haproxy.env(name, host.address());
        }
        haproxy
            .env("FCFAAS_BIND", &address)
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        let process = haproxy.spawn().unwrap();
        eventually("HAProxy listens", || TcpStream::connect(&address).is_ok());
        Self { process, address }
    }

    /// `None` for an explicit error.
    fn invoke(
        &self,
        http: &reqwest::blocking::Client,
        function: &str,
        number: usize,
    ) -> Option<Value> {
        let url = format!(
            "http://{}/2015-03-31/functions/{function}/invocations",
            self.address
        );
        let response = http.post(url).json(&number).send().unwrap();
        response.error_for_status().ok()?.json().ok()
    }
}

impl Drop for Balancer {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}

/// Each has its own code and data, and a mark that only its init makes.
fn deploy(daemon: &Daemon, name: &str) {
    let source = format!(
        "import csv, decimal, json, os\nTABLE = {{f'{name}{{n}}': n for n in range(500)}}\n\
         INIT = os.urandom(8).hex()\ndef handler(event, context):\n    return ['{name}', event, INIT]\n"
    );
    let file = daemon.dir.path().join("app.py");
    fs::write(&file, source).unwrap();
    // The value then tells which snapshot a request came from.
    daemon.deploy(name, file.to_str().unwrap(), &["--snap-start"]);
}

pub fn a_second_host_fetches_what_it_lacks_and_outlives_the_first(shared: &mut Daemon) {
    let Some(folder) = Folder::new(shared.backend.name().leak()) else {
        return;
    };
    let [mut a, b] = [(); 2].map(|()| folder.daemon(shared.backend));
    let fetched = || b.bucket()["fetched_bytes"].as_u64().unwrap();
    let [first, second] = ["first", "second"].map(|name| {
        let before = fetched();
        deploy(&a, name);
        let there = b.invoke(name, &json!(0));
        assert_eq!(
            (there.start(), there.result()),
            ("wake", a.invoke(name, &json!(0)).result())
        );
        fetched() - before
    });
    assert!(!b.log().contains("booting a base"));
    let whole = b.function("second").unwrap()["snapshot_bytes"]
        .as_u64()
        .unwrap();
    eprintln!("the first function moved {first} bytes; the second {second}, of its {whole}");
    assert!(second <= whole / 4);

    // The host that is killed is the one that has the function's requests.
    let balancer = Balancer::start([&a, &b]);
    let requests = |daemon: &Daemon| {
        daemon
            .instances("first")
            .iter()
            .map(|it| it["requests"].as_u64().unwrap())
            .sum::<u64>()
    };
    let (before, http) = (requests(&a), a.http.clone());
    let init = balancer.invoke(&http, "first", 0).unwrap()[2].take();
    let mut b = b;
    let victim = if requests(&a) > before {
        &mut a
    } else {
        &mut b
    };
    let [sent, failed] = [(); 2].map(|()| AtomicUsize::new(0));
    let [is_dead, is_over] = [(); 2].map(|()| AtomicBool::new(false));
    let load = || {
        while !is_over.load(SeqCst) {
            // A process takes a moment to die, in which its port still accepts connections.
            let may_be_in_flight = !is_dead.load(SeqCst);
            let number = sent.fetch_add(1, SeqCst);
            match balancer.invoke(&http, "first", number) {
                Some(answer) => assert_eq!(answer, json!(["first", number, init])),
                None if may_be_in_flight => drop(failed.fetch_add(1, SeqCst)),
                None => panic!("request {number} failed, though it began after the crash"),
            }
        }
    };
    thread::scope(|scope| {
        let clients: Vec<_> = (0..CLIENTS).map(|_| scope.spawn(load)).collect();
        let send = |count| {
            let goal = sent.load(SeqCst) + count;
            while sent.load(SeqCst) < goal && !clients.iter().any(|it| it.is_finished()) {
                thread::sleep(std::time::Duration::from_millis(10));
            }
        };
        send(20);
        let failed_before = failed.load(SeqCst);
        victim.crash();
        is_dead.store(true, SeqCst);
        send(40);
        is_over.store(true, SeqCst);
        assert_eq!(failed_before, 0);
    });
    eprintln!("{failed:?} of {sent:?} requests failed");
    // It clears away what the crash left.
    victim.launch(&folder.config());
}
