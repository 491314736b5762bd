//! Tests of the managed Java runtimes.

use std::collections::HashSet;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use fcfaas_bench::postgres::Postgres;
use serde_json::{Value, json};

use crate::daemon::{Daemon, PATIENT, Reply, build_assets, java_runtimes, stderr};
use crate::host::eventually;
use crate::network::world::inside;
use crate::packages;
use crate::workflows::steps::task;

/// Deploys the function `java`, and gives the notes and warnings.
#[track_caller]
fn deploy(daemon: &Daemon, jar: &str, runtime: &str, handler: &str, flags: &[&str]) -> String {
    let mut deploy = daemon.cli(&["deploy", "java", jar, "--reset", "--timeout=600"]);
    deploy.args(["--runtime", runtime, "--handler", handler]);
    let output = deploy.args(flags).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    stderr(&output)
}

/// The first of `cases`, or with `FCFAAS_THOROUGH` all.
fn as_thorough<T>(cases: &[T]) -> &[T] {
    if std::env::var_os("FCFAAS_THOROUGH").is_some() {
        return cases;
    }
    eprintln!("SKIPPED: further cases of a Java scenario; FCFAAS_THOROUGH=1 runs them");
    &cases[..1]
}

/// Invokes `java`, and waits until its instance is ready again, so that the next request has it too.
#[track_caller]
fn call(daemon: &Daemon, event: &Value) -> Value {
    let result = daemon.invoke("java", event).result().clone();
    daemon.instances("java");
    result
}

#[track_caller]
fn assert_rewound(daemon: &Daemon, shared: &str) {
    let function = daemon.function("java").unwrap();
    let found = [
        &function["isolation"],
        &function["init"]["shared"],
        &function["taints"],
    ];
    assert_eq!(json!(found), json!(["rewind", shared, {}]), "{function}");
}

pub fn java_takes_each_form_of_handler(daemon: &mut Daemon) {
    let jar = packages::java_plain();
    let large = json!("é".repeat(300_000));
    #[rustfmt::skip]
    let forms = [
        ("$Total", json!([{"name": "a", "count": 2, "other": 1}, {"count": 3}]), json!(5)),
        ("$Total::handleRequest", json!([{"count": 4}]), json!(4)),
        ("$Queue", json!({"Records": [{"eventSourceARN": "q"}]}), json!({"batchItemFailures": [{"itemIdentifier": "q"}]})),
        ("$Copy", large.clone(), large),
        ("::twice", json!(21), json!(42)),
        ("::nothing", json!({}), json!(null)),
    ];
    for runtime in java_runtimes() {
        for (form, event, result) in &forms {
            deploy(daemon, &jar, runtime, &format!("example.Forms{form}"), &[]);
            assert!(call(daemon, event) == *result, "{form}");
        }

        deploy(daemon, &jar, runtime, "example.Forms::overloaded", &[]);
        // {"custom":{"a":"b"}}
        let context = "eyJjdXN0b20iOnsiYSI6ImIifX0=";
        let request = daemon
            .request("java")
            .header("x-amz-client-context", context);
        let version: u32 = runtime["java".len()..].parse().unwrap();
        assert_eq!(
            Reply::of(request.json("hello")).result(),
            &json!({"event": "hello", "name": "java", "memory": 128, "hasTime": true, "custom": {"a": "b"}, "java": version})
        );
        assert!(daemon.ok(&["logs", "java"]).contains("logged hello"));
        let error = daemon.invoke("java", &json!("fail")).body;
        assert_eq!(error["errorType"], "java.lang.IllegalArgumentException");
        assert_eq!(error["cause"]["errorMessage"], "the cause");
        assert_eq!(error["stackTrace"].as_array().unwrap().len(), 1, "{error}");
        let unreadable = daemon.invoke("java", &json!({"not": "text"})).body;
        assert_eq!(
            unreadable["errorMessage"],
            "An error occurred during JSON parsing"
        );
        assert_rewound(daemon, "whole");

        for (handler, why) in [
            ("example.Forms.twice", "CLASS::METHOD"),
            ("example.Forms", "appropriate handler interface"),
            ("example.Forms::absent", "No public method named absent"),
            ("example.Forms$Broken::handle", "no init today"),
        ] {
            let mut deploy = daemon.cli(&["deploy", "java", &jar, "--runtime", runtime]);
            let output = deploy.args(["--handler", handler]).output().unwrap();
            assert!(
                !output.status.success() && stderr(&output).contains(why),
                "{output:?}"
            );
        }
    }
    daemon.ok(&["delete", "java"]);
}

/// Calls `example.Draws` in two instances, and checks that nothing in `fields` comes twice.
#[track_caller]
fn assert_values_differ(daemon: &Daemon, fields: &[&str]) {
    let (mut seen, mut seeded) = (HashSet::new(), HashSet::new());
    for _ in 0..2 {
        for _ in 0..3 {
            let result = call(daemon, &json!({}));
            assert_eq!(result["calls"], 1);
            assert_eq!(result["drawn"].as_object().unwrap().len(), 15);
            for (name, value) in fields.iter().flat_map(|it| result[it].as_object().unwrap()) {
                assert!(seen.insert(value.to_string()), "{name} repeats {value}");
            }
            seeded.insert(result["seeded"].to_string());
        }
        daemon.end_instances("java");
    }
    assert_eq!(seeded.len(), 1, "an owner's seed keeps its sequence");
}

pub fn java_is_rewound_and_never_repeats_itself(daemon: &mut Daemon) {
    let jar = packages::java_plain();
    for runtime in java_runtimes() {
        deploy(daemon, &jar, runtime, "example.Draws::handle", &[]);
        assert_values_differ(daemon, &["drawn"]);
        assert_rewound(daemon, "whole");
        if daemon.backend.is_vm() {
            let before = call(daemon, &json!({}));
            daemon.ok(&["dedup", "java"]);
            let woken = daemon.invoke("java", &json!({}));
            assert_eq!(
                (woken.start(), &woken.result()["calls"]),
                ("wake", &json!(1))
            );
            assert_ne!(woken.body["drawn"]["local"], before["drawn"]["local"]);
        }
    }
    daemon.ok(&["delete", "java"]);
}

pub fn javas_init_is_shared_only_up_to_a_value_that_it_keeps(daemon: &mut Daemon) {
    let jar = packages::java_plain();
    let kept = "all pooled subclass math clock splittable new-thread default DRBG SHA1PRNG";
    let mut kept = Vec::from_iter(kept.split(' '));
    kept.truncate(if daemon.backend.is_vm() {
        2
    } else {
        kept.len()
    });
    for runtime in java_runtimes() {
        for name in as_thorough(&kept) {
            let flags = [
                &format!("--env=KEEP={name}"),
                "--env=FCFAAS_VERIFY_REWIND=1",
            ];
            let notes = deploy(daemon, &jar, runtime, "example.Draws::handle", &flags);
            assert!(notes.contains(" drew "), "{notes}");
            assert_values_differ(daemon, &["drawn", "kept"]);
            assert_rewound(daemon, "part");
        }
    }
    daemon.ok(&["delete", "java"]);
}

pub fn snap_start_runs_cracs_hooks_and_reseeds_java(daemon: &mut Daemon) {
    let jar = packages::java_plain();
    for runtime in java_runtimes() {
        deploy(
            daemon,
            &jar,
            runtime,
            "example.Hooked::handle",
            &["--snap-start"],
        );
        let [first, second] = [(); 2].map(|()| call(daemon, &json!({})));
        let calls = json!(["before b", "before a", "after a", "after b"]);
        assert_eq!([&first[0], &second[0]], [&calls; 2]);
        assert_ne!(first[1], second[1]);
        assert_rewound(daemon, "whole");

        deploy(daemon, &jar, runtime, "example.Hooked::handle", &[]);
        assert_eq!(call(daemon, &json!({})), json!([[], ""]));

        let flags = ["--snap-start", "--env=KEEP=all"];
        deploy(daemon, &jar, runtime, "example.Draws::handle", &flags);
        assert_values_differ(daemon, &["drawn"]);
        assert_rewound(daemon, "whole");
    }
    daemon.ok(&["delete", "java"]);
}

pub fn what_java_leaves_for_later_arrives_once(daemon: &mut Daemon) {
    let jar = packages::java_plain();
    for runtime in java_runtimes() {
        deploy(daemon, &jar, runtime, "example.Later::handle", &[]);
        let events = ["first", "second", "third"].map(|it| format!("{it}-{runtime}"));
        events.iter().for_each(|it| drop(call(daemon, &json!(it))));
        for way in ["sleeper", "executor", "timer", "delayed", "future"] {
            let count = |event: &str| {
                let logs = daemon.ok(&["logs", "java"]);
                logs.matches(&format!("<{way} {event}>")).count()
            };
            eventually(&format!("the {way} has printed"), || count(&events[2]) > 0);
            assert_eq!(events.each_ref().map(|it| count(it)), [1; 3], "{way}");
            assert!(count("init") <= 2 && count("late") == 0, "{way}");
        }
        assert_rewound(daemon, "whole");
        daemon.ok(&["delete", "java"]);
    }
}

/// Gives the role `app` a file of keys. Returns its settings, and a function that rotates them.
fn role(daemon: &Daemon) -> (String, impl Fn(&str) + Send + use<>) {
    let file = daemon.dir.path().join("keys.json");
    let settings = format!(
        "[[roles]]\nrole = 'app'\ncredentials_file = '{}'",
        file.display()
    );
    let rotate = move |id: &str| {
        let keys = json!({"AccessKeyId": id, "SecretAccessKey": "hush", "SessionToken": "token"});
        std::fs::write(&file, keys.to_string()).unwrap();
    };
    rotate("FIRST");
    (settings, rotate)
}

pub fn javas_variables_follow_a_rotation(daemon: &mut Daemon) {
    let jar = packages::java_plain();
    let (settings, rotate) = role(daemon);
    daemon.relaunch(&format!("{PATIENT}\n{settings}"));
    for runtime in java_runtimes() {
        for handler in as_thorough(&["example.Keys::kept", "example.Keys::read"]) {
            deploy(daemon, &jar, runtime, handler, &["--role=app"]);
            for id in ["SECOND", "THE-THIRD"] {
                rotate(id);
                assert_eq!(call(daemon, &json!({})), id, "{handler}");
            }
        }
    }
    daemon.ok(&["delete", "java"]);
    daemon.restore_settings();
}

pub fn javas_jdbc_gives_each_request_its_own_session(daemon: &mut Daemon) {
    // Nothing can be downloaded in there.
    build_assets();
    let jar = packages::java_libraries();
    inside(daemon, "", |daemon, _| {
        let postgres = Postgres::start(5432).unwrap();
        let (login, place) = postgres.url.split_once('@').unwrap();
        let password = login.rsplit(':').next().unwrap();
        let url =
            format!("--env=DATABASE_URL=jdbc:postgresql://{place}?user=app&password={password}");
        let flags = [&url, "--network=host:5432", "--memory=512"];
        for runtime in java_runtimes() {
            for handler in as_thorough(&[
                "example.Database$Pooled::handle",
                "example.Database$Plain::handle",
            ]) {
                let notes = deploy(daemon, &jar, runtime, handler, &flags);
                assert!(notes.contains("host.fcfaas.internal:5432"), "{notes}");
                let session = |number: u32| {
                    let row = call(daemon, &json!(number));
                    assert_eq!(row[0], number + 1);
                    row[1].as_u64().unwrap()
                };
                assert_eq!((0..4).map(session).collect::<HashSet<_>>().len(), 4);
                assert_rewound(daemon, "part");
            }
        }
        daemon.ok(&["delete", "java"]);
    });
}

/// One call that [`serve_items`] has answered.
struct ItemRead {
    id: Value,
    call_id: String,
    authorization: String,
    connection: usize,
}

/// Answers DynamoDB's `GetItem` with the key as the item, and keeps its connections open.
fn serve_items() -> Arc<Mutex<Vec<ItemRead>>> {
    let listener = TcpListener::bind("127.0.0.1:8000").unwrap();
    let reads = Arc::new(Mutex::new(Vec::new()));
    let noted = reads.clone();
    let answer = move |connection: usize, mut client: &TcpStream| {
        let mut requests = BufReader::new(client);
        loop {
            let head = (&mut requests).lines().map_while(Result::ok);
            let head = Vec::from_iter(head.take_while(|line| !line.is_empty()));
            let header = |name: &str| {
                let mut pairs = head.iter().filter_map(|line| line.split_once(": "));
                Some(
                    pairs
                        .find(|it| it.0.eq_ignore_ascii_case(name))?
                        .1
                        .to_owned(),
                )
            };
            let mut body = vec![0; header("content-length")?.parse().ok()?];
            requests.read_exact(&mut body).ok()?;
            let key = serde_json::from_slice::<Value>(&body).ok()?["Key"].take();
            noted.lock().unwrap().push(ItemRead {
                id: key["id"]["S"].clone(),
                call_id: header("amz-sdk-invocation-id")?,
                authorization: header("authorization")?,
                connection,
            });
            // The pause outlasts a client's threads, which a flush must then go on waiting for.
            if key["id"]["S"] == "first" {
                std::thread::sleep(std::time::Duration::from_millis(100));
            }
            let item = json!({"Item": key}).to_string();
            let reply = format!(
                "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{item}",
                item.len()
            );
            client.write_all(reply.as_bytes()).ok()?;
        }
    };
    std::thread::spawn(move || {
        for (connection, client) in listener.incoming().flatten().enumerate() {
            let answer = answer.clone();
            std::thread::spawn(move || -> Option<()> { answer(connection, &client) });
        }
    });
    reads
}

pub fn the_aws_sdk_for_java_shares_no_connection_and_no_call_id(daemon: &mut Daemon) {
    build_assets();
    let jar = packages::java_libraries();
    let (settings, rotate) = role(daemon);
    let clients = as_thorough(&[("sync", "whole"), ("async", "part")]);
    inside(daemon, &settings, move |daemon, _| {
        let reads = serve_items();
        for runtime in java_runtimes() {
            for (client, shared) in clients {
                let flags = [
                    "--network=host:8000",
                    "--env=AWS_ENDPOINT_URL=http://host.fcfaas.internal:8000",
                    "--role=app",
                    "--memory=512",
                    &format!("--env=IN_INIT={client}"),
                ];
                deploy(daemon, &jar, runtime, "example.Table", &flags);
                let ids = ["a", "b", "c"].map(|it| format!("{runtime}-{client}-{it}"));
                for id in &ids {
                    if id == &ids[2] {
                        rotate(id);
                    }
                    let reply = daemon.invoke("java", &json!({"id": id}));
                    assert_eq!(reply.result(), id);
                    let request_id = reply.header("x-amzn-requestid");
                    let record = format!("{request_id} INFO reading {{\"id\":\"{id}\"}}");
                    assert!(daemon.ok(&["logs", "java"]).contains(&record), "{record}");
                    daemon.instances("java");
                }
                let seen = std::mem::take(&mut *reads.lock().unwrap());
                if *client == "async" {
                    call(daemon, &json!({"later": "second"}));
                    let has_come = || reads.lock().unwrap().iter().any(|it| it.id == "second");
                    eventually("the calls that nothing waited for are made", has_come);
                    reads.lock().unwrap().clear();
                }
                assert_rewound(daemon, shared);

                let call_ids: HashSet<_> = seen.iter().map(|it| &it.call_id).collect();
                assert_eq!(call_ids.len(), seen.len());
                let requests = Vec::from_iter(seen.iter().filter(|it| it.id != "init"));
                let connections: HashSet<_> = requests.iter().map(|it| it.connection).collect();
                assert_eq!((requests.len(), connections.len()), (3, 3));
                assert!(requests[2].authorization.contains(&ids[2]));
            }
        }
        daemon.ok(&["delete", "java"]);
    });
}

pub fn java_and_python_share_a_standard_workflows_vm(daemon: &mut Daemon) {
    deploy(
        daemon,
        &packages::java_plain(),
        "java21",
        "example.Forms::twice",
        &[],
    );
    daemon.deploy("python", &packages::function("probe.py"), &[]);
    let steps = [
        json!({"Type": "Task", "Resource": "java"}),
        json!({"Type": "Wait", "Seconds": 1}),
        task("python", "result = event['input'] + counter"),
        json!({"Type": "Task", "Resource": "java"}),
    ];
    let warnings = daemon.deploy_steps("mixed", steps, &["--type=standard"]);
    assert!(!warnings.contains("VMs of its own"), "{warnings}");
    for input in [10, 20] {
        assert_eq!(
            *daemon.execute("mixed", &json!(input)).output(),
            4 * input + 2
        );
    }
    daemon.ok(&["workflow", "delete", "mixed"]);
    daemon.ok(&["delete", "java"]);
    daemon.ok(&["delete", "python"]);
}
