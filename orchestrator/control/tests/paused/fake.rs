//! A backend whose guests are tasks that speak the agent's protocol.
//!
//! A guest's function counts its requests, and answers with the count. An event can ask it to
//! `sleep` for some seconds, or to `crash`. Its variables can make its init slow, or fail.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use async_trait::async_trait;
use fcfaas_dedup::Pages;
use fcfaas_engine::images::Images;
use fcfaas_model::catalog::Shape;
use fcfaas_model::{Error, Result};
use fcfaas_network::Link;
use fcfaas_protocol::workflow::{Ending, Order, Report};
use fcfaas_protocol::{
    Afterwards, Checkpoint, Decoder, Frame, GuestMessage, HostMessage, Loaded, Response,
    RewindReport, RuntimeName, Status, Tracker, encode,
};
use fcfaas_rootfs::{Progress, Root};
use fcfaas_vmm::backend::{
    Backend, BackendKind, Gauge, GuestProcess, GuestSpec, Machine, Restore, Saved, Started,
};
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::task::JoinHandle;
use tokio::time::sleep;

pub const PATIENCE: Duration = Duration::from_secs(120);
/// The memory that an idle guest holds.
const HELD_BYTES: u64 = 8 << 20;
const LOAD_TIME: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct Counters {
    /// Guests that exist now.
    pub guests: AtomicU64,
    pub inits: AtomicU64,
}

pub struct FakeBackend(pub Arc<Counters>);

#[async_trait]
impl Backend for FakeBackend {
    fn kind(&self) -> BackendKind {
        BackendKind::Qemu
    }

    fn fingerprint(&self) -> &str {
        "fake"
    }

    /// Just the function's memory, so that tests can size budgets by eye.
    fn running_bytes(&self, shape: Shape) -> u64 {
        u64::from(shape.memory_mib) << 20
    }

    async fn boot(&self, _: &str, guest_spec: &GuestSpec) -> Result<Started> {
        let mut machine = FakeMachine::new(&self.0, guest_spec, 0);
        let channel = machine.resume().await?.unwrap();
        Ok(Started { machine, channel })
    }

    async fn load(
        &self,
        _: &str,
        guest_spec: &GuestSpec,
        from: Restore,
    ) -> Result<Box<dyn Machine>> {
        from.filling.await?;
        sleep(LOAD_TIME).await;
        let count = u64::from_le_bytes(from.device_state.try_into().unwrap());
        Ok(FakeMachine::new(&self.0, guest_spec, count))
    }
}

struct FakeMachine {
    counters: Arc<Counters>,
    /// The function's count of requests, which is all of the guest's state.
    count: Arc<AtomicU64>,
    agent: Option<JoinHandle<()>>,
    resources: Vec<Box<dyn Send + Sync>>,
}

impl FakeMachine {
    fn new(counters: &Arc<Counters>, guest_spec: &GuestSpec, count: u64) -> Box<Self> {
        counters.guests.fetch_add(1, Relaxed);
        Box::new(Self {
            counters: counters.clone(),
            count: Arc::new(count.into()),
            agent: None,
            resources: vec![Box::new(guest_spec.clone())],
        })
    }

    fn stop(&mut self) {
        self.agent.take().inspect(|agent| agent.abort());
    }
}

impl Drop for FakeMachine {
    fn drop(&mut self) {
        self.stop();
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

    fn held_gauge(&self) -> Gauge {
        self.gauge()
    }

    fn link(&self) -> Link {
        Link::for_qemu().unwrap().0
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
        self.resources.clear();
    }
}

struct Agent {
    stream: UnixStream,
    counters: Arc<Counters>,
    count: Arc<AtomicU64>,
}

impl Agent {
    async fn run(mut self) {
        let (mut decoder, mut buffer) = (Decoder::default(), vec![0; 64 << 10]);
        while let Ok(read @ 1..) = self.stream.read(&mut buffer).await {
            decoder.feed(&buffer[..read]);
            while let Some(frame) = decoder.next_frame().unwrap() {
                if self.answer(frame).await.is_none() {
                    return;
                }
            }
        }
    }

    /// `None` if the guest has crashed, or the host has gone.
    async fn answer(&mut self, frame: Frame<HostMessage>) -> Option<()> {
        match frame.message {
            HostMessage::Hello(_) => self.send(GuestMessage::Welcome, "").await,
            HostMessage::Park => self.send(GuestMessage::Parked, "").await,
            HostMessage::FinishInit => self.settle(false).await,
            HostMessage::Rewind => self.settle(true).await,
            HostMessage::Workflow(Order::Load(_)) => self.finish_load().await,
            HostMessage::Load(spec) => {
                let seconds = spec
                    .env
                    .get("INIT_SECONDS")
                    .map_or(0, |it| it.parse().unwrap());
                sleep(Duration::from_secs(seconds)).await;
                self.send(GuestMessage::Log, &format!("init for {seconds} s\n"))
                    .await?;
                match spec.env.contains_key("INIT_FAILS") {
                    true => {
                        self.send(GuestMessage::LoadFailed, r#"{"errorType": "Broken"}"#)
                            .await
                    }
                    false => self.finish_load().await,
                }
            }
            HostMessage::Invoke(invocation) => {
                self.send(GuestMessage::Status(Status::Busy), "").await?;
                let (duration, count) = self.handle(&frame.payload).await?;
                let response = Response {
                    request_id: invocation.request_id,
                    failed: false,
                    duration,
                    max_memory_mib: 0,
                    imported: None,
                };
                self.send(GuestMessage::Response(response), &count).await?;
                self.settle(invocation.afterwards == Afterwards::Rewind)
                    .await
            }
            HostMessage::Workflow(Order::Execute(_)) => {
                self.send(Report::Alive.into(), "").await?;
                let (_, count) = self.handle(&frame.payload).await?;
                self.send(Report::Finished(Ending::Succeeded).into(), &count)
                    .await?;
                self.settle(true).await
            }
            _ => Some(()),
        }
    }

    async fn handle(&mut self, event: &[u8]) -> Option<(Duration, String)> {
        let event: Value = serde_json::from_slice(event).unwrap();
        let duration = Duration::from_secs(event["sleep"].as_u64().unwrap_or(0));
        sleep(duration).await;
        let count = self.count.fetch_add(1, Relaxed) + 1;
        self.send(GuestMessage::Log, &format!("request {count}\n"))
            .await?;
        (event["crash"] != true).then(|| (duration, count.to_string()))
    }

    async fn finish_load(&mut self) -> Option<()> {
        self.counters.inits.fetch_add(1, Relaxed);
        let loaded = Loaded {
            checkpoint: Checkpoint::Taken,
            tracker: Tracker::SoftDirty,
            warmups: 0,
            sharing: None,
            used_network: false,
            held_key_ids: Vec::new(),
            warnings: Vec::new(),
        };
        self.send(GuestMessage::Loaded(Box::new(loaded)), "")
            .await?;
        self.settle(false).await
    }

    async fn settle(&mut self, rewinds: bool) -> Option<()> {
        if rewinds {
            self.count.store(0, Relaxed);
        }
        let report = rewinds.then(|| RewindReport::empty(Tracker::SoftDirty));
        self.send(GuestMessage::Status(Status::Ready(report)), "")
            .await
    }

    async fn send(&mut self, message: GuestMessage, payload: &str) -> Option<()> {
        let mut bytes = Vec::new();
        encode(&message, payload.as_bytes(), &mut bytes).unwrap();
        self.stream.write_all(&bytes).await.ok()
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
        })
    }

    fn check_supply(&self, _: RuntimeName) -> Result<(), fcfaas_rootfs::Error> {
        Ok(())
    }

    fn write_code_image(&self, _: &Path, image: &Path) -> Result<(), fcfaas_rootfs::Error> {
        std::fs::write(image, "code").unwrap();
        Ok(())
    }
}
