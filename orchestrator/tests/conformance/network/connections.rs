//! Tests of the addresses that a function can reach, and of its connections' lives.

use std::collections::HashSet;
use std::net::TcpListener;

use fcfaas_bench::postgres::Postgres;
use serde_json::{Value, json};

use super::world::{DAEMON_ADDRESS, SERVER_ADDRESS, inside};
use crate::daemon::{Daemon, Reply, build_assets, stderr};
use crate::host::{self, eventually};
use crate::packages;

/// Gives the notes and warnings.
fn deploy(daemon: &Daemon, name: &str, path: &str, flags: &[&str]) -> String {
    let output = daemon
        .cli(&["deploy", name, path, "--timeout=180"])
        .args(flags)
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    stderr(&output)
}

pub fn a_client_from_init_works_across_rewinds_clones_and_wakes(daemon: &mut Daemon) {
    inside(daemon, "", |daemon, root| {
        let flags = [root, "--isolation=caller"];
        let warnings = deploy(
            daemon,
            "https",
            &packages::function("https_client.py"),
            &flags,
        );
        assert!(
            warnings.contains(&format!("{SERVER_ADDRESS}:7000")),
            "{warnings}"
        );
        let mut calls = 0;
        let mut call = |caller: &str, listen: u32| {
            calls += 1;
            let request = daemon.request("https").header("x-amz-tenant-id", caller);
            let reply =
                Reply::of(request.json(&json!({"say": calls.to_string(), "listen": listen})));
            assert_eq!(
                (&reply.result()["body"], &reply.body["repeated_randoms"]),
                (&json!(calls.to_string()), &json!(0))
            );
            // This waits for the rest of init, or else the next request might start an instance.
            daemon.instances("https");
            reply
        };
        for _ in 0..2 {
            // With no caller, each is rewound.
            (0..20).for_each(|_| drop(call("", 0)));
            // This caller's feed and noise go on arriving while its instance sleeps and wakes.
            for turn in 0..30 {
                let must_wake = turn % 10 == 5 && daemon.backend.is_vm();
                if must_wake {
                    daemon.ok(&["dedup", "https"]);
                }
                let reply = call("a", 2);
                assert_eq!(reply.start() == "wake", must_wake);
                assert_eq!(
                    (&reply.body["feed"], &reply.body["noise"]),
                    (&json!([2 * turn, 2 * turn + 1]), &json!("noise"))
                );
            }
            host::children(daemon.pid())
                .into_iter()
                .for_each(|child| host::signal(child, rustix::process::Signal::KILL));
            eventually("the next request needs a clone", || {
                daemon.instances("https").is_empty()
            });
        }
        let function = daemon.function("https").unwrap();
        assert!(
            function["rewinds"] == 40 && function["taints"] == json!({}),
            "{function}"
        );
        daemon.ok(&["delete", "https"]);
    });
}

pub fn the_host_is_out_of_reach_unless_a_list_admits_it(daemon: &mut Daemon) {
    inside(daemon, "", |daemon, _| {
        let _database = TcpListener::bind("0.0.0.0:5432").unwrap();
        let api: u16 = daemon.endpoint.rsplit(':').next().unwrap().parse().unwrap();
        let places = json!({
            "server": ["server.test", 443], "feed": [SERVER_ADDRESS, 7000], "other name": ["other.test", 443],
            "closed": [SERVER_ADDRESS, 1], "host": ["host.fcfaas.internal", 5432],
            "host's address": [DAEMON_ADDRESS, 5432], "loopback": ["127.0.0.1", 5432],
            "api": ["host.fcfaas.internal", api], "gateway": ["192.0.0.1", 5432],
        });
        let code = "import socket\nresult = []\nfor name, place in sorted(event['places'].items()):\n    \
            try: socket.create_connection(tuple(place), 60).close(); result.append(name)\n    \
            except (ConnectionError, socket.gaierror): pass\n    \
            except OSError as error: assert error.errno == 101, error";
        let settings = [
            ("open", json!(["feed", "other name", "server"])),
            (
                "server.test:443 host:1-65535",
                json!(["host", "host's address", "server"]),
            ),
            ("off", json!([])),
        ];
        // The rules are the daemon's, so one setting shows that a VM is held to them.
        for (setting, reached) in &settings[..if daemon.backend.is_vm() { 1 } else { 3 }] {
            daemon.deploy(
                "walker",
                &packages::function("probe.py"),
                &["--network", setting],
            );
            assert_eq!(
                daemon
                    .invoke("walker", &json!({"code": code, "places": places}))
                    .result(),
                reached
            );

            let rules: Vec<Value> =
                serde_json::from_str(&daemon.ok(&["network", "walker", "--json"])).unwrap();
            let mut denials = rules.iter().take_while(|rule| {
                rule["verdict"] == "deny" || rule["to"].as_str().unwrap().starts_with("192.0.0.")
            });
            let covers_link_local = |rule: &Value| {
                ["169.254.0.0/16", "0.0.0.0/0"]
                    .map(Value::from)
                    .contains(&rule["to"])
            };
            assert!(
                denials.any(|rule| covers_link_local(rule) && rule["ports"] == "all"),
                "{rules:?}"
            );
        }
        assert!(daemon.ok(&["logs", "walker"]).contains("REFUSED"));
        daemon.ok(&["delete", "walker"]);
    });
}

pub fn psycopg_and_pg_query_a_database_on_the_host(daemon: &mut Daemon) {
    // Nothing can be downloaded in there.
    build_assets();
    let packages = [packages::postgres_python(), packages::postgres_node()];
    inside(daemon, "", |daemon, _| {
        let postgres = Postgres::start(5432).unwrap();
        let url = &format!("--env=DATABASE_URL={}", postgres.url);
        for package in &packages {
            for (isolation, sessions) in [("rewind", 10), ("caller", 1), ("none", 1)] {
                let warnings = deploy(
                    daemon,
                    "db",
                    package,
                    &[url, "--network=host:5432", "--isolation", isolation],
                );
                assert!(
                    isolation == "none"
                        || warnings.contains("connection to host.fcfaas.internal:5432"),
                    "{warnings}"
                );
                let session = |n: u32| {
                    let request = daemon.request("db").header("x-amz-tenant-id", "a");
                    let row = Reply::of(request.json(&json!({"n": n}))).result().clone();
                    assert_eq!(row[0], n + 1);
                    row[1].as_u64().unwrap()
                };
                assert_eq!(
                    (0..10).map(session).collect::<HashSet<_>>().len(),
                    sessions,
                    "{isolation}"
                );
                assert_eq!(daemon.function("db").unwrap()["taints"], json!({}));
            }
        }
        daemon.ok(&["delete", "db"]);
    });
}
