//! The warm-up's keep-alive connections are opened again before each request.

use std::io::Read;
use std::net::TcpStream;
use std::thread::sleep;
use std::time::Duration;

use serde_json::{Value, json};

use super::world::{SERVER_ADDRESS, inside, run};
use crate::daemon::{Daemon, Reply, build_assets, newer_runtimes};

/// Each gives the server's answer, and whether its call found a connection open.
const PYTHON: &str = "import os, ssl, sys, urllib3\n\
    context = ssl.create_default_context(cadata=os.environ['ROOT'])\n\
    make = lambda: urllib3.HTTPSConnectionPool('server.test', ssl_context=context, retries=False)\n\
    if 'THREAD' in os.environ: __import__('threading').Timer(9999, id).start()\n\
    shared, connects = make(), []\n\
    def handler(event, _):\n    \
    if not event: return 'no call'\n    \
    pool = make() if 'LAZY' in os.environ else shared\n    \
    connects.clear()\n    \
    sys.addaudithook(lambda name, _: name == 'socket.connect' and connects.append(1))\n    \
    return [pool.request('POST', '/', body=event).json(), not connects]";
const NODE: &str = "const https = require('https'), { json } = require('stream/consumers');\n\
    const make = () => new https.Agent({ keepAlive: true, ca: process.env.ROOT }), shared = make();\n\
    exports.handler = async (event) => {\n\
    if (!event) return 'no call';\n\
    const agent = process.env.LAZY ? make() : shared;\n\
    const request = https.request('https://server.test', { agent, method: 'POST' }).end(event);\n\
    const [response] = await require('events').once(request, 'response');\n\
    return [await json(response), request.reusedSocket]; };";

/// Returns once the instance has been rewound.
fn call(daemon: &Daemon, event: &str) -> Reply {
    let reply = daemon.invoke("ahead", &json!(event));
    daemon.instances("ahead");
    reply
}

/// They follow the client's half of a handshake. If they come as a handler begins, urllib3 takes
/// them for a hang-up and connects again.
fn await_session_tickets() {
    let mut settled = TcpStream::connect((SERVER_ADDRESS, 7001)).unwrap();
    settled.read_to_end(&mut Vec::new()).unwrap();
}

#[track_caller]
fn found_it_open(daemon: &Daemon) -> Value {
    await_session_tickets();
    let reply = call(daemon, "hello");
    let answer = &reply.result()[0];
    assert_eq!(
        (&answer["body"], &answer["repeated_randoms"]),
        (&json!("hello"), &json!(0))
    );
    reply.body[1].clone()
}

fn deploy(daemon: &Daemon, runtime: &str, flags: &[&str]) {
    let (file, source) = match runtime.starts_with("python") {
        true => ("app.py", PYTHON),
        false => ("index.js", NODE),
    };
    let common = [
        "--runtime",
        runtime,
        "--warmup=\"warm\"",
        "--warmup-count=2",
    ];
    daemon.deploy_source("ahead", file, source, &[&common, flags].concat());
    assert_eq!(daemon.init_of("ahead")["shared"], "whole");
    found_it_open(daemon);
}

fn finish(daemon: &Daemon) {
    assert_eq!(daemon.function("ahead").unwrap()["taints"], json!({}));
    daemon.ok(&["delete", "ahead"]);
}

pub fn a_request_finds_the_warm_ups_connection_open_and_its_own(daemon: &mut Daemon) {
    build_assets();
    let mut runtimes = vec!["python3".to_owned(), "nodejs18.x".to_owned()];
    if !daemon.backend.is_vm() {
        runtimes.extend(newer_runtimes().iter().map(ToString::to_string));
    }
    inside(daemon, "", |daemon, root| {
        for runtime in &runtimes {
            deploy(daemon, runtime, &[root]);
            if daemon.backend.is_vm() {
                // An emulated handshake may take longer than the agent waits.
                let _either = found_it_open(daemon);
                daemon.ok(&["dedup", "ahead"]);
                assert_eq!(found_it_open(daemon), false, "{runtime}");
            } else {
                assert_eq!(call(daemon, "").result(), "no call");
                (0..3).for_each(|_| assert_eq!(found_it_open(daemon), true, "{runtime}"));
            }
            finish(daemon);
        }
    });
}

pub fn a_connection_that_cannot_be_opened_ahead_fails_no_request(daemon: &mut Daemon) {
    build_assets();
    inside(daemon, "", |daemon, root| {
        deploy(daemon, "python3", &[root, "--env=THREAD=1"]);
        assert_eq!(found_it_open(daemon), false);
        deploy(daemon, "python3", &[root]);
        sleep(Duration::from_millis(10_100));
        assert_eq!(
            [found_it_open(daemon), found_it_open(daemon)],
            [false, true]
        );

        for runtime in ["python3", "nodejs18.x"] {
            deploy(daemon, runtime, &[root, "--env=LAZY=1"]);
            assert_eq!(found_it_open(daemon), false, "{runtime}");

            deploy(daemon, runtime, &[root]);
            for event in ["hang up on the next", "answer the next with 408"] {
                call(daemon, event);
                sleep(Duration::from_millis(500));
                assert_eq!(found_it_open(daemon), false, "{runtime}: {event}");
            }

            // Packets to the server now go nowhere, so a connection neither opens nor fails.
            run("ip neighbour replace 203.0.113.2 lladdr 02:00:00:00:00:01 dev near");
            (0..2).for_each(|_| assert_eq!(call(daemon, "").result(), "no call"));
            run("ip neighbour delete 203.0.113.2 dev near");
            found_it_open(daemon);
            finish(daemon);
        }
    });
}
