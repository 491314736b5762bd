//! Keys, tenants, TLS, and clients that do not keep up.

use std::io::{Read, Write};
use std::os::unix::fs::MetadataExt;
use std::process::Command;

use serde_json::{Value, json};

use crate::daemon::{Daemon, PATIENT, fcfaas, stderr, succeeds};
use crate::host::eventually;
use crate::network::certificate;
use crate::packages;

pub fn tenants_see_only_their_own_and_bad_signatures_are_refused(shared: &mut Daemon) {
    let mut daemon = Daemon::start(shared.backend);
    let mut exposed = fcfaas();
    exposed.args(["serve", "--listen=192.0.2.1:9001", "--state-dir"]);
    let refusal = stderr(&exposed.arg(daemon.state_dir()).output().unwrap());
    assert!(refusal.contains("fcfaas key create"), "{refusal}");

    let state_dir = daemon.state_dir();
    let key = |words: &[&str]| {
        succeeds(
            fcfaas()
                .arg("key")
                .args(words)
                .env("FCFAAS_STATE_DIR", &state_dir),
        )
    };
    let create = |flag| serde_json::from_str::<Value>(&key(&["create", "--json", flag])).unwrap();
    let keys = ["--tenant=ann", "--tenant=bob", "--operator", "--tenant=ann"].map(create);
    let [ann, bob, operator, revoked] = &keys;
    assert_eq!(
        daemon.invoke("any", &json!({})).status,
        403,
        "a running daemon must notice the first key"
    );
    let [root, certificate, private] = certificate(daemon.dir.path());
    daemon.relaunch(&format!(
        "{PATIENT}\nmax_queue = 8\n[tls]\ncertificate = {certificate:?}\nkey = {private:?}"
    ));
    assert!(daemon.endpoint.starts_with("https://"));

    let run = |key: &Value, words: &[&str]| {
        let mut command = daemon.cli(words);
        command.env("FCFAAS_ACCESS_KEY_ID", key["AccessKeyId"].as_str().unwrap());
        command.env(
            "FCFAAS_SECRET_ACCESS_KEY",
            key["SecretAccessKey"].as_str().unwrap(),
        );
        let output = command.env("FCFAAS_CA_BUNDLE", &root).output().unwrap();
        let printed = String::from_utf8_lossy(&output.stdout).into_owned();
        if output.status.success() {
            Ok(printed)
        } else {
            Err(stderr(&output))
        }
    };
    let (probe, caller) = (
        packages::function("probe.py"),
        packages::function("aws_client.py"),
    );
    run(ann, &["deploy", "private", &probe, "--env=WORD=sesame"]).unwrap();
    run(revoked, &["invoke", "private", "--data", r#"{"code": ""}"#]).unwrap();
    key(&["revoke", revoked["AccessKeyId"].as_str().unwrap()]);
    assert!(run(revoked, &["list"]).unwrap_err().contains("revoked"));

    for words in [
        &["list"][..],
        &["ps"],
        &["list", "--json"],
        &["ps", "--json"],
    ] {
        let sees = |key| run(key, words).unwrap().contains("private");
        assert_eq!(
            [ann, bob, operator].map(sees),
            [true, false, true],
            "{words:?}"
        );
    }
    for command in [
        "invoke", "logs", "events", "network", "url", "dedup", "delete",
    ] {
        assert!(
            run(bob, &[command, "private"])
                .unwrap_err()
                .contains("not found"),
            "{command}"
        );
        assert!(
            run(bob, &[command, "private+ann"])
                .unwrap_err()
                .contains("only for the tenant bob")
        );
    }
    let unsigned = |flags: &[&str]| {
        let url = run(ann, &[&["url", "private"], flags].concat()).unwrap();
        let mut curl = Command::new("curl");
        curl.args([
            "-so/dev/null",
            "-w%{http_code}",
            "--noproxy",
            "*",
            "--cacert",
        ]);
        succeeds(curl.arg(&root).arg(url.trim()))
    };
    assert_eq!([unsigned(&["--signed"]), unsigned(&[])], ["403"; 2]);
    assert_ne!(unsigned(&["--signed=false"]), "403");
    let plain = daemon.endpoint.replace("https", "http");
    let advice = run(ann, &["list", "--endpoint", &plain]).unwrap_err();
    assert!(advice.contains("FCFAAS_ENDPOINT=https"), "{advice}");
    run(bob, &["deploy", "private", &probe, "--tenant=ann"]).unwrap_err();
    assert!(
        run(bob, &["deploy", "db", &probe, "--network=host:22"])
            .unwrap_err()
            .contains("host_ports")
    );
    for (key, answer) in [(ann, "[0, 1, 4"), (bob, "\"ResourceNotFoundException")] {
        run(key, &["deploy", "caller", &caller, "--timeout=180"]).unwrap();
        let event = json!({"fan_out": "private"}).to_string();
        assert!(
            run(key, &["invoke", "caller", "--data", &event])
                .unwrap()
                .starts_with(answer)
        );
    }
    assert!(
        run(operator, &["logs", "caller"])
            .unwrap_err()
            .contains("not found")
    );
    run(operator, &["logs", "caller+bob"]).unwrap();

    let mut python = daemon.aws_client("python3");
    python.arg(concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/tests/clients/with_keys.py"
    ));
    python.env(
        "KEYS",
        json!({"ann": ann, "bob": bob, "revoked": revoked}).to_string(),
    );
    succeeds(
        python
            .env("AWS_CA_BUNDLE", &root)
            .env("PYTHONPATH", packages::boto3()),
    );

    let secrets = keys
        .iter()
        .map(|key| key["SecretAccessKey"].as_str().unwrap());
    assert!(
        secrets
            .chain(["sesame"])
            .all(|secret| !(daemon.log() + &key(&["list"])).contains(secret))
    );
    for entry in walkdir::WalkDir::new(&state_dir)
        .into_iter()
        .filter_entry(|it| it.file_name() != "run")
    {
        let entry = entry.unwrap();
        let is_private = entry.metadata().unwrap().mode() & 0o077 == 0;
        assert!(is_private || entry.file_name() == "format", "{entry:?}");
    }
}

pub fn slow_and_silent_clients_are_cut_off(daemon: &mut Daemon) {
    daemon.relaunch(&format!("{PATIENT}\nclient_timeout_seconds = 1"));
    let probe = daemon.probe("none");
    let send = |text: &str| {
        let mut client = daemon.connect();
        client.write_all(text.as_bytes()).unwrap();
        client
    };
    let head = |length| {
        format!(
            "POST /2015-03-31/functions/none/invocations HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n\r\n"
        )
    };
    let large = json!({"code": "result = 'x' * 6_000_000"}).to_string();
    // More than the kernel's buffers take, and never read.
    let mut deaf = send(&(head(large.len()) + &large).repeat(4));
    let mut trickle = send(&head(1_000_000));
    for mut silent in [send(""), send("POST /2015"), send(&(head(100) + "{"))] {
        let _ = silent.read_to_end(&mut Vec::new());
    }
    eventually("a trickle is cut off", || trickle.write_all(b" ").is_err());
    eventually("a deaf client is cut off", || deaf.write_all(b" ").is_err());
    assert_eq!(probe.eval("6 * 7").result(), 42);
    assert_eq!(
        daemon.instances(probe.name).len(),
        1,
        "no client held the instance"
    );
    daemon.restore_settings();
}

pub fn a_response_says_if_its_connection_ends(daemon: &mut Daemon) {
    let says_so = |route: &str, body: &str| {
        let mut client = daemon.connect();
        let request =
            format!("POST /{route} HTTP/1.1\r\nHost: localhost\r\nContent-Length: 2\r\n\r\n{body}");
        client.write_all(request.as_bytes()).unwrap();
        let lines = std::io::BufRead::lines(std::io::BufReader::new(client)).map(Result::unwrap);
        lines
            .take_while(|it| !it.is_empty())
            .any(|it| it == "connection: close")
    };
    // It is refused before its body has come.
    assert!(says_so("2020-04-22/code-signing-configs", ""));
    assert!(!says_so("2015-03-31/functions/absent/invocations", "{}"));
}
