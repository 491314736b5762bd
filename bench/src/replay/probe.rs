//! The function that represents each of the trace's functions on a real daemon.

use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::json;

use super::outcome::Kind;
use crate::client::{Client, Deployed, Function, Refusal, Start};
use crate::package;
use crate::rig::Rig;

/// The number of records that the probe holds in memory.
#[derive(Debug, Clone, Copy)]
pub(super) enum Size {
    Small = 0,
    Large = 250_000,
}

pub(super) struct Probe<'a> {
    client: &'a Client,
    pub name: String,
    pub deployed: Deployed,
}

pub(super) struct Answer {
    pub kind: Kind,
    /// The time at the client, without the handler's sleep.
    pub delay: Duration,
    pub memory_mib: f64,
}

impl<'a> Probe<'a> {
    pub fn deploy(rig: &'a Rig, name: String, size: Size, isolation: &str) -> Result<Self> {
        let count = format!("COUNT = {}", size as u32);
        let source = include_str!("probe.py").replace("COUNT = 0", &count);
        let zip = package::python(&source)?;
        Ok(Self {
            deployed: rig.deploy(&name, &zip, isolation)?,
            client: &rig.client,
            name,
        })
    }

    pub fn call(&self, sleep: Duration) -> Result<Answer> {
        let event = json!({"seconds": sleep.as_secs_f64()}).to_string();
        let sent = Instant::now();
        let reply = self.client.invoke(&self.name, &event);
        let elapsed = sent.elapsed();
        let is_throttled = |it: &Refusal| it.status == 429;
        let reply = match reply {
            Err(error) if error.downcast_ref().is_some_and(is_throttled) => {
                return Ok(Answer {
                    kind: Kind::Refused,
                    delay: elapsed,
                    memory_mib: 0.0,
                });
            }
            other => other?,
        };
        Ok(Answer {
            kind: match reply.start {
                Start::Warm => Kind::Warm,
                Start::Clone if reply.is_pooled => Kind::Pooled,
                Start::Clone => Kind::Clone,
                Start::Wake => Kind::Wake,
                Start::Boot => Kind::Boot,
            },
            delay: elapsed.saturating_sub(sleep),
            memory_mib: reply.result,
        })
    }

    pub fn listing(&self) -> Result<Function> {
        self.client.function(&self.name)
    }
}
