//! Tests that one daemon's changes reach another on the same bucket.

use std::process::Command;
use std::thread;

use reqwest::Method;
use serde_json::{Value, json};

use super::line::Condition;
use super::seaweed::Folder;
use crate::daemon::{Daemon, Reply, fcfaas, printed_json, stderr, succeeds};
use crate::host::eventually;
use crate::packages;
use crate::workflows::steps::task;

const SAY: &str = "result = os.environ['WORD']";

fn deploy(daemon: &Daemon, name: &str, word: &str) -> Command {
    daemon.cli(&[
        "deploy",
        name,
        &packages::function("probe.py"),
        &format!("--env=WORD={word}"),
    ])
}

fn say(daemon: &Daemon, name: &str) -> Reply {
    daemon.invoke(name, &json!({"code": SAY}))
}

fn key(daemon: &Daemon, words: &[&str]) -> String {
    succeeds(
        fcfaas()
            .arg("key")
            .args(words)
            .arg("--state-dir")
            .arg(daemon.state_dir()),
    )
}

pub fn changes_and_keys_reach_every_host(shared: &mut Daemon) {
    let Some(folder) = Folder::new("changes") else {
        return;
    };
    let [a, b] = [(); 2].map(|()| folder.daemon(shared.backend));
    // What is new is found at once.
    succeeds(&mut deploy(&a, "f", "one"));
    assert_eq!(say(&b, "f").result(), "one");
    let published = b.call(Method::POST, "2015-03-31/functions/f/versions", &json!({}));
    assert_eq!(published.status, 201);
    assert_eq!(say(&a, "f:1").result(), "one");
    a.deploy_steps("flow", [task("f", SAY)], &[]);
    assert_eq!(b.execute("flow", &json!({})).output(), "one");

    succeeds(&mut deploy(&b, "f", "two"));
    eventually("the update has come", || say(&a, "f").result() == "two");
    assert_eq!(a.execute("flow", &json!({})).output(), "two");
    assert_eq!(say(&b, "f:1").result(), "one");

    for round in 0..3 {
        let words = [format!("a{round}"), format!("b{round}")];
        let racing = [deploy(&a, "f", &words[0]), deploy(&b, "f", &words[1])];
        thread::scope(|scope| drop(racing.map(|mut it| scope.spawn(move || succeeds(&mut it)))));
        assert_eq!(
            a.function("f").unwrap()["deployed"],
            b.function("f").unwrap()["deployed"]
        );
        let said = say(&a, "f").body;
        assert!(words.iter().any(|it| said == *it) && say(&b, "f").body == said);
    }

    b.ok(&["workflow", "delete", "flow"]);
    a.ok(&["delete", "f"]);
    eventually("both have gone from both", || {
        say(&b, "f").status == 404 && a.execute("flow", &json!({})).status == 404
    });
    eventually("its instances have ended", || b.instances("f").is_empty());

    let made: Value = serde_json::from_str(&key(&a, &["create", "--json"])).unwrap();
    let [id, secret] = ["AccessKeyId", "SecretAccessKey"].map(|it| made[it].as_str().unwrap());
    let is_admitted = |daemon: &Daemon| {
        let mut list = daemon.cli(&["list"]);
        list.env("FCFAAS_ACCESS_KEY_ID", id)
            .env("FCFAAS_SECRET_ACCESS_KEY", secret);
        list.output().unwrap().status.success()
    };
    eventually("the key has come", || is_admitted(&b));
    let late = folder.daemon(shared.backend);
    assert!(say(&late, "f").status == 403 && is_admitted(&late));
    key(&b, &["revoke", id]);
    eventually("the revocation has come", || {
        !is_admitted(&a) && !is_admitted(&late)
    });
}

pub fn what_is_cached_serves_while_the_bucket_is_down(shared: &mut Daemon) {
    let Some(folder) = Folder::new("outage") else {
        return;
    };
    let [a, mut b] = [(); 2].map(|()| folder.daemon(shared.backend));
    succeeds(&mut deploy(&a, "used", "old"));
    succeeds(&mut a.cli(&["deploy", "unused", &packages::example("hello")]));
    assert!(say(&b, "used").result() == "old" && b.function("unused").is_some());

    folder.set_line(Condition::Cut);
    eventually("it has noticed", || b.bucket()["is_reachable"] == false);
    assert_eq!(say(&b, "used").result(), "old");
    b.relaunch(&folder.config());
    assert_eq!(say(&b, "used").result(), "old");
    let lacking = b.invoke("unused", &json!({}));
    assert!(
        lacking.status == 503 && lacking.body.to_string().contains("S3"),
        "{lacking:?}"
    );
    assert_eq!(say(&b, "perhaps-new").status, 503);
    let refused = deploy(&b, "used", "new").output().unwrap();
    assert!(
        !refused.status.success() && stderr(&refused).contains("S3"),
        "{refused:?}"
    );
    assert_eq!(say(&b, "used").result(), "old");

    folder.set_line(Condition::Sound);
    succeeds(&mut deploy(&a, "used", "new"));
    eventually("it is in step again", || say(&b, "used").result() == "new");
    b.invoke("unused", &json!({})).result();

    // A missing index counts as down, and nothing makes a new one in its place.
    folder.write("index", None);
    b.relaunch(&folder.config());
    assert_eq!(say(&b, "used").result(), "new");
    let published = b.call(
        Method::POST,
        "2015-03-31/functions/used/versions",
        &json!({}),
    );
    assert_eq!(published.status, 503, "{published:?}");
}

/// The fixture was made by the first release, and never changes.
pub fn a_bucket_of_format_1_opens_and_is_emptied_once_all_is_deleted(shared: &mut Daemon) {
    let Some(folder) = Folder::new("format-1") else {
        return;
    };
    folder.fill_from("bucket-1");
    let brisk = folder.config() + "poll_seconds = 0.1\ncollect_seconds = 0.5";
    let daemon = Daemon::start_with(shared.backend, &brisk);
    let greeting = daemon
        .invoke("hello", &json!({"name": "you"}))
        .result()
        .clone();
    assert!(greeting.to_string().contains("you"));
    let mut run = daemon.cli(&["workflow", "run", "greet", r#"--data={"name": "you"}"#]);
    assert_eq!(printed_json(&run.output().unwrap()), greeting);

    daemon.ok(&["workflow", "delete", "greet"]);
    daemon.ok(&["delete", "hello"]);
    eventually("its packs have gone", || folder.packs().is_empty());
}
