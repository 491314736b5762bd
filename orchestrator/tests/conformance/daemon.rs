//! A real daemon, and its clients.

use std::fs::{self, File};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Output, Stdio};

use fcfaas_protocol::RuntimeName;
use reqwest::blocking::{Client, RequestBuilder};
use reqwest::header::HeaderMap;
use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::host::{self, eventually};
use crate::packages;

pub const MAX_INSTANCES: usize = 4;
pub const MAX_QUEUE: usize = 2;
/// No instance comes or goes under a scenario, unless it asks for that.
pub const PATIENT: &str = "idle_seconds = 3600\nmax_pooled = 0";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Backend {
    Process,
    Qemu,
    Firecracker,
}

impl Backend {
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    pub fn is_vm(self) -> bool {
        self != Self::Process
    }
}

pub fn fcfaas() -> Command {
    let installed = std::env::var_os("FCFAAS_UNDER_TEST");
    let mut command = Command::new(installed.unwrap_or(env!("CARGO_BIN_EXE_fcfaas").into()));
    command.env_remove("FCFAAS_BACKEND").stdin(Stdio::null());
    command.env("AWS_EC2_METADATA_DISABLED", "true");
    // Not that of a service which this host may have.
    command.env("FCFAAS_CONFIG", "/dev/null");
    command
}

pub fn build_assets() {
    succeeds(fcfaas().arg("setup"));
    let assets = fcfaas_rootfs::Assets::new(fcfaas_rootfs::default_cache_dir().unwrap());
    let mut nodes = RuntimeName::from(fcfaas_protocol::Runtime::Nodejs).candidates();
    nodes.retain(|&it| assets.check_supply(it).is_ok());
    let javas = java_runtimes().iter().map(|name| name.parse().unwrap());
    for runtime in nodes
        .into_iter()
        .take(1)
        .chain(newer_runtimes())
        .chain(javas)
    {
        assets.root(runtime, &|_: &str| {}).unwrap();
    }
}

/// The newest Java, or with `FCFAAS_THOROUGH` both.
pub fn java_runtimes() -> &'static [&'static str] {
    match std::env::var_os("FCFAAS_THOROUGH") {
        Some(_) => &["java17", "java21"],
        None => &["java21"],
    }
}

/// One of each language, or with `FCFAAS_THOROUGH` all, as far as this host can build them.
pub fn newer_runtimes() -> Vec<RuntimeName> {
    let assets = fcfaas_rootfs::Assets::new(fcfaas_rootfs::default_cache_dir().unwrap());
    let names = match std::env::var_os("FCFAAS_THOROUGH") {
        Some(_) => "python3.10 python3.12 python3.13 python3.14 nodejs20.x nodejs22.x nodejs24.x",
        None => "python3.13 nodejs22.x",
    };
    let can_be_built = |runtime: &RuntimeName| {
        let supply = assets.check_supply(*runtime);
        supply
            .map_err(|why| eprintln!("SKIPPED: {runtime}: {why}"))
            .is_ok()
    };
    names
        .split(' ')
        .map(|name| name.parse().unwrap())
        .filter(can_be_built)
        .collect()
}

#[track_caller]
pub fn succeeds(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

pub fn stderr(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into_owned()
}

#[track_caller]
pub fn printed_json(output: &Output) -> Value {
    serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"))
}

pub struct Daemon {
    pub backend: Backend,
    pub dir: TempDir,
    /// The state folder, if it is not the usual one in `dir`.
    pub state: Option<PathBuf>,
    pub endpoint: String,
    process: Option<Child>,
    pub http: Client,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Value,
}

impl Reply {
    pub fn of(request: RequestBuilder) -> Self {
        let response = request.send().unwrap();
        Self {
            status: response.status().as_u16(),
            headers: response.headers().clone(),
            body: response.json().unwrap_or_default(),
        }
    }

    /// Empty if it is absent.
    pub fn header(&self, name: &str) -> &str {
        self.headers
            .get(name)
            .map_or("", |value| value.to_str().unwrap())
    }

    pub fn start(&self) -> &str {
        self.header("x-fcfaas-start")
    }

    pub fn instance(&self) -> &str {
        self.header("x-fcfaas-instance")
    }

    #[track_caller]
    pub fn result(&self) -> &Value {
        let error = self.header("x-amz-function-error");
        assert_eq!((self.status, error), (200, ""), "{}", self.body);
        &self.body
    }
}

/// It connects from the network namespace of the thread that makes it.
fn http_client() -> Client {
    let http = Client::builder()
        .timeout(None)
        .no_proxy()
        .tls_certs_only([]);
    http.pool_max_idle_per_host(0).build().unwrap()
}

impl Daemon {
    pub fn start(backend: Backend) -> Self {
        Self::start_with(backend, PATIENT)
    }

    pub fn start_with(backend: Backend, settings: &str) -> Self {
        let mut daemon = Self::unstarted(backend);
        daemon.launch(settings);
        daemon
    }

    pub fn unstarted(backend: Backend) -> Self {
        Self {
            backend,
            // Long enough that a socket in it has no address, and awkward for option lists.
            dir: TempDir::with_prefix(format!("a, b{}", "-".repeat(100))).unwrap(),
            state: None,
            endpoint: String::new(),
            process: None,
            http: http_client(),
        }
    }

    /// Starts the process, with `settings` added to its configuration.
    pub fn launch(&mut self, settings: &str) {
        self.launch_as(fcfaas(), settings);
    }

    /// Launches `program` in place of `fcfaas`, with the same arguments.
    pub fn launch_as(&mut self, mut serve: Command, settings: &str) {
        let config = self.dir.path().join("config.toml");
        // Level 5 is that of the kernel's message about a new generation id.
        let usual = format!(
            "max_instances = {MAX_INSTANCES}\nmax_queue = {MAX_QUEUE}\ndrain_seconds = 180\n\
             guest_kernel_args = 'loglevel=6'\ntrust_tenants = true\n"
        );
        let is_overridden =
            |line: &&str| settings.contains(line.split_inclusive('=').next().unwrap());
        let usual: String = usual
            .split_inclusive('\n')
            .filter(|line| !is_overridden(line))
            .collect();
        fs::write(&config, usual + settings).unwrap();
        self.http = http_client();
        serve.args([
            "serve",
            "--listen=127.0.0.1:0",
            "--backend",
            &self.backend.name(),
        ]);
        serve
            .arg("--state-dir")
            .arg(self.state_dir())
            .arg("--config")
            .arg(config);
        serve
            .env("FCFAAS_LOG", "debug")
            .stderr(File::create(self.dir.path().join("log")).unwrap());
        self.process = Some(serve.spawn().unwrap());
        eventually("the daemon listens", || {
            assert!(host::is_running(self.pid()), "the daemon ended");
            self.log().contains("listening on ")
        });
        let log = self.log();
        let (_, address) = log.split_once("listening on ").unwrap();
        self.endpoint = address.split([' ', '"']).next().unwrap().to_owned();
    }

    pub fn relaunch(&mut self, settings: &str) {
        self.stop();
        self.launch(settings);
    }

    /// Starts again as scenarios expect to find it, and with no instance.
    pub fn restore_settings(&mut self) {
        self.relaunch(PATIENT);
    }

    pub fn wait(&mut self) -> ExitStatus {
        self.process.take().unwrap().wait().unwrap()
    }

    pub fn stop(&mut self) {
        host::signal(self.pid(), Signal::TERM);
        assert!(self.wait().success());
    }

    pub fn crash(&mut self) {
        host::signal(self.pid(), Signal::KILL);
        self.wait();
    }

    /// So that, after a crash, functions' logs show only what the next daemon runs.
    pub fn discard_function_logs(&self) {
        let _none_were_written = fs::remove_dir_all(self.state_dir().join("logs"));
    }

    pub fn address(&self) -> &str {
        self.endpoint.strip_prefix("http://").unwrap()
    }

    /// For what an HTTP client would not send.
    pub fn connect(&self) -> TcpStream {
        TcpStream::connect(self.address()).unwrap()
    }

    pub fn pid(&self) -> u32 {
        self.process.as_ref().unwrap().id()
    }

    pub fn state_dir(&self) -> PathBuf {
        self.state.clone().unwrap_or(self.dir.path().join("state"))
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.dir.path().join("log")).unwrap()
    }

    pub fn cli(&self, arguments: &[&str]) -> Command {
        let mut command = fcfaas();
        command
            .args(arguments)
            .env("FCFAAS_ENDPOINT", &self.endpoint);
        command
    }

    #[track_caller]
    pub fn ok(&self, arguments: &[&str]) -> String {
        succeeds(&mut self.cli(arguments))
    }

    /// The entries of one of our lists whose `key` is `name`.
    fn select(&self, list: &str, key: &str, name: &str) -> Vec<Value> {
        let listed = self
            .http
            .get(format!("{}/fcfaas/v1/{list}", self.endpoint))
            .send();
        let listed: Vec<Value> = listed.unwrap().json().unwrap();
        listed
            .into_iter()
            .filter(|entry| entry[key] == name)
            .collect()
    }

    pub fn function(&self, name: &str) -> Option<Value> {
        self.select("functions", "name", name).pop()
    }

    pub fn instances(&self, function: &str) -> Vec<Value> {
        self.select("instances", "function", function)
    }

    #[track_caller]
    pub fn instance(&self, id: &str) -> Value {
        self.select("instances", "id", id)
            .pop()
            .expect("the instance is listed")
    }

    pub fn request(&self, function: &str) -> RequestBuilder {
        self.http.post(format!(
            "{}/2015-03-31/functions/{function}/invocations",
            self.endpoint
        ))
    }

    pub fn invoke(&self, function: &str, event: &Value) -> Reply {
        Reply::of(self.request(function).json(event))
    }

    /// Deploys a function that must be fit for rewinding.
    #[track_caller]
    pub fn deploy(&self, name: &str, path: &str, flags: &[&str]) {
        succeeds(
            self.cli(&["deploy", name, path, "--timeout=180"])
                .args(flags),
        );
        assert_eq!(self.function(name).unwrap()["isolation"], "rewind");
    }

    /// Calls one of our routes, which must succeed.
    #[track_caller]
    pub fn post(&self, route: &str) {
        let url = format!("{}/fcfaas/v1/{route}", self.endpoint);
        Reply::of(self.http.post(url)).result();
    }

    /// The budget's accounts.
    pub fn memory(&self) -> Value {
        self.host()["memory"].take()
    }

    /// Whether the bucket is in reach, and the traffic to it.
    pub fn bucket(&self) -> Value {
        self.host()["s3"].take()
    }

    fn host(&self) -> Value {
        let host = self.http.get(format!("{}/fcfaas/v1/host", self.endpoint));
        host.send().unwrap().json().unwrap()
    }

    pub fn blob_bytes(&self) -> u64 {
        let blobs = fs::read_dir(self.state_dir().join("blobs")).unwrap();
        blobs
            .flat_map(|blob| blob?.metadata())
            .map(|blob| blob.len())
            .sum()
    }

    pub fn metrics(&self) -> String {
        self.http
            .get(format!("{}/metrics", self.endpoint))
            .send()
            .unwrap()
            .text()
            .unwrap()
    }

    /// The function that runs each event's code, deployed under its isolation's name.
    pub fn probe(&self, isolation: &'static str) -> Probe<'_> {
        if self.function(isolation).is_none() {
            let path = packages::function("probe.py");
            let flags = [
                "--isolation",
                isolation,
                "--timeout=180",
                "--env=COLOUR=a=b c",
            ];
            let output = self
                .cli(&["deploy", isolation, &path])
                .args(flags)
                .output()
                .unwrap();
            assert!(
                output.status.success() && !stderr(&output).contains("warning"),
                "{output:?}"
            );
        }
        Probe {
            daemon: self,
            name: isolation,
        }
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        if let Some(mut process) = self.process.take() {
            host::signal(process.id(), Signal::TERM);
            process.wait().unwrap();
        }
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            eprintln!(
                "the daemon's log ends:\n{}",
                lines[lines.len().saturating_sub(30)..].join("\n")
            );
        }
    }
}

#[derive(Clone, Copy)]
pub struct Probe<'a> {
    daemon: &'a Daemon,
    pub name: &'static str,
}

impl Probe<'_> {
    pub fn request(self, code: &str) -> RequestBuilder {
        self.daemon.request(self.name).json(&json!({"code": code}))
    }

    pub fn run(self, code: &str) -> Reply {
        Reply::of(self.request(code))
    }

    pub fn eval(self, expression: &str) -> Reply {
        self.run(&format!("result = {expression}"))
    }

    /// Ends every instance, so that the next request starts one.
    pub fn reset(self) -> Self {
        while !self.daemon.instances(self.name).is_empty() {
            self.run("os._exit(0)");
        }
        self
    }

    pub fn wait_until_busy(self, instances: usize) {
        eventually("the requests are running", || {
            let all = self.daemon.instances(self.name);
            all.iter()
                .filter(|instance| instance["activity"] == "busy")
                .count()
                == instances
        });
    }
}

/// Runs `count` calls at once.
pub fn concurrently<T: Send>(count: usize, call: impl Fn() -> T + Sync) -> Vec<T> {
    std::thread::scope(|scope| {
        let calls: Vec<_> = (0..count).map(|_| scope.spawn(&call)).collect();
        calls.into_iter().map(|call| call.join().unwrap()).collect()
    })
}
