//! A task that answers the host as a guest's agent would.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use fcfaas_protocol::workflow::{Ending, Order, Report};
use fcfaas_protocol::{
    Afterwards, Checkpoint, Decoder, Frame, GuestMessage, HostMessage, Loaded, Response,
    RewindReport, Status, Tracker, encode,
};
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::time::{Instant, sleep};

use crate::Counters;
use crate::memory::Memory;

pub(crate) struct Agent {
    pub stream: UnixStream,
    pub counters: Arc<Counters>,
    pub count: Arc<AtomicU64>,
    pub memory: Arc<Memory>,
}

impl Agent {
    pub async fn run(mut self) {
        let (mut decoder, mut buffer) = (Decoder::default(), vec![0; 64 << 10]);
        while let Ok(read @ 1..) = self.stream.read(&mut buffer).await {
            decoder.feed(&buffer[..read]);
            while let Ok(Some(frame)) = decoder.next_frame() {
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
            HostMessage::FinishInit | HostMessage::StartRuntime(_) => self.settle(false).await,
            HostMessage::Rewind => self.settle(true).await,
            HostMessage::Workflow(Order::Load(_)) => self.finish_load().await,
            HostMessage::Load(spec) => {
                let seconds = spec
                    .env
                    .get("INIT_SECONDS")
                    .and_then(|it| it.parse().ok())
                    .unwrap_or(0);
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
                let event: Value = serde_json::from_slice(&frame.payload).ok()?;
                if let Some(seconds) = event["linger"].as_u64() {
                    sleep(Duration::from_secs(seconds)).await;
                }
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
        let event: Value = serde_json::from_slice(event).ok()?;
        let (number, began) = (|key: &str| event[key].as_u64().unwrap_or(0), Instant::now());
        let pause = |seconds| async move {
            if seconds > 0 {
                sleep(Duration::from_secs(seconds)).await;
            }
        };
        pause(number("wait")).await;
        self.memory.grow_by(number("grow") << 20).await?;
        pause(number("sleep")).await;
        let duration = began.elapsed();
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
        encode(&message, payload.as_bytes(), &mut bytes).ok()?;
        self.stream.write_all(&bytes).await.ok()
    }
}
