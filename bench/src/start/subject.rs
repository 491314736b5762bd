//! One function on a daemon of its own, which is put into the state that each mode starts from.

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
use serde_json::json;

use super::{Args, Mode};
use crate::client::Start;
use crate::package;
use crate::quote::{self, NAME};
use crate::rig::{Rig, wait_until};

const CROWD: &str = "crowd";
/// Clones that may be needed to convince a daemon that the function deserves a pool.
const PRIMING_CLONES: u32 = 8;

/// What a start from nothing cost, by the daemon's clock.
#[derive(Debug, Clone, Copy, Serialize)]
pub(super) struct Boot {
    pub boot_ms: f64,
    pub init_ms: f64,
}

pub(super) struct Subject {
    pub rig: Rig,
    pub boot: Boot,
    /// The function's only instance, pooled VMs aside.
    instance: Option<String>,
}

impl Subject {
    /// The daemon is new, so this deploy boots a base.
    pub fn deploy(args: &Args, settings: &str) -> Result<Self> {
        let rig = Rig::start(&args.rig, settings)?;
        let deployed = quote::deploy(&rig, &args.isolation)?;
        rig.settle();
        Ok(Self {
            boot: Boot {
                boot_ms: deployed.boot_ms,
                init_ms: deployed.init_ms,
            },
            instance: None,
            rig,
        })
    }

    /// The milliseconds to a response. It leaves the daemon at rest, for another's turn.
    pub fn sample(&mut self, mode: Mode, seed: u64) -> Result<f64> {
        let start = self.prepare(mode)?;
        let call = quote::call(seed);
        let (millis, reply) = self.rig.time(|| self.rig.call(&call, start))?;
        ensure!(
            reply.is_pooled == (mode == Mode::Pooled),
            "X-Fcfaas-Pooled was {}",
            reply.is_pooled
        );
        if let Some(expected) = &self.instance {
            ensure!(*expected == reply.instance, "{expected} was replaced");
        }
        self.instance = Some(reply.instance);
        self.rig.settle();
        Ok(millis)
    }

    /// Has another function keep `count` VMs running.
    pub fn gather_crowd(&self, count: u32) -> Result<()> {
        let zip = package::zip(&[("app.py", "handler = print")], None)?;
        self.rig
            .client
            .deploy(CROWD, &zip, &json!({"min_warm": count}))?;
        let ready = || {
            anyhow::Ok(
                self.rig
                    .instances_of(CROWD)?
                    .iter()
                    .filter(|it| it.activity == "ready")
                    .count(),
            )
        };
        (1..=count as usize)
            .try_for_each(|so_far| wait_until("the crowd has grown", || Ok(ready()? >= so_far)))
    }

    /// Returns the start that the next request must have.
    fn prepare(&mut self, mode: Mode) -> Result<Start> {
        wait_until("the function's memory file is merged", || self.is_merged())?;
        Ok(match mode {
            Mode::Clone => {
                self.end_instance()?;
                Start::Clone
            }
            Mode::Pooled => {
                self.fill_pool()?;
                Start::Clone
            }
            Mode::Warm => {
                self.start_instance()?;
                Start::Warm
            }
            Mode::InstanceWake => {
                self.start_instance()?;
                self.rig.client.dedup_instances(NAME)?;
                ensure!(self.is_merged()?, "the snapshot was deduplicated too");
                Start::Wake
            }
            Mode::FunctionWake => {
                self.end_instance()?;
                self.rig.client.dedup(NAME)?;
                ensure!(!self.is_merged()?, "the snapshot was not deduplicated");
                Start::Wake
            }
        })
    }

    /// Patches are smaller than the diff, and a merged file is larger.
    fn is_merged(&self) -> Result<bool> {
        let function = self
            .rig
            .client
            .functions()?
            .into_iter()
            .find(|it| it.name == NAME);
        let function = function.context("the function is gone")?;
        Ok(function.stored_bytes > function.snapshot_bytes)
    }

    fn start_instance(&mut self) -> Result<()> {
        if self.instance.is_none() {
            self.instance = Some(self.rig.call(&quote::call(0), Start::Clone)?.instance);
        }
        Ok(())
    }

    /// The handler exits, which gets a new clone under any isolation.
    fn end_instance(&mut self) -> Result<()> {
        let Some(id) = self.instance.take() else {
            return Ok(());
        };
        match self.rig.client.invoke::<u64>(NAME, r#"{"exit": 1}"#) {
            Err(error) if error.to_string().contains("Runtime.ExitError") => {}
            Err(error) => return Err(error),
            Ok(_) => bail!("the function did not exit"),
        }
        wait_until("the instance has ended", || {
            Ok(self.rig.instances_of(NAME)?.iter().all(|it| it.id != id))
        })
    }

    fn fill_pool(&mut self) -> Result<()> {
        for _ in 0..PRIMING_CLONES {
            self.end_instance()?;
            self.rig.settle();
            let instances = self.rig.instances_of(NAME)?;
            if instances.iter().any(|it| it.state == "pooled") {
                return Ok(());
            }
            self.start_instance()?;
        }
        bail!("the daemon pooled no VM after {PRIMING_CLONES} clones")
    }
}
