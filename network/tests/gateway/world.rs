//! A host, a network of servers and guests, each in a namespace that the test made.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::os::fd::{AsFd, AsRawFd};
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;
use std::{panic, thread};

use fcfaas_network::{Firewall, Gateway, Hooks, Limits, LookupShare, Namespace};
use fcfaas_protocol::network::{GUEST, Station};
use rustix::mount::{self, MountFlags, MountPropagationFlags, UnmountFlags};
use rustix::thread::{UnshareFlags, move_into_link_name_space};
use tokio::io::{AsyncWriteExt, DuplexStream};
use tokio::runtime::Runtime;

pub const HOSTS_OWN: Ipv4Addr = Ipv4Addr::new(203, 0, 113, 1);
pub const SERVER: Ipv4Addr = Ipv4Addr::new(203, 0, 113, 2);
pub const DAEMON_PORT: u16 = 9000;
pub const PATIENCE: Duration = Duration::from_secs(10);

/// Set in a process that runs one test.
const ALONE: &str = "FCFAAS_TEST_ALONE";

pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());
pub static SERVERS: LazyLock<Place> = LazyLock::new(Place::empty);
/// Counts the panics in the gateway's tasks, which the runtime would hide.
pub static GATEWAY_PANICS: AtomicUsize = AtomicUsize::new(0);

/// Must be called before there are other threads.
pub fn enter() -> io::Result<()> {
    unshare(UnshareFlags::NEWNET | UnshareFlags::NEWNS)?;
    Namespace::for_sandbox()?;
    let private = MountPropagationFlags::REC | MountPropagationFlags::PRIVATE;
    mount::mount_change("/", private)?;
    let folder = tempfile::tempdir()?;
    let sources = if is_alone() {
        "hosts: files dns\n"
    } else {
        "hosts: files\n"
    };
    for (name, text) in [
        (
            "hosts",
            "203.0.113.2 db.example.test other.test\n203.0.113.1 self.example.test\n",
        ),
        ("resolv.conf", "nameserver 203.0.113.2\n"),
        ("nsswitch.conf", sources),
    ] {
        let (ours, theirs) = (folder.path().join(name), Path::new("/etc").join(name));
        fs::write(&ours, text)?;
        if is_alone() {
            // Nothing can be mounted on the parent's file, which is deleted.
            mount::unmount(&theirs, UnmountFlags::DETACH)?;
        }
        mount::mount_bind(&ours, &theirs)?;
    }
    // A caching daemon would answer from outside these namespaces.
    if Path::new("/run/nscd").exists() {
        mount::mount("tmpfs", "/run/nscd", "tmpfs", MountFlags::empty(), None)?;
    }
    let descriptors = rustix::process::Resource::Nofile;
    let mut limit = rustix::process::getrlimit(descriptors);
    limit.current = limit.maximum;
    rustix::process::setrlimit(descriptors, limit)?;

    SERVERS.run(|| {
        ip(&format!(
            "link add far type veth peer name near netns {}",
            std::process::id()
        ))
    });
    SERVERS.run(|| ip("addr add 203.0.113.2/24 dev far; link set far up"));
    // Without rate limits, one test cannot use up the ICMP errors that another waits for.
    SERVERS.run(|| fs::write("/proc/sys/net/ipv4/icmp_ratemask", "0"))?;
    ip("link set lo up; addr add 203.0.113.1/24 dev near; link set near up");
    ip("route add unreachable 10.8.0.0/16");
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |cause| {
        if thread::current()
            .name()
            .is_some_and(|name| name.starts_with("tokio"))
        {
            GATEWAY_PANICS.fetch_add(1, Ordering::Relaxed);
        }
        report(cause);
    }));
    Ok(())
}

#[allow(unsafe_code)]
fn unshare(namespaces: UnshareFlags) -> rustix::io::Result<()> {
    // SAFETY: no caller passes `FILES`, so no descriptor becomes invalid.
    unsafe { rustix::thread::unshare_unsafe(namespaces) }
}

fn is_alone() -> bool {
    std::env::var_os(ALONE).is_some()
}

/// Runs the calling test again in a world of its own, whose resolver asks [`SERVER`].
pub fn alone(test: impl FnOnce()) {
    if is_alone() {
        return test();
    }
    let path = std::any::type_name_of_val(&test).trim_end_matches("::{{closure}}");
    let output = Command::new(std::env::current_exe().unwrap())
        .args(["--exact", path.trim_start_matches("gateway::")])
        .env(ALONE, "1")
        .output()
        .unwrap();
    assert!(
        String::from_utf8_lossy(&output.stdout).contains(" 1 passed"),
        "{output:?}"
    );
}

pub fn eventually(mut holds: impl FnMut() -> bool) -> bool {
    (0..1000).any(|_| {
        thread::sleep(PATIENCE / 1000);
        holds()
    })
}

pub fn ip(commands: &str) {
    for command in commands.split(';') {
        let status = Command::new("ip").args(command.split_whitespace()).status();
        assert!(status.expect("install iproute2").success(), "ip {command}");
    }
}

/// A network namespace.
pub struct Place(File);

impl Place {
    pub fn empty() -> Self {
        let make = || {
            unshare(UnshareFlags::NEWNET).unwrap();
            Self(File::open("/proc/thread-self/ns/net").unwrap())
        };
        thread::spawn(make).join().unwrap()
    }

    pub fn of(namespace: &Namespace) -> Self {
        Self(File::open(namespace.path()).unwrap())
    }

    pub fn path(&self) -> String {
        format!("/proc/{}/fd/{}", std::process::id(), self.0.as_raw_fd())
    }

    pub fn run<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let inside = || {
            move_into_link_name_space(self.0.as_fd(), None).unwrap();
            work()
        };
        thread::scope(|scope| scope.spawn(inside).join().unwrap())
    }

    pub fn configure_as_guest(&self) {
        self.run(|| {
            fs::write("/proc/sys/net/ipv4/tcp_max_tw_buckets", "0").unwrap();
            ip(&format!(
                "addr add {GUEST}/32 dev eth0; link set eth0 arp off up; route add default dev eth0"
            ));
        });
    }

    pub fn connect(&self, to: impl Into<SocketAddr>) -> io::Result<TcpStream> {
        let to = to.into();
        self.run(|| TcpStream::connect_timeout(&to, PATIENCE))
            .map(patient)
    }

    pub fn udp(&self) -> UdpSocket {
        let socket = self
            .run(|| UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)))
            .unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket
    }

    /// Connects, and returns the client's end and the server's.
    pub fn pair(&self) -> (TcpStream, TcpStream) {
        let (listener, address) = listen();
        (self.connect(address).unwrap(), accept(&listener))
    }
}

pub fn patient(stream: TcpStream) -> TcpStream {
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.set_write_timeout(Some(PATIENCE)).unwrap();
    stream.set_nodelay(true).unwrap();
    stream
}

pub fn listen() -> (TcpListener, SocketAddr) {
    let listener = SERVERS.run(|| TcpListener::bind((SERVER, 0))).unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

pub fn accept(listener: &TcpListener) -> TcpStream {
    patient(listener.accept().unwrap().0)
}

/// The socket that the resolver asks in a test that runs [`alone`]. Only the test answers.
pub fn silent_name_server() -> UdpSocket {
    let server = SERVERS.run(|| UdpSocket::bind((SERVER, 53))).unwrap();
    server.set_read_timeout(Some(PATIENCE)).unwrap();
    server
}

#[derive(Default)]
pub struct Log(pub Mutex<Vec<String>>);

impl Log {
    pub fn lines(&self) -> Vec<String> {
        self.0.lock().unwrap().clone()
    }
}

impl Hooks for Log {
    fn serve_api(&self, mut stream: DuplexStream) {
        tokio::spawn(async move { stream.write_all(b"api").await });
    }

    fn refused(&self, what: &str) {
        self.0.lock().unwrap().push(what.into());
    }
}

pub fn gateway(policy: &str) -> (Gateway, Arc<Log>) {
    gateway_of(policy, LookupShare::default())
}

pub fn gateway_of(policy: &str, lookups: LookupShare) -> (Gateway, Arc<Log>) {
    let (_runtime, log) = (RUNTIME.enter(), Arc::new(Log::default()));
    let limits = Limits {
        api_port: DAEMON_PORT,
        lookups,
        ..Limits::default()
    };
    (
        Gateway::new(
            Firewall::new(&policy.parse().unwrap(), &limits),
            log.clone(),
        ),
        log,
    )
}

/// The hooks of one of a shared gateway's functions. Its API answers with which function it is.
struct Numbered(usize, Arc<Log>);

impl Hooks for Numbered {
    fn serve_api(&self, mut stream: DuplexStream) {
        let answer = format!("api {}", self.0);
        tokio::spawn(async move { stream.write_all(answer.as_bytes()).await });
    }

    fn refused(&self, what: &str) {
        self.1.refused(what);
    }
}

pub fn shared_gateway(policies: &[&str]) -> (Gateway, Vec<Arc<Log>>) {
    let _runtime = RUNTIME.enter();
    let logs: Vec<Arc<Log>> = policies.iter().map(|_| Arc::default()).collect();
    let functions = policies.iter().enumerate().map(|(number, policy)| {
        let firewall = Firewall::new(&policy.parse().unwrap(), &Limits::default());
        let hooks: Arc<dyn Hooks> = Arc::new(Numbered(number, logs[number].clone()));
        (*policy != "off").then_some((firewall, hooks))
    });
    (Gateway::shared(functions.collect()), logs)
}

pub fn mac(function: u8, sandbox: u8) -> [u8; 6] {
    Station { function, sandbox }.mac()
}

pub fn sandbox(policy: &str) -> (Place, Gateway, Arc<Log>) {
    let ((namespace, link), (gateway, log)) = (Namespace::for_sandbox().unwrap(), gateway(policy));
    let guest = Place::of(&namespace);
    guest.configure_as_guest();
    gateway.attach(link);
    (guest, gateway, log)
}

pub fn noise(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(1).fill(&mut bytes);
    bytes
}

pub fn read_all(mut stream: &TcpStream) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    stream.read_to_end(&mut bytes).map(|_| bytes)
}

/// Sends so many bytes to a server that echoes them, and closes each direction in turn.
pub fn assert_echoes((client, server): (TcpStream, TcpStream), length: usize) {
    let bytes = noise(length);
    thread::scope(|scope| {
        scope.spawn(move || io::copy(&mut &server, &mut &server).unwrap());
        scope.spawn(|| {
            (&client).write_all(&bytes).unwrap();
            client.shutdown(Shutdown::Write).unwrap();
        });
        assert!(read_all(&client).unwrap() == bytes);
    });
}

pub fn failure<T: std::fmt::Debug>(result: io::Result<T>) -> io::ErrorKind {
    result.unwrap_err().kind()
}
