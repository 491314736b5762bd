//! Tests of the calls that a server gets from an init that runs again.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use serde_json::json;

use crate::daemon::{Daemon, build_assets, newer_runtimes};
use crate::network::world::inside;

pub(super) const FLAGS: [&str; 3] = [
    "--network=host:8000",
    "--env=AWS_ENDPOINT_URL=http://host.fcfaas.internal:8000",
    "--role=any",
];

/// Each draws before it fetches, so the fetch is in the part of init that runs again.
const PYTHON: &str = "import boto3, os\nclient = boto3.client('secretsmanager')\n\
    label = os.urandom(9).hex()\nsecret = client.get_secret_value(SecretId='a')['SecretString']\n\
    def handler(event, context): return secret";
const NODE: &str = "import * as sdk from '@aws-sdk/client-secrets-manager';\n\
    const client = new sdk.SecretsManagerClient(), label = Math.random();\n\
    const secret = await client.send(new sdk.GetSecretValueCommand({ SecretId: 'a' }));\n\
    export const handler = async () => secret.SecretString;";
const WARMED: &str = "import boto3\nclient = boto3.client('secretsmanager')\n\
    def handler(event, context):\n    if event: client.get_secret_value(SecretId='a')";

/// Answers every call with the number of calls so far, as a secret.
pub(super) fn serve_secrets() -> Arc<Mutex<u32>> {
    let listener = TcpListener::bind("127.0.0.1:8000").unwrap();
    let calls = Arc::new(Mutex::new(0));
    let counted = calls.clone();
    let answer = move |mut client: &TcpStream| {
        let mut request = BufReader::new(client);
        let head = (&mut request).lines().map_while(Result::ok);
        let head = Vec::from_iter(head.take_while(|line| !line.is_empty()));
        let length = head.iter().find_map(|line| {
            let line = line.to_lowercase();
            line.strip_prefix("content-length: ")?.parse().ok()
        });
        request.read_exact(&mut vec![0; length.unwrap()]).unwrap();
        *counted.lock().unwrap() += 1;
        let body = json!({"SecretString": counted.lock().unwrap().to_string()}).to_string();
        let head = "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length";
        write!(client, "{head}: {}\r\n\r\n{body}", body.len()).unwrap();
    };
    std::thread::spawn(move || listener.incoming().flatten().for_each(|it| answer(&it)));
    calls
}

pub fn secrets_and_warm_ups_are_not_repeated_for_each_request(daemon: &mut Daemon) {
    build_assets();
    let has_node = newer_runtimes().iter().any(|it| it.version() == "22");
    inside(daemon, "", |daemon, _| {
        let served = serve_secrets();
        let calls = || *served.lock().unwrap();
        let warmed = [&FLAGS[..], &["--warmup=1", "--warmup-count=2"]].concat();
        for (file, source, flags, shared) in [
            ("app.py", WARMED, &warmed[..], "whole"),
            ("app.py", PYTHON, &FLAGS, "part"),
            ("index.mjs", NODE, &FLAGS, "part"),
        ]
        .into_iter()
        .take(if has_node { 3 } else { 2 })
        {
            let before = calls();
            daemon.deploy_source("secret", file, source, flags);
            let first = daemon.invoke("secret", &json!(null)).result().clone();
            let function = daemon.function("secret").unwrap();
            let at_first = calls();
            for _ in 0..10 {
                assert_eq!(daemon.invoke("secret", &json!(null)).result(), &first);
                daemon.instances("secret");
            }
            assert!(before < at_first && at_first == calls(), "{source}");
            assert_eq!(function["init"]["shared"], shared);
            assert_eq!(function["max_age_seconds"], 3 * 3600, "{function}");
        }
        daemon.ok(&["delete", "secret"]);
    });
}

pub fn keys_in_variables_follow_a_rotation(daemon: &mut Daemon) {
    let file = daemon.dir.path().join("keys.json");
    let rotate = |id: &str| {
        let keys = json!({"AccessKeyId": id, "SecretAccessKey": "hush", "SessionToken": "token"});
        std::fs::write(&file, keys.to_string()).unwrap();
    };
    rotate("FIRST");
    let role = format!(
        "[[roles]]\nrole = 'app'\ncredentials_file = '{}'",
        file.display()
    );
    daemon.relaunch(&format!("{}\n{role}", crate::daemon::PATIENT));
    let python = "import os\nread = lambda: os.environ['AWS_ACCESS_KEY_ID']";
    let node = "const read = () => process.env.AWS_ACCESS_KEY_ID";
    for (file, source) in [
        (
            "app.py",
            format!("{python}\ndef handler(*_): return read()"),
        ),
        (
            "app.py",
            format!("{python}\nkept = read()\ndef handler(*_): return kept"),
        ),
        (
            "index.js",
            format!("{node};\nexports.handler = async () => read();"),
        ),
        (
            "index.js",
            format!("{node}, kept = read();\nexports.handler = async () => kept;"),
        ),
    ] {
        for isolation in ["--isolation=rewind", "--isolation=none"] {
            daemon.deploy_source("signer", file, &source, &["--role=app", isolation]);
            for id in ["SECOND", "THE-THIRD"] {
                rotate(id);
                assert_eq!(daemon.invoke("signer", &json!({})).result(), id, "{source}");
            }
        }
    }
    daemon.ok(&["delete", "signer"]);
    daemon.restore_settings();
}

pub fn snap_start_shares_all_of_init_and_runs_its_hooks(daemon: &mut Daemon) {
    let source = "import os, snapshot_restore_py as hooks\ncalls = [os.urandom(9).hex()]\n\
        for name in 'ab':\n    hooks.register_before_snapshot(calls.append, 'before ' + name)\n    \
        hooks.register_after_restore(calls.append, 'after ' + name)\n\
        def handler(event, context): return calls";
    daemon.deploy_source("hooked", "app.py", source, &["--snap-start"]);
    let [first, second] = [(); 2].map(|()| daemon.invoke("hooked", &json!({})).result().clone());
    let expected = json!([first[0], "before b", "before a", "after a", "after b"]);
    assert_eq!([&first, &second], [&expected; 2]);

    daemon.deploy_source("hooked", "app.py", source, &[]);
    let calls = daemon.invoke("hooked", &json!({}));
    assert_eq!(calls.result().as_array().unwrap().len(), 1);
    daemon.ok(&["delete", "hooked"]);
}

const PYTHON_CLOCKS: [&str; 4] = [
    "import time\nif not time:\n    print(time.time())\nbegan = time.time()",
    "import time\ntime.sleep(0)\nbegan = time.time()",
    "from time import monotonic as clock\nbegan = clock()",
    "import datetime\nbegan = datetime.datetime.now().timestamp()",
];

pub fn the_checkpoints_age_is_no_part_of_what_init_times(daemon: &mut Daemon) {
    build_assets();
    let connect = "const made = require('events').once(require('net').connect(8000, \
        'host.fcfaas.internal'), 'connect');\n";
    let read = "const began = Date.now();\n";
    let handler = "exports.handler = () => made.then(() => began);";
    inside(daemon, "", |daemon, _| {
        let _listener = TcpListener::bind("127.0.0.1:8000").unwrap();
        let python = PYTHON_CLOCKS.map(|read| {
            let connect = "made = socket.create_connection(('host.fcfaas.internal', 8000))";
            let handler = "def handler(event, context): return int(began * 1000)";
            (
                "app.py",
                format!("import socket\n{read}\n{connect}\n{handler}"),
            )
        });
        let node = [[read, connect, handler], [connect, read, handler]];
        for (file, source) in node
            .map(|it| ("index.js", it.concat()))
            .iter()
            .chain(&python)
        {
            daemon.deploy_source("timed", file, source, &FLAGS);
            assert_eq!(daemon.init_of("timed")["shared"], "part");
            let began = || daemon.invoke("timed", &json!({})).result().as_u64();
            let first = began();
            std::thread::sleep(std::time::Duration::from_millis(2));
            began();
            assert!(began() > first, "{source:?}");
        }
        daemon.ok(&["delete", "timed"]);
    });
}
