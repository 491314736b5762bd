//! A daemon and AWS's clients in a network that has only loopback, with moto for other services.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use fcfaas_rootfs::{default_cache_dir, find_program};
use rustix::thread::UnshareFlags;

use crate::daemon::{Backend, Daemon, PATIENT, fcfaas, succeeds};
use crate::{host, packages};

/// Where a script serves moto.
pub const MOTO: &str = "http://127.0.0.1:5000";
pub const CLIENTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/clients");

/// Runs `scenario` with a daemon of its own, in there.
pub fn closed_off(backend: Backend, scenario: impl FnOnce(&mut Daemon) + Send) {
    with_only_loopback(|| {
        let mut daemon = Daemon::unstarted(backend);
        daemon.launch_beside_moto();
        scenario(&mut daemon);
    });
}

/// Runs `work` on a thread that has a network of its own.
pub fn with_only_loopback(work: impl FnOnce() + Send) {
    if !host::is_root() {
        return eprintln!("SKIPPED: the scenarios with network namespaces, which need root");
    }
    // Images cannot be built in there.
    crate::daemon::build_assets();
    let inside = || {
        host::unshare(UnshareFlags::NEWNET);
        succeeds(Command::new("ip").args(["link", "set", "lo", "up"]));
        work();
    };
    std::thread::scope(|scope| scope.spawn(inside).join().unwrap());
}

impl Daemon {
    fn launch_beside_moto(&mut self) {
        let mut serve = fcfaas();
        for service in ["SQS", "SNS", "DYNAMODB", "EVENTBRIDGE"] {
            serve.env(format!("AWS_ENDPOINT_URL_{service}"), MOTO);
        }
        let keys = self.dir.path().join("role.json");
        fs::write(
            &keys,
            r#"{"AccessKeyId": "ANNS", "SecretAccessKey": "dummy"}"#,
        )
        .unwrap();
        let role =
            format!("[[roles]]\nrole = 'mapped'\ntenant = 'ann'\ncredentials_file = {keys:?}");
        let limits = "max_queue = 64\nevent_retry_seconds = 1\nhost_ports = [5001]";
        self.launch_as(serve, &format!("{PATIENT}\n{limits}\n{role}"));
    }

    /// Runs the `cases` of a script that uses `harness.py`, and does to the daemon what it asks.
    pub fn run_script(&mut self, script: &str, cases: &str, variables: &[(&str, &str)]) {
        let mut python = self.aws_client("python3");
        python
            .args(["-B", &format!("{CLIENTS}/{script}")])
            .args(cases.split_whitespace());
        python.env("PYTHONPATH", packages::moto()).env("MOTO", MOTO);
        python
            .env("FCFAAS", fcfaas().get_program())
            .env("BACKEND", self.backend.name())
            .env("STATE", self.state_dir());
        // Or moto would read a bucket's name in `host.fcfaas.internal`.
        python.env("S3_IGNORE_SUBDOMAIN_BUCKETNAME", "true");
        python
            .env("EXAMPLES", packages::example(""))
            .envs(variables.iter().copied());
        let mut python = python
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut answers = python.stdin.take().unwrap();
        for order in BufReader::new(python.stdout.take().unwrap()).lines() {
            match order.unwrap().as_str() {
                "kill" => self.crash(),
                "stop" => self.stop(),
                "start" => self.launch_beside_moto(),
                _ => continue,
            }
            writeln!(answers, "{}", self.endpoint).unwrap();
        }
        assert!(python.wait().unwrap().success(), "{script} failed");
    }
}

/// A folder with conda-forge's `packages`, if this is a thorough run.
pub fn from_conda(name: &str, packages: &str) -> Option<PathBuf> {
    std::env::var_os("FCFAAS_THOROUGH")?;
    let prefix = default_cache_dir().unwrap().join(format!("test-{name}"));
    if !prefix.join("bin").exists() {
        let mut create = Command::new(find_program("micromamba").ok()?);
        create.args("create -qy --override-channels -c conda-forge -p".split(' '));
        succeeds(create.arg(&prefix).args(packages.split(' ')));
    }
    Some(prefix)
}

/// OpenTofu, with its AWS provider.
pub fn opentofu() -> Option<PathBuf> {
    from_conda("opentofu", "opentofu terraform-provider-aws")
}
