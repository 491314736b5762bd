//! The messages that load a function or a workflow into a guest.

use std::time::Duration;

use fcfaas_model::error::InitFailed;
use fcfaas_model::{Result, bail};
use fcfaas_protocol::workflow::Order;
use fcfaas_protocol::{FunctionSpec, GuestMessage, HostMessage, Loaded, MAX_INIT_RUNS, Status};

use super::{Guest, Settled};
use crate::network::InstanceNetwork;
use crate::program::Spec;

impl Guest {
    /// Starts a runtime that waits for its function. `spec` must be anonymous.
    pub async fn start_runtime(&mut self, spec: FunctionSpec) -> Result<()> {
        let limit = self.patience() + spec.init_timeout;
        (self.channel).queue(&HostMessage::StartRuntime(Box::new(spec)))?;
        self.wait("start the runtime", limit, |frame| match frame.message {
            GuestMessage::Status(Status::Ready(None)) => Ok(Some(())),
            other => Err(other),
        })
        .await
    }

    /// Runs init and the warm-up. The error is [`InitFailed`] if they fail.
    pub async fn load(&mut self, spec: Spec, network: InstanceNetwork) -> Result<Loaded> {
        let mut limit = self.patience();
        match spec {
            Spec::Function(spec) => {
                limit += init_limit(&spec);
                self.attach_network(network)?;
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
                self.attach_network(network)?;
                self.channel
                    .queue_with(&Order::Load(capacity).into(), definition)?;
            }
        }
        self.expects_pulses = true;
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
