//! Tests that the functions in one VM are kept apart.

use std::fs;

use serde_json::{Value, json};

use super::steps::{parallel, task, with};
use crate::daemon::{Daemon, PATIENT, build_assets, succeeds};
use crate::network::world::{SERVER_ADDRESS, inside};
use crate::packages;

pub fn an_untrusted_step_finds_nothing_of_an_earlier_one(daemon: &mut Daemon) {
    let dir = daemon.dir.path().to_owned();
    let (file, code) = (dir.join("keeper.json"), dir.join("keeper"));
    let keys = json!({"AccessKeyId": "KEEPER", "SecretAccessKey": "SECRET-role-42"});
    fs::write(&file, keys.to_string()).unwrap();
    fs::create_dir_all(&code).unwrap();
    fs::copy(packages::function("snoop.py"), code.join("snoop.py")).unwrap();
    fs::write(code.join("key.txt"), "SECRET-code-42").unwrap();
    let role = format!(
        "[[roles]]\nrole = 'keeper'\ncredentials_file = '{}'",
        file.display()
    );
    daemon.relaunch(&format!("{PATIENT}\n{role}"));

    // The keeper is never rewound, so all that it had is still there when the others look.
    let flags = [
        "--isolation=none",
        "--env=KEY=SECRET-env-42",
        "--role=keeper",
        "--timeout=180",
    ];
    succeeds(daemon.cli(&["deploy", "keeper"]).arg(code).args(flags));
    daemon.deploy("snoop", &packages::function("snoop.py"), &[]);
    let states = [
        json!({"Type": "Task", "Resource": "keeper", "ResultPath": "$.keeper"}),
        json!({
            "Type": "Task", "Resource": "snoop", "ResultPath": "$.snoop",
            "Parameters": {"request_id.$": "$.keeper.request_id"},
        }),
    ];
    daemon.deploy_steps("records", states, &[]);
    // So large an input passes as a file.
    let input = json!({"patient": "SECRET-input-42", "scan": "x".repeat(100_000)});
    let reply = daemon.execute("records", &input);
    let (keeper, snoop) = (&reply.output()["keeper"], &reply.body["snoop"]);

    // The same search, by the function that has the secrets, shows that each way of looking works.
    for (place, secret) in [
        ("memory", "input"),
        ("proc", "env"),
        ("files", "input"),
        ("files", "code"),
        ("environment", "env"),
        ("services", "input"),
        ("services", "role"),
    ] {
        let found = keeper["found"][place].as_array().unwrap();
        assert!(found.contains(&secret.into()), "{place}: {keeper}");
        assert_eq!(snoop["found"][place], json!([]), "{place}");
    }
    assert_ne!(keeper["uid"], snoop["uid"]);
    assert!(daemon.instances("keeper").is_empty() && daemon.instances("snoop").is_empty());
    daemon.ok(&["workflow", "delete", "records"]);
    daemon.ok(&["delete", "keeper"]);
    daemon.ok(&["delete", "snoop"]);
    daemon.restore_settings();
}

pub fn runtimes_mix_and_keep_their_own_networks_through_a_wake(daemon: &mut Daemon) {
    build_assets();
    inside(daemon, "", |daemon, _| {
        let (python, node) = (
            packages::function("probe.py"),
            packages::function("probe.js"),
        );
        daemon.deploy("listed", &python, &["--network=server.test:443"]);
        daemon.deploy("open", &node, &[]);
        let in_python = format!(
            "import socket\ndef reaches(*place):\n    \
             try: socket.create_connection(place, 60).close(); return True\n    \
             except OSError: return False\n\
             print('said in python')\n\
             result = [counter, reaches('server.test', 443), reaches('{SERVER_ADDRESS}', 7000), str(uuid.uuid4())]"
        );
        let in_node = format!(
            "const reaches = (port, host) => new Promise(done => {{\
               const peer = require('net').connect(port, host, () => {{ peer.destroy(); done(true) }});\
               peer.on('error', () => done(false)) }});\
             return Promise.all([counter, reaches(443, '{SERVER_ADDRESS}'), reaches(7000, '{SERVER_ADDRESS}'), crypto.randomUUID()])"
        );
        let both = parallel([task("listed", &in_python), task("open", &in_node)]);
        let again = with(task("listed", &in_python), json!({"ResultPath": "$[0]"}));
        daemon.deploy_steps("mixed", [both, again], &[]);

        let mut draws = Vec::new();
        let mut run = || {
            let reply = daemon.execute("mixed", &json!({}));
            let mut rows: Vec<Vec<Value>> = serde_json::from_value(reply.output().clone()).unwrap();
            for draw in rows.iter_mut().filter_map(Vec::pop) {
                assert!(!draws.contains(&draw));
                draws.push(draw);
            }
            assert_eq!(json!(rows), json!([[1, true, false], [1, true, true]]));
            // This waits for the flush, or else the next execution might start an instance.
            daemon.instances("mixed");
            reply
        };
        let first = run();
        assert_eq!(run().start(), "warm");
        if daemon.backend.is_vm() {
            assert_eq!(first.start(), "clone");
            daemon.ok(&["dedup", "mixed"]);
            assert_eq!(daemon.instance(first.instance())["state"], "deduplicated");
            let woken = run();
            assert_eq!(
                (woken.start(), woken.instance()),
                ("wake", first.instance())
            );
        }
        let log = daemon.ok(&["logs", "listed"]);
        for line in [
            "START RequestId",
            "said in python",
            "REPORT RequestId",
            "REFUSED",
        ] {
            assert!(log.contains(line), "{line}: {log}");
        }
        assert!(!daemon.ok(&["logs", "open"]).contains("REFUSED"));
        assert!(daemon.instances("listed").is_empty() && daemon.instances("open").is_empty());
        daemon.ok(&["workflow", "delete", "mixed"]);
        daemon.ok(&["delete", "listed"]);
        daemon.ok(&["delete", "open"]);
    });
}
