//! No value repeats, whatever made it.

use std::collections::HashSet;
use std::fs;

use serde_json::json;

use crate::daemon::{Daemon, concurrently, stderr};
use crate::packages;
use crate::workflows::steps::{task, with};

/// How much is shared, the lines of init, and what a request answers.
type Case = (&'static str, &'static str, &'static str);

const NATIVE: &str = "import ctypes, os, random, ssl, subprocess, threading, time, uuid\n\
    native = ctypes.CDLL('./generator.so')";
const NATIVE_DRAW: &str = "[native.next(), native.next()]";

const PYTHON: &[Case] = &[
    ("whole", "own = random.Random()", "own.random()"),
    ("whole", "random.seed(time.time())", "random.random()"),
    (
        "whole",
        "ssl.create_default_context()",
        "ssl.RAND_bytes(9).hex()",
    ),
    ("whole", "from random import getrandbits", "getrandbits(60)"),
    ("part", "ssl.RAND_bytes(1)", "ssl.RAND_bytes(9).hex()"),
    ("part", "prefix = uuid.uuid4().hex", "prefix + '-1'"),
    ("part", "start = random.getrandbits(60)", "start + 1"),
    (
        "part",
        "pool = iter(os.urandom(4096))",
        "[next(pool) for _ in range(8)]",
    ),
    (
        "part",
        "own = random.Random(os.urandom(16))",
        "own.random()",
    ),
    (
        "part",
        "pool = open('/dev/urandom', 'rb'); pool.read(1)",
        "pool.read(8).hex()",
    ),
    ("part", "native.seed_from_libc()", NATIVE_DRAW),
    ("part", "native.seed_from_the_device()", NATIVE_DRAW),
    ("part", "native.seed_by_system_call()", NATIVE_DRAW),
    (
        "part",
        "worker = threading.Thread(target=native.seed_from_libc); worker.start(); worker.join()",
        NATIVE_DRAW,
    ),
    (
        "part",
        "key = subprocess.check_output('head -c9 /dev/urandom', shell=True)",
        "key.hex()",
    ),
    (
        "nothing",
        "os.system('sleep 999 &')\nnative.seed_from_libc()",
        NATIVE_DRAW,
    ),
];

const NODE: &[Case] = &[
    ("part", "const seed = require('./uv.node');", "seed"),
    ("part", "const seed = require('./openssl.node');", "seed"),
    ("whole", "const { random } = Math;", "random()"),
    (
        "whole",
        "require('dns').getServers();",
        "crypto.randomUUID()",
    ),
    (
        "whole",
        "const vm = require('vm'), context = vm.createContext();",
        "vm.runInContext('Math.random()', context)",
    ),
    (
        "part",
        "let counter = Math.floor(Math.random() * 2 ** 50);",
        "counter++",
    ),
    (
        "part",
        "const pool = crypto.randomBytes(4096);",
        "pool.toString('hex', 0, 9)",
    ),
    (
        "part",
        "const pool = crypto.webcrypto.getRandomValues(new Uint8Array(9));",
        "[...pool]",
    ),
    (
        "part",
        "const key = crypto.createECDH('prime256v1').generateKeys('hex');",
        "key",
    ),
    (
        "part",
        "const worker = new (require('worker_threads').Worker)(`Math.random(); \
         const port = require('worker_threads').parentPort; \
         port.on('message', () => port.postMessage(Math.random()))`, { eval: true });",
        "(worker.postMessage(0), require('events').once(worker, 'message'))",
    ),
];

fn deploy_python(daemon: &Daemon, (_, init, answer): &Case, flags: &[&str]) {
    let source = format!("{NATIVE}\n{init}\ndef handler(event, context):\n    return {answer}\n");
    let library = fs::read(packages::generator()).unwrap();
    let files = [("app.py", source.as_bytes()), ("generator.so", &library)];
    daemon.deploy_files("draws", &files, flags);
}

/// Over the requests of two instances.
fn assert_no_repeat(daemon: &Daemon, (shared, init, _): &Case, requests: usize) {
    let mut seen = HashSet::new();
    for _ in 0..2 {
        daemon.end_instances("draws");
        for _ in 0..requests {
            let drawn = daemon.invoke("draws", &json!({})).result().to_string();
            assert!(seen.insert(drawn), "after {init}: {seen:?}");
        }
    }
    let function = daemon.function("draws").unwrap();
    assert_eq!(function["taints"], json!({}), "{init}");
    // With no snapshots, only a rewind shares anything.
    if daemon.backend.is_vm() || function["isolation"] == "rewind" {
        assert_eq!(function["init"]["shared"], *shared, "{init}: {function}");
    }
}

pub fn no_generator_repeats_though_the_launcher_does_not_know_it(daemon: &mut Daemon) {
    for case in PYTHON {
        deploy_python(daemon, case, &[]);
        assert_no_repeat(daemon, case, 3);
    }
    let addon = |name| fs::read(format!("{}/{name}.node", packages::addons())).unwrap();
    let (uv, openssl) = (addon("uv"), addon("openssl"));
    for case @ (_, init, answer) in NODE {
        let source = format!(
            "const crypto = require('crypto');\n{init}\nexports.handler = async () => {answer};"
        );
        let files = [
            ("index.js", source.as_bytes()),
            ("uv.node", &uv),
            ("openssl.node", &openssl),
        ];
        daemon.deploy_files("draws", &files, &[]);
        assert_no_repeat(daemon, case, 3);
    }
    daemon.ok(&["delete", "draws"]);
}

pub fn clones_differ_at_every_level_and_under_every_isolation(daemon: &mut Daemon) {
    let last_of = |level| PYTHON.iter().rfind(|case| case.0 == level).unwrap();
    let native = PYTHON.iter().find(|it| it.1.contains("by_system")).unwrap();
    for (case, isolation, requests) in [
        (native, "--isolation=rewind", 2),
        (native, "--isolation=none", 2),
        (last_of("nothing"), "--isolation=vm", 1),
    ] {
        deploy_python(daemon, case, &[isolation]);
        assert_no_repeat(daemon, case, requests);
        if daemon.backend.is_vm() && isolation.ends_with("none") {
            let reply = daemon.invoke("draws", &json!({}));
            let fork = daemon.cli(&["fork", reply.instance()]).output().unwrap();
            assert!(stderr(&fork).contains("cannot be copied"), "{fork:?}");
        }
    }
    daemon.ok(&["delete", "draws"]);
}

pub fn a_seed_of_the_owners_keeps_its_sequence(daemon: &mut Daemon) {
    let case = (
        "whole",
        "random.seed(7); random.random()",
        "random.random()",
    );
    deploy_python(daemon, &case, &[]);
    for _ in 0..2 {
        let drawn = daemon.invoke("draws", &json!({}));
        assert_eq!(drawn.result(), 0.150_849_173_924_501_92);
    }
    assert_eq!(daemon.init_of("draws")["shared"], "whole");
    daemon.ok(&["delete", "draws"]);
}

pub fn a_warm_up_that_seeds_something_is_left_out(daemon: &mut Daemon) {
    let lazily = "pool.append(os.urandom(9).hex()) or pool[0]";
    let case = ("without-warmup", "pool = []", lazily);
    deploy_python(daemon, &case, &["--warmup={}"]);
    assert_no_repeat(daemon, &case, 3);
    daemon.ok(&["delete", "draws"]);
}

pub fn a_workflows_tasks_and_clones_differ_at_every_level(daemon: &mut Daemon) {
    for level in ["part", "nothing"] {
        let case = PYTHON.iter().rfind(|case| case.0 == level).unwrap();
        deploy_python(daemon, case, &[]);
        let draw = |place| with(task("draws", ""), json!({"ResultPath": place}));
        let notes = daemon.deploy_steps("drawing", ["$.first", "$.second"].map(draw), &[]);
        assert!(!notes.contains("of its own"), "{notes}");
        let mut seen = HashSet::new();
        for _ in 0..2 {
            for reply in concurrently(2, || daemon.execute("drawing", &json!({}))) {
                for drawn in reply.output().as_object().unwrap().values() {
                    assert!(seen.insert(drawn.to_string()), "{level}: {seen:?}");
                }
            }
        }
        daemon.ok(&["workflow", "delete", "drawing"]);
    }
    daemon.ok(&["delete", "draws"]);
}
