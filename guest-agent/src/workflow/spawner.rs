//! The process that forks each sandbox's agent. It starts before any secret arrives, so no sandbox
//! inherits another function's environment, credentials or payloads.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use fcfaas_protocol::network::Station;
use rustix::process::{Resource, getrlimit, setrlimit};

use crate::channel::Channel;
use crate::error::{Error, Result, Step};
use crate::platform::Layout;
use crate::sandbox::Cgroup;
use crate::{passing, sys};

/// The cgroup of the agents, and that of all sandboxes but each function's first.
const AGENTS: &str = "agents";
const SHARED: &str = "shared";

/// The main function of a sandbox's agent, whose channel is its standard input.
pub(super) type Agent = fn(Layout) -> Result<()>;

/// The settings that differ from one sandbox to another.
#[derive(Debug, Clone, Copy)]
pub(super) struct SandboxConfig {
    pub station: Station,
    /// The offset of the sandbox's user id from the guest's first.
    pub user: u8,
    pub root: u8,
    /// Whether this is its function's first sandbox, whose memory is not from the shared cgroup.
    pub is_first: bool,
}

pub(super) struct Spawner {
    socket: UnixStream,
    pub cgroup: Cgroup,
}

impl Spawner {
    pub fn start(layout: &Layout, agent: Agent, channel: &mut Channel) -> Result<Self> {
        let cgroup = Cgroup::of(layout);
        cgroup.delegate()?;
        cgroup.child(SHARED).create()?.delegate()?;
        cgroup.child(AGENTS).create()?.join()?;
        // Allow many descriptors, as each large result that a Map state holds is an open file.
        let mut limit = getrlimit(Resource::Nofile);
        limit.current = limit.maximum;
        setrlimit(Resource::Nofile, limit).step("raise a limit")?;

        let (socket, theirs) = UnixStream::pair().step("create a socket")?;
        sys::fork(theirs.into(), 3, true, || {
            channel.zero_secrets();
            serve_spawn_requests(layout, agent, &cgroup)
        })
        .step("start the process that spawns sandboxes")?;
        Ok(Self { socket, cgroup })
    }

    pub fn shared_cgroup(&self) -> Cgroup {
        self.cgroup.child(SHARED)
    }

    /// Returns the channel to a new sandbox's agent. It closes at once if the agent cannot start.
    pub fn spawn(&self, config: SandboxConfig) -> Result<UnixStream> {
        let (ours, theirs) = UnixStream::pair().step("create a socket")?;
        passing::send(&self.socket, &config.to_bytes(), Some(theirs.as_fd()))
            .step("ask for a sandbox")?;
        Ok(ours)
    }
}

impl SandboxConfig {
    pub fn cgroup(self, all: &Cgroup) -> Cgroup {
        let name = format!("sandbox-{}", self.user);
        match self.is_first {
            true => all.child(&name),
            false => all.child(SHARED).child(&name),
        }
    }

    fn to_bytes(self) -> [u8; 5] {
        let Station { function, sandbox } = self.station;
        let is_first = u8::from(self.is_first);
        [function, sandbox, self.user, self.root, is_first]
    }

    fn from_bytes([function, sandbox, user, root, is_first]: [u8; 5]) -> Self {
        Self {
            station: Station { function, sandbox },
            is_first: is_first != 0,
            user,
            root,
        }
    }

    fn layout(self, all: &Layout, cgroup: &Cgroup) -> Result<Layout> {
        let root = all.root_at(self.root);
        let root = root.ok_or(Error::OutOfTurn("a function with no root image"))?;
        Ok(Layout {
            root: root.clone(),
            code: all.code.join(self.station.function.to_string()),
            cgroup: self.cgroup(cgroup).create()?.path().to_owned(),
            uid: all.uid + u32::from(self.user),
            station: Some(self.station),
            ..all.clone()
        })
    }
}

/// Forks an agent for each request, until the workflow runner has gone.
fn serve_spawn_requests(layout: &Layout, agent: Agent, cgroup: &Cgroup) -> Result<()> {
    loop {
        let (mut request, mut socket) = ([0; 5], None);
        passing::receive(io::stdin(), &mut request, &mut socket)
            .step("read a request for a sandbox")?;
        let Some(socket) = socket else { return Ok(()) };
        let sandbox = || agent(SandboxConfig::from_bytes(request).layout(layout, cgroup)?);
        if let Err(error) = sys::fork(socket, 3, false, sandbox) {
            eprintln!("fcfaas-agent: cannot fork a sandbox's agent: {error}");
        }
    }
}
