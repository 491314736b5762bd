//! A host is safe with the settings that it is installed with.

use std::fs;
use std::os::unix::process::CommandExt;
use std::process::Command;

use serde_json::{Value, json};

use crate::daemon::{Backend, Daemon, PATIENT, fcfaas, stderr, succeeds};
use crate::network::world::{PRIVATE_ADDRESS, inside};
use crate::{host, packages};

const NOBODY: u32 = 65534;
/// Debian's user `daemon`.
const MEMBER: u32 = 1;
const STARTER: u32 = 4321;

/// A command that signs its requests with a new key of `tenant`'s.
fn with_a_key_of<'d>(daemon: &'d Daemon, tenant: &str) -> impl Fn(&[&str]) -> Command + use<'d> {
    let mut create = fcfaas();
    create.args(["key", "create", "--json", "--tenant", tenant, "--state-dir"]);
    let key: Value = serde_json::from_str(&succeeds(create.arg(daemon.state_dir()))).unwrap();
    move |words| {
        let mut command = daemon.cli(words);
        command.env("FCFAAS_ACCESS_KEY_ID", key["AccessKeyId"].as_str().unwrap());
        let secret = key["SecretAccessKey"].as_str().unwrap();
        command.env("FCFAAS_SECRET_ACCESS_KEY", secret);
        command
    }
}

#[track_caller]
fn refusal(mut command: Command) -> String {
    let output = command.output().unwrap();
    assert!(!output.status.success(), "{output:?}");
    stderr(&output)
}

pub fn without_keys_only_root_the_starter_and_the_group_are_admitted(shared: &mut Daemon) {
    if !host::is_root() {
        return eprintln!("SKIPPED: the scenario with other users, which needs root");
    }
    let mut daemon = Daemon::unstarted(shared.backend);
    let groups = daemon.dir.path().join("group");
    fs::write(&groups, "root:x:0:\nfcfaas:x:777:daemon\n").unwrap();
    let mut serve = Command::new("unshare");
    let enter = r#"mount --bind "$0" /etc/group && exec "$@""#;
    serve.args(["--mount", "sh", "-c", enter]).arg(groups);
    serve.arg(fcfaas().get_program());
    serve.env("SUDO_UID", STARTER.to_string());
    daemon.launch_as(serve, PATIENT);
    daemon.deploy("f", &packages::example("hello"), &["--env=PASSWORD=sesame"]);

    let get = |uid: u32, url: &str| {
        let mut curl = Command::new("curl");
        curl.args(["--disable", "--silent", "--noproxy", "*", url]);
        succeeds(curl.uid(uid).gid(uid).current_dir("/"))
    };
    let function = format!("{}/2015-03-31/functions/f", daemon.endpoint);
    let reads = |uid| get(uid, &function).contains("sesame");
    assert_eq!([0, STARTER, MEMBER].map(reads), [true; 3]);
    assert_eq!([NOBODY, STARTER + 1].map(reads), [false; 2]);
    assert!(get(NOBODY, &function).contains("usermod -aG fcfaas"));
    assert_eq!(get(NOBODY, &format!("{}/healthz", daemon.endpoint)), "ok\n");
    assert!(get(NOBODY, daemon.ok(&["url", "f"]).trim()).contains("ello"));
}

pub fn a_private_network_must_be_named_and_opened_to_the_tenant(shared: &mut Daemon) {
    let settings = format!("[private_networks]\nann = ['{PRIVATE_ADDRESS}/24']");
    inside(
        &mut Daemon::start(shared.backend),
        &settings,
        |daemon, _| {
            let code = "import socket\n\
            result = socket.socket().connect_ex(('private.test', 7000)) == 0";
            let (probe, event) = (packages::function("probe.py"), json!({"code": code}));
            let reaches = |run: &dyn Fn(&[&str]) -> Command, network| {
                succeeds(&mut run(&["deploy", "f", &probe, "--network", network]));
                succeeds(&mut run(&["invoke", "f", "--data", &event.to_string()])).trim() == "true"
            };
            let word = format!("{PRIVATE_ADDRESS}:7000");
            let (by_address, by_name) = (format!("open {word}"), "open private.test");
            let operator = |words: &[&str]| daemon.cli(words);
            assert!(!reaches(&operator, "open"));
            let advice = format!("add {word} to --network");
            assert!(daemon.ok(&["logs", "f"]).contains(&advice));
            assert!(reaches(&operator, &by_address) && reaches(&operator, by_name));

            // The first key has its effect without a restart.
            let [ann, bob] = ["ann", "bob"].map(|it| with_a_key_of(daemon, it));
            assert!(!reaches(&ann, "open") && reaches(&ann, &by_address) && reaches(&ann, by_name));
            assert!(!reaches(&bob, by_name));
            let refused = refusal(bob(&["deploy", "f", &probe, "--network", &by_address]));
            assert!(refused.contains("private_networks"), "{refused}");
        },
    );
}

pub fn qemu_runs_no_tenants_code_unless_it_is_trusted(_: &mut Daemon) {
    let mut daemon = Daemon::start_with(Backend::Qemu, "max_pooled = 0\ntrust_tenants = false");
    let hello = packages::example("hello");
    daemon.ok(&["deploy", "early", &hello, "--tenant=ann", "--isolation=vm"]);
    let ann = with_a_key_of(&daemon, "ann");
    for words in [&["deploy", "late", &hello][..], &["invoke", "early"]] {
        // The instance that the operator's deploy left is the operator's own code.
        let _first_may_be_warm = ann(words).output();
        let refused = refusal(ann(words));
        assert!(refused.contains("QEMU has no jail"), "{refused}");
    }
    drop(ann);
    daemon.stop();
    let mut serve = fcfaas();
    serve.args([
        "serve",
        "--backend=qemu",
        "--listen=127.0.0.1:0",
        "--state-dir",
    ]);
    serve.arg(daemon.state_dir());
    assert!(refusal(serve).contains("trust_tenants"));
    let mut create = fcfaas();
    create.args(["key", "create", "--tenant=bob", "--state-dir"]);
    let config = daemon.dir.path().join("qemu.toml");
    std::fs::write(&config, "backend = 'qemu'").unwrap();
    create.arg(daemon.state_dir()).arg("--config").arg(config);
    assert!(stderr(&create.output().unwrap()).contains("will not start again"));
    daemon.launch("trust_tenants = true");
    succeeds(&mut with_a_key_of(&daemon, "ann")(&["invoke", "early"]));
}
