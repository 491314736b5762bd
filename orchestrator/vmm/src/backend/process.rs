//! The process backend, which runs the agent in namespaces on the host's own kernel.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use async_trait::async_trait;
use fcfaas_model::Result;
use fcfaas_model::catalog::Shape;
use fcfaas_network::{Link, Namespace};
use fcfaas_rootfs::Launchers;
use tokio::net::UnixStream;

use super::cpu_share::share_processors;
use super::namespaces::Namespaces;
use super::{
    Backend, BackendKind, Child, Gauge, GuestProcess, GuestSpec, Machine, Pausable, Started,
};
use crate::background::blocking;
use crate::host::memory::read_numbers;
use crate::host::{Cgroups, Freezer, Host};
use crate::phases::{self, Phase};

pub struct Process {
    host: Arc<Host>,
    cgroups: Arc<Cgroups>,
    agent: PathBuf,
    launchers: Launchers,
    namespaces: Namespaces,
}

impl Process {
    pub fn new(host: Arc<Host>, agent: PathBuf, launchers: Launchers) -> Result<Self> {
        Ok(Self {
            cgroups: Cgroups::create(&host.tag)?.into(),
            namespaces: Namespaces::prepare(Namespace::for_sandbox)?,
            host,
            agent,
            launchers,
        })
    }
}

#[async_trait]
impl Backend for Process {
    fn kind(&self) -> BackendKind {
        BackendKind::Process
    }

    fn fingerprint(&self) -> &str {
        "process"
    }

    fn running_bytes(&self, shape: Shape) -> u64 {
        shape.ram_bytes()
    }

    fn slow_guests_above(&self, bytes: u64) {
        self.cgroups.slow_above(bytes);
    }

    async fn boot(&self, id: &str, guest_spec: &GuestSpec) -> Result<Started> {
        let owner = guest_spec.owner();
        let cgroup = self
            .cgroups
            .for_sandbox(id, owner.as_ref(), guest_spec.shape.vcpus)?;
        let user = self.host.users.take_run(guest_spec.users)?;
        let (usage, freezer) = (cgroup.open_usage()?, cgroup.freezer());
        let memory_stat = cgroup.dir().join("memory.stat");
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        ours.set_nonblocking(true)?;

        let mut command = Command::new(&self.agent);
        command
            .env_clear()
            .stdin(OwnedFd::from(theirs))
            .arg("process");
        for root in &guest_spec.roots {
            command.arg("--root").arg(&root.tree);
        }
        command.arg("--launchers").arg(&self.launchers.dir);
        command.arg("--code").arg(&**guest_spec.code);
        command.arg("--cgroup").arg(cgroup.dir());
        for dir in cgroup.other_dirs() {
            command.arg("--other-cgroup").arg(dir);
        }
        let namespaces = self.namespaces.clone();
        let (namespace, link) = blocking(move || namespaces.take()).await?;
        command.arg("--netns").arg(namespace.path());
        command.arg("--uid").arg(user.id.to_string());

        let id = id.to_owned();
        let resources = (cgroup, user, namespace, guest_spec.resources());
        let host = self.host.clone();
        let mut child = blocking(move || Child::spawn(&host, &id, command, resources)).await?;
        share_processors(&mut child, self.cgroups.clone(), guest_spec, None);
        phases::ended(Phase::Prepare);
        Ok(Started {
            machine: Box::new(Sandbox {
                pausable: Arc::new(PausableSandbox {
                    agent: child.pausable.clone(),
                    usage,
                    freezer,
                }),
                child,
                memory_stat,
                link,
            }),
            channel: UnixStream::from_std(ours)?,
        })
    }
}

/// The agent is outside the function's cgroup, so each is measured and paused by its own means.
struct PausableSandbox {
    agent: Arc<dyn Pausable>,
    usage: File,
    freezer: Freezer,
}

impl Pausable for PausableSandbox {
    fn held_bytes(&self) -> Option<u64> {
        let [in_cgroup] = read_numbers(&self.usage)?;
        Some(self.agent.held_bytes()? + in_cgroup)
    }

    fn set_paused(&self, is_paused: bool) {
        self.agent.set_paused(is_paused);
        self.freezer.set_frozen(is_paused);
    }

    fn kill(&self) {
        self.agent.kill();
    }
}

struct Sandbox {
    pausable: Arc<PausableSandbox>,
    child: Child,
    memory_stat: PathBuf,
    link: Link,
}

impl Machine for Sandbox {
    fn process(&mut self) -> &mut dyn GuestProcess {
        &mut self.child
    }

    fn pausable(&self) -> Arc<dyn Pausable> {
        self.pausable.clone()
    }

    fn link(&self) -> Link {
        self.link.clone()
    }

    fn gauge(&self) -> Gauge {
        let memory_stat = self.memory_stat.clone();
        Arc::new(move || {
            let stat = std::fs::read_to_string(&memory_stat).ok()?;
            // Anonymous memory is `anon` in cgroup v2, and `total_rss` in v1.
            let mut counters = stat.lines().filter_map(|line| line.split_once(' '));
            let (_, bytes) = counters.find(|(name, _)| ["anon", "total_rss"].contains(name))?;
            bytes.parse().ok()
        })
    }
}
