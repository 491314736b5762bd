//! The conversation that gives a guest its function or its workflow.

use std::time::Duration;

use anyhow::{Result, bail};
use fcfaas_protocol::workflow::Order;
use fcfaas_protocol::{FunctionSpec, GuestMessage, HostMessage, Loaded, MAX_INIT_RUNS, Status};

use super::{Guest, Settled, summarise_error};
use crate::launcher::Spec;
use crate::text::brief;
use crate::uplink::Tether;

/// A function's init or warm-up failed. It is the function's fault, not the host's.
#[derive(Debug, Clone, thiserror::Error)]
#[error("the function's init or warm-up failed")]
pub struct InitFailed {
    /// Lambda's error JSON.
    pub error: Vec<u8>,
    /// The end of the function's output.
    pub log_tail: Vec<u8>,
}

impl InitFailed {
    /// One line, with the function's own error in it.
    pub fn summary(&self) -> String {
        let (kind, message) = summarise_error(&self.error);
        brief(&format!("{self}: {kind}: {message}"))
    }
}

impl Guest {
    /// Runs init and the warm-up. The error is [`InitFailed`] if they fail.
    pub async fn load(&mut self, spec: Spec, tether: Tether) -> Result<Loaded> {
        let mut limit = self.patience();
        match spec {
            Spec::Function(spec) => {
                limit += init_limit(&spec);
                self.tie(tether)?;
                self.channel.queue(&HostMessage::Load(spec))?;
            }
            Spec::Workflow {
                definition,
                members,
                capacity,
            } => {
                self.channel.queue(&Order::Begin.into())?;
                for member in members {
                    limit += init_limit(&member.spec) * member.sandboxes.into();
                    self.channel
                        .queue(&Order::Member(Box::new(member)).into())?;
                }
                self.tie(tether)?;
                self.channel
                    .queue_with(&Order::Load(capacity).into(), definition)?;
            }
        }
        self.owes_pulses = true;
        let outcome = self.wait("load the function", limit, |frame| match frame.message {
            GuestMessage::Welcome | GuestMessage::Status(Status::Initialising) => Ok(None),
            GuestMessage::Loaded(loaded) => Ok(Some(Ok(*loaded))),
            GuestMessage::LoadFailed => Ok(Some(Err(frame.payload))),
            other => Err(other),
        });
        match outcome.await? {
            Ok(loaded) => match self.settle().await? {
                Settled::Ready(_) => Ok(loaded),
                Settled::Tainted(cause) => bail!("the function did not outlast its init: {cause}"),
            },
            Err(error) => {
                let log_tail = self.log.tail();
                Err(InitFailed { error, log_tail }.into())
            }
        }
    }
}

fn init_limit(spec: &FunctionSpec) -> Duration {
    let warmup = spec.warmup.as_ref().map(|it| it.longest(spec.timeout));
    spec.init_timeout * MAX_INIT_RUNS + warmup.unwrap_or_default()
}
