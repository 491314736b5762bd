//! Code from S3 and from registries, with moto and the CNCF's registry as the servers.

use std::fs;
use std::process::Command;

use fcfaas_rootfs::find_program;
use serde_json::{Value, json};

use crate::closed_off::{CLIENTS, opentofu, with_only_loopback};
use crate::daemon::{Daemon, PATIENT, fcfaas, succeeds};
use crate::packages;

/// The script serves S3 on port 5000, and registries on the ports after it.
const SETTINGS: &str = "
memory_budget_mib = 1024
roles = [
    {role = 'fcfaas-deploy', tenant = 'ann', credentials_file = 'DEPLOYER.json'},
    {role = 'reader', tenant = 'ann', credentials_file = 'ANNS.json'},
    {role = 'reader', tenant = 'bob', credentials_file = 'BOBS.json'},
]
registries = [
    {url = 'http://127.0.0.1:5001'},
    {url = 'http://127.0.0.1:5001/ann', tenant = 'ann'},
    {url = 'https://127.0.0.1:5002', credentials_file = 'login', ca_file = 'tls.pem'},
    {url = 'https://127.0.0.1:5002/untrusted', credentials_file = 'login'},
    {url = 'http://127.0.0.1:5003', credentials_file = 'login'},
]";

/// Gives `scenario` a daemon of its own, and a way to run the script's cases against it. All of
/// them are in a network that has only loopback.
fn with_servers(shared: &Daemon, scenario: impl FnOnce(&Daemon, &dyn Fn(&str, Value)) + Send) {
    if find_program("docker-registry").is_err() {
        return eprintln!("SKIPPED: code from S3 and registries, which needs docker-registry");
    }
    let (backend, libraries, runtime) = (shared.backend, packages::moto(), packages::c());
    with_only_loopback(|| {
        let mut daemon = Daemon::unstarted(backend);
        write_secrets(&daemon);
        let mut serve = daemon.aws_client(fcfaas().get_program().to_str().unwrap());
        serve.env("AWS_ENDPOINT_URL_S3", "http://localhost:5000");
        daemon.launch_as(serve, &format!("{PATIENT}{SETTINGS}"));
        scenario(&daemon, &|case, given| {
            let mut python = daemon.aws_client("python3");
            let script = format!("{CLIENTS}/with_code_sources.py");
            python.args(["-B", &script]).args(case.split(' '));
            python
                .env("PYTHONPATH", &libraries)
                .env("RUNTIME", &runtime);
            succeeds(python.env("GIVEN", given.to_string()));
        });
    });
}

/// The files that `SETTINGS` names.
fn write_secrets(daemon: &Daemon) {
    let folder = daemon.dir.path();
    for id in ["DEPLOYER", "ANNS", "BOBS"] {
        let keys = json!({"AccessKeyId": id, "SecretAccessKey": "dummy"});
        fs::write(folder.join(format!("{id}.json")), keys.to_string()).unwrap();
    }
    fs::write(folder.join("login"), "puller:dummy\n").unwrap();
    let words = "req -x509 -newkey rsa:2048 -nodes -keyout tls.key -out tls.pem -subj /CN=registry \
        -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
    let mut openssl = Command::new("openssl");
    succeeds(openssl.args(words.split(' ')).current_dir(folder));
}

pub fn code_comes_from_s3_and_registries_within_the_operators_rules(shared: &mut Daemon) {
    with_servers(shared, |daemon, run| {
        run("Zips Images", Value::Null);
        let [ann, bob] = ["--tenant=ann", "--tenant=bob"].map(|it| daemon.new_key(it));
        run("Tenants", json!({"ann": ann, "bob": bob}));
    });
}

pub fn opentofu_deploys_from_s3_and_a_registry(shared: &mut Daemon) {
    match opentofu() {
        Some(prefix) => with_servers(shared, |_, run| run("OpenTofu", json!(prefix))),
        None => eprintln!("SKIPPED: OpenTofu with S3 and a registry; FCFAAS_THOROUGH=1 runs it"),
    }
}
