//! A backend whose guests are tasks that speak the agent's protocol.
//!
//! A guest's function counts its requests, and answers with the count. An event can ask it to
//! `wait` for some seconds, to `grow` by some MiB, to `sleep` after that, or to `crash`. Its
//! variables can make its init slow, or fail.

#![forbid(unsafe_code)]

mod agent;
mod memory;

use std::fs::File;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use agent::Agent;
use async_trait::async_trait;
use fcfaas_dedup::Pages;
use fcfaas_engine::images::Images;
use fcfaas_model::catalog::Shape;
use fcfaas_model::{Context, Error, Result};
use fcfaas_network::Link;
use fcfaas_protocol::RuntimeName;
use fcfaas_rootfs::{Progress, Root};
use fcfaas_vmm::backend::{
    Backend, BackendKind, Gauge, GuestProcess, GuestSpec, Machine, Pausable, Restore, Saved,
    Started,
};
pub use memory::HELD_BYTES;
use memory::Memory;
use tokio::net::UnixStream;
use tokio::task::JoinHandle;
use tokio::time::sleep;

/// The time limit for one step of a guest.
pub const PATIENCE: Duration = Duration::from_secs(120);
const LOAD_TIME: Duration = Duration::from_millis(50);

/// Totals over all guests.
#[derive(Default)]
pub struct Counters {
    /// Guests that exist now.
    pub guests: AtomicU64,
    /// Inits that have finished.
    pub inits: AtomicU64,
    /// The memory that guests hold now.
    pub held_bytes: AtomicU64,
    /// The most that they have held together.
    pub peak_bytes: AtomicU64,
}

/// Starts fake guests, and counts them.
pub struct FakeBackend(pub Arc<Counters>);

#[async_trait]
impl Backend for FakeBackend {
    fn kind(&self) -> BackendKind {
        BackendKind::Qemu
    }

    fn fingerprint(&self) -> &str {
        "fake"
    }

    /// Just the function's memory and `/tmp`, so that tests can size budgets by eye.
    fn running_bytes(&self, shape: Shape) -> u64 {
        u64::from(shape.memory_mib) << 20
    }

    fn starting_bytes(&self) -> u64 {
        HELD_BYTES
    }

    fn open_root(&self, _: &Root) -> Result<File> {
        Ok(File::open("/dev/null")?)
    }

    async fn boot(&self, _: &str, guest_spec: &GuestSpec) -> Result<Started> {
        let mut machine = FakeMachine::new(&self.0, guest_spec, 0)?;
        let channel = machine.resume().await?.context("no channel")?;
        Ok(Started { machine, channel })
    }

    async fn load(
        &self,
        _: &str,
        guest_spec: &GuestSpec,
        from: Restore,
    ) -> Result<Box<dyn Machine>> {
        from.filling.layers.await?;
        sleep(LOAD_TIME).await;
        let count = u64::from_le_bytes(from.device_state.try_into().ok().context("a bad state")?);
        Ok(FakeMachine::new(&self.0, guest_spec, count)?)
    }
}

struct FakeMachine {
    counters: Arc<Counters>,
    /// The function's count of requests, which is all of the guest's state.
    count: Arc<AtomicU64>,
    memory: Arc<Memory>,
    link: Link,
    agent: Option<JoinHandle<()>>,
    resources: Vec<Box<dyn Send + Sync>>,
}

impl FakeMachine {
    fn new(counters: &Arc<Counters>, guest_spec: &GuestSpec, count: u64) -> Result<Box<Self>> {
        let (link, _) = Link::for_qemu()?;
        counters.guests.fetch_add(1, Relaxed);
        Ok(Box::new(Self {
            link,
            memory: Memory::new(counters.clone()),
            counters: counters.clone(),
            count: Arc::new(count.into()),
            agent: None,
            resources: vec![Box::new(guest_spec.clone())],
        }))
    }

    fn stop(&mut self) {
        self.agent.take().inspect(|agent| agent.abort());
    }
}

impl Drop for FakeMachine {
    fn drop(&mut self) {
        self.stop();
        self.memory.free();
        self.counters.guests.fetch_sub(1, Relaxed);
    }
}

#[async_trait]
impl Machine for FakeMachine {
    fn process(&mut self) -> &mut dyn GuestProcess {
        self
    }

    fn gauge(&self) -> Gauge {
        Arc::new(|| Some(HELD_BYTES))
    }

    fn pausable(&self) -> Arc<dyn Pausable> {
        self.memory.clone()
    }

    fn link(&self) -> Link {
        self.link.clone()
    }

    async fn save(&mut self) -> Result<Saved> {
        self.stop();
        Ok(Saved {
            device_state: self.count.load(Relaxed).to_le_bytes().into(),
            pages: Pages::with_indexes(Vec::new()),
        })
    }

    async fn resume(&mut self) -> Result<Option<UnixStream>> {
        let (ours, stream) = UnixStream::pair()?;
        let (counters, count) = (self.counters.clone(), self.count.clone());
        self.agent = Some(tokio::spawn(
            Agent {
                stream,
                counters,
                count,
                memory: self.memory.clone(),
            }
            .run(),
        ));
        Ok(Some(ours))
    }
}

#[async_trait]
impl GuestProcess for FakeMachine {
    fn patience(&self) -> Duration {
        PATIENCE
    }

    fn keep(&mut self, resource: Box<dyn Send + Sync>) {
        self.resources.push(resource);
    }

    async fn explain(&self, error: Error) -> Error {
        error
    }

    async fn end(&mut self) {
        self.stop();
        self.memory.free();
        self.resources.clear();
    }
}

/// Images that no guest reads.
pub struct FakeImages;

impl Images for FakeImages {
    fn root(&self, runtime: RuntimeName, _: &dyn Progress) -> Result<Root, fcfaas_rootfs::Error> {
        let (image, tree) = Default::default();
        Ok(Root {
            id: runtime.to_string(),
            image,
            tree,
            is_own: false,
        })
    }

    fn check_supply(&self, _: RuntimeName) -> Result<(), fcfaas_rootfs::Error> {
        Ok(())
    }

    fn write_code_image(&self, _: &Path, image: &Path) -> Result<(), fcfaas_rootfs::Error> {
        std::fs::write(image, "code").map_err(|source| fcfaas_rootfs::Error::Io {
            action: "write",
            path: image.to_owned(),
            source,
        })
    }
}
