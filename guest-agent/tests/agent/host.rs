//! The host's side of the protocol, against a real agent in a real sandbox.

use std::fs;
use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use fcfaas_protocol::{
    Afterwards, Decoder, FunctionSpec, GuestMessage, Hello, HostMessage, Invocation, Loaded,
    Runtime, Status, code_folder, encode,
};
use fcfaas_rootfs::{Assets, FUNCTION_UID, default_cache_dir};
use serde_json::Value;
use tempfile::TempDir;

pub static ROOT: LazyLock<PathBuf> = LazyLock::new(|| {
    let assets = Assets::new(default_cache_dir().unwrap());
    let progress = |step: &str| eprintln!("{step}");
    assets.root(Runtime::Python3, &progress).unwrap().tree
});

pub fn spec() -> FunctionSpec {
    FunctionSpec {
        name: "test".into(),
        version: "$LATEST".into(),
        arn: "arn:aws:lambda:local:0:function:test".into(),
        region: "local".into(),
        runtime: Runtime::Python3.into(),
        container: None,
        handler: "app.handler".into(),
        memory_mib: 256,
        tmp_mib: 512,
        timeout: Duration::from_secs(60),
        init_timeout: Duration::from_secs(60),
        env: [("GREETING", "hello"), ("FCFAAS_VERIFY_REWIND", "1")]
            .map(|(name, value)| (name.into(), value.into()))
            .into(),
        warmup: None,
        checkpoint: false,
        is_cloned: false,
        is_groundhog_baseline: false,
        snap_start: false,
        sharing: None,
        logging: Default::default(),
        has_network: false,
    }
}

/// All that the agent said about one request.
#[derive(Debug)]
pub struct Reply {
    pub failed: bool,
    pub payload: Vec<u8>,
    /// The content type and the bytes of a relayed stream.
    pub stream: Option<(Option<String>, Vec<u8>)>,
    pub max_memory_mib: u32,
    /// The output from before the request started.
    pub idle_logs: String,
    pub logs: String,
    pub status: Status,
}

impl Reply {
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.payload).unwrap()
    }

    /// The result of a request that succeeded and left the function ready.
    #[track_caller]
    pub fn ok(&self) -> Value {
        let ready = matches!(self.status, Status::Ready(_));
        assert!(!self.failed && ready, "{:?} {}", self.status, self.logs);
        self.json()
    }
}

pub struct Host {
    pub agent: Child,
    pub code: TempDir,
    pub rewind_after: bool,
    /// How many requests have waited for some of init.
    pub late_inits: u32,
    /// The template of each request, apart from its id.
    pub template: Invocation,
    /// The answer to the agent's `Overdue`.
    pub waited: Duration,
    cgroup: PathBuf,
    stream: UnixStream,
    decoder: Decoder<GuestMessage>,
    logs: Vec<u8>,
    requests: u32,
}

impl Host {
    /// Starts an agent whose package holds one executable file.
    pub fn start(file: &str, source: &str) -> Self {
        let host = Self::without_code();
        host.add(&format!("{}/{file}", code_folder::TASK), source);
        host
    }

    /// Puts an executable file in the code folder.
    pub fn add(&self, path: &str, contents: impl AsRef<[u8]>) {
        let file = self.code.path().join(path);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(&file, contents).unwrap();
        fs::set_permissions(file, fs::Permissions::from_mode(0o755)).unwrap();
    }

    pub fn without_code() -> Self {
        Self::with_options(&["--uid", &FUNCTION_UID.to_string()])
    }

    pub fn with_options(options: &[&str]) -> Self {
        let code = TempDir::with_prefix("fcfaas-agent-test-").unwrap();
        for folder in [code_folder::TASK, code_folder::LAYERS] {
            fs::create_dir(code.path().join(folder)).unwrap();
        }
        let cgroup = memory_cgroups().join(code.path().file_name().unwrap());
        fs::create_dir(&cgroup).unwrap();
        let launchers = Assets::new(default_cache_dir().unwrap())
            .launchers()
            .unwrap()
            .dir;
        let (stream, theirs) = UnixStream::pair().unwrap();
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.arg("process").args(options);
        command
            .arg("--root")
            .arg(&*ROOT)
            .arg("--launchers")
            .arg(launchers);
        command
            .arg("--code")
            .arg(code.path())
            .arg("--cgroup")
            .arg(&cgroup);
        Self {
            agent: command.stdin(OwnedFd::from(theirs)).spawn().unwrap(),
            code,
            rewind_after: false,
            late_inits: 0,
            template: Invocation {
                trace_id: Some("Root=1".into()),
                client_context: Some(r#"{"custom": {"key": "välue"}}"#.into()),
                ..Invocation::default()
            },
            waited: Duration::ZERO,
            cgroup,
            stream,
            decoder: Decoder::default(),
            logs: Vec::new(),
            requests: 0,
        }
    }

    /// A loaded Python function, rewound after each request or plainly reused.
    pub fn python(source: &str, rewind: bool) -> Self {
        let mut host = Self::start("app.py", source);
        let spec = FunctionSpec {
            checkpoint: rewind,
            ..spec()
        };
        let loaded = host.load(spec).unwrap();
        assert_eq!(host.rewind_after, rewind, "{loaded:?}");
        host
    }

    pub fn send(&mut self, message: &HostMessage, payload: &[u8]) {
        let mut bytes = Vec::new();
        encode(message, payload, &mut bytes).unwrap();
        self.stream.write_all(&bytes).unwrap();
    }

    /// The next message other than a log.
    pub fn receive(&mut self) -> (GuestMessage, Vec<u8>) {
        let mut buffer = [0; 16 * 1024];
        loop {
            match self.decoder.next_frame().unwrap() {
                Some(frame) if frame.message == GuestMessage::Log => {
                    self.logs.extend(frame.payload)
                }
                Some(frame) if frame.message == GuestMessage::Pulse => {}
                Some(frame) if frame.message == GuestMessage::Overdue => {
                    self.send(&HostMessage::Waited(self.waited), &[]);
                }
                Some(frame) => return (frame.message, frame.payload),
                None => {
                    let count = self.stream.read(&mut buffer).unwrap();
                    assert!(count > 0, "the agent hung up");
                    self.decoder.feed(&buffer[..count]);
                }
            }
        }
    }

    #[track_caller]
    pub fn expect(&mut self, message: GuestMessage) {
        assert_eq!(self.receive().0, message);
    }

    pub fn hello(&mut self) {
        let hello = Hello {
            now: SystemTime::now(),
            entropy: [0; 32],
        };
        self.send(&HostMessage::Hello(hello), &[]);
        self.expect(GuestMessage::Welcome);
    }

    pub fn park(&mut self) {
        self.send(&HostMessage::Park, &[]);
        self.expect(GuestMessage::Parked);
    }

    /// The outcome of `Load`, or Lambda's error JSON.
    pub fn load(&mut self, spec: FunctionSpec) -> Result<Loaded, Value> {
        self.hello();
        self.send(&HostMessage::Load(Box::new(spec)), &[]);
        self.expect(GuestMessage::Status(Status::Initialising));
        match self.receive() {
            (GuestMessage::Loaded(loaded), _) => {
                self.expect(GuestMessage::Status(Status::Ready(None)));
                self.rewind_after = loaded.checkpoint == fcfaas_protocol::Checkpoint::Taken;
                self.logs.clear();
                Ok(*loaded)
            }
            (GuestMessage::LoadFailed, error) => Err(serde_json::from_slice(&error).unwrap()),
            other => panic!("unexpected {other:?}"),
        }
    }

    pub fn invoke(&mut self, event: &str) -> Reply {
        let idle_logs = self.begin(event);
        Reply {
            idle_logs,
            ..self.finish()
        }
    }

    /// Starts a request, and returns what was printed before it.
    pub fn begin(&mut self, event: &str) -> String {
        self.requests += 1;
        let invocation = Invocation {
            request_id: format!("request-{}", self.requests),
            afterwards: match self.rewind_after {
                true => Afterwards::Rewind,
                false => Afterwards::Keep,
            },
            ..self.template.clone()
        };
        self.send(&HostMessage::Invoke(invocation), event.as_bytes());
        self.expect(GuestMessage::Status(Status::Busy));
        self.take_logs()
    }

    /// Reads the rest of the running request's messages.
    pub fn finish(&mut self) -> Reply {
        let mut stream = None;
        let (response, payload) = loop {
            match (self.receive(), &mut stream) {
                ((GuestMessage::Streaming(kind), _), None) => stream = Some((kind, Vec::new())),
                ((GuestMessage::Piece, piece), Some((_, bytes))) => bytes.extend(piece),
                ((GuestMessage::Response(response), payload), _) => break (response, payload),
                ((GuestMessage::Status(Status::Initialising), _), None) => {
                    self.expect(GuestMessage::Status(Status::Busy));
                    self.late_inits += 1;
                }
                ((other, _), _) => panic!("unexpected {other:?}"),
            }
        };
        Reply {
            failed: response.failed,
            payload,
            stream,
            max_memory_mib: response.max_memory_mib,
            status: self.final_status(),
            idle_logs: String::new(),
            logs: self.take_logs(),
        }
    }

    pub fn can_reset_peak(&self) -> bool {
        let peak = self.cgroup.join("memory.peak");
        !peak.exists() || fs::write(peak, "0").is_ok()
    }

    /// The most memory that the agent itself has held.
    pub fn agent_peak_mib(&self) -> usize {
        let status = fs::read_to_string(format!("/proc/{}/status", self.agent.id())).unwrap();
        let mut after = status
            .split_whitespace()
            .skip_while(|word| *word != "VmHWM:");
        after.nth(1).unwrap().parse::<usize>().unwrap() >> 10
    }

    fn take_logs(&mut self) -> String {
        String::from_utf8_lossy(&std::mem::take(&mut self.logs)).into()
    }

    pub fn final_status(&mut self) -> Status {
        match self.receive().0 {
            GuestMessage::Status(Status::Rewinding | Status::Initialising) => self.final_status(),
            GuestMessage::Status(status) => status,
            other => panic!("unexpected {other:?}"),
        }
    }

    /// The host's ids of the sandbox's processes.
    pub fn processes(&self) -> Vec<String> {
        let list = fs::read_to_string(self.cgroup.join("cgroup.procs")).unwrap();
        list.lines().map(str::to_owned).collect()
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        let _ = self.stream.shutdown(std::net::Shutdown::Both);
        let _ = self.agent.wait();
        let removed = fs::remove_dir(&self.cgroup);
        assert!(removed.is_ok() || std::thread::panicking(), "{removed:?}");
    }
}

#[track_caller]
pub fn wait_until(condition: impl Fn() -> bool) {
    let came_true = (0..3000).any(|_| {
        std::thread::sleep(Duration::from_millis(10));
        condition()
    });
    assert!(came_true);
}

/// A cgroup whose children have the memory controller.
fn memory_cgroups() -> PathBuf {
    let own = fs::read_to_string("/proc/self/cgroup").unwrap();
    match own.lines().find_map(|line| line.split_once(":memory:")) {
        Some((_, path)) => format!("/sys/fs/cgroup/memory{path}").into(),
        None => {
            fs::write("/sys/fs/cgroup/cgroup.subtree_control", "+memory").unwrap();
            "/sys/fs/cgroup".into()
        }
    }
}
