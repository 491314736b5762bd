//! The host's side of the conversation with one running guest.
//!
//! Nothing that a guest says is trusted: each wait has a deadline, and a message
//! out of turn is an error, after which the guest must be dropped.

mod channel;
mod execution;
mod request;
mod sandbox_logs;
mod tether;

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow, bail};
use fcfaas_network::Gateway;
use fcfaas_protocol::workflow::{Order, Report};
use fcfaas_protocol::{
    Frame, FunctionSpec, GuestMessage, Hello, HostMessage, Loaded, RewindReport, Status,
};
use futures_util::future::OptionFuture;
use tokio::time::{Instant, timeout};

use crate::backend::{Machine, Saved, Started};
use crate::function::MAX_WARMUPS;
use crate::launcher::Spec;
use crate::logs::LogWriter;
use crate::phases::{self, Phase};
use crate::text::printable;
use crate::uplink::Tether;
use channel::Channel;
use sandbox_logs::SandboxLogs;

/// How much of a guest's own words is kept.
const MAX_REASON_CHARS: usize = 500;

/// What a function's guest may send besides its response, from one request to the next. An agent
/// passes on at most half as much.
const MAX_CHATTER_BYTES: usize = 4 << 20;
/// How long past a time-out an agent may take to say so.
const GRACE: Duration = Duration::from_secs(30);

/// A function's init or warm-up failed. It is the function's fault, not the host's.
#[derive(Debug, Clone, thiserror::Error)]
#[error("the function's init or warm-up failed")]
pub struct InitFailed {
    /// Lambda's error JSON.
    pub error: Vec<u8>,
    /// The end of the function's output.
    pub log_tail: Vec<u8>,
}

/// How a guest stands once a request is behind it.
#[derive(Debug)]
pub enum Settled {
    Ready(Option<RewindReport>),
    Tainted(String),
}

pub struct Guest {
    pub machine: Box<dyn Machine>,
    channel: Channel,
    is_welcomed: bool,
    /// Whether the latest request is the last that the host said, and has had no answer at all.
    is_unacknowledged: bool,
    /// `None` in steps that run many handlers, which only their deadlines bound.
    chatter_left: Option<usize>,
    /// That of a request which has yet to settle.
    deadline: Option<Instant>,
    /// `None` while it has no function.
    tether: Option<Tether>,
    pub log: LogWriter,
    /// Empty unless it has run a workflow's execution.
    sandbox_logs: SandboxLogs,
}

impl Guest {
    /// The greeting goes out with whatever is asked first, which saves a round trip.
    pub fn greet(started: Started, log: LogWriter) -> Result<Self> {
        let mut guest = Self {
            machine: started.machine,
            channel: Channel::new(started.channel),
            is_welcomed: false,
            is_unacknowledged: false,
            chatter_left: None,
            deadline: None,
            tether: None,
            sandbox_logs: SandboxLogs::default(),
            log,
        };
        guest.say_hello()?;
        Ok(guest)
    }

    /// Runs a guest that has just been loaded.
    pub async fn resume(mut machine: Box<dyn Machine>, log: LogWriter) -> Result<Self> {
        let channel = machine.resume().await?.context("the VMM gave no channel")?;
        phases::ended(Phase::Resume);
        Self::greet(Started { machine, channel }, log)
    }

    /// Runs a guest that has just been saved.
    pub async fn carry_on(&mut self) -> Result<()> {
        if let Some(stream) = self.machine.resume().await? {
            self.channel = Channel::new(stream);
        }
        self.say_hello()?;
        self.connect()
    }

    fn say_hello(&mut self) -> Result<()> {
        let mut entropy = [0; 32];
        getrandom::fill(&mut entropy).map_err(|error| anyhow!("no randomness: {error}"))?;
        let now = SystemTime::now();
        self.is_welcomed = false;
        self.channel
            .queue(&HostMessage::Hello(Hello { now, entropy }))
    }

    /// Waits until the agent has answered the greeting.
    pub async fn welcome(&mut self) -> Result<()> {
        if self.is_welcomed {
            return Ok(());
        }
        let limit = self.patience();
        self.wait("greet the agent", limit, |frame| match frame.message {
            GuestMessage::Welcome => Ok(Some(())),
            other => Err(other),
        })
        .await
    }

    /// How much of its memory it shares with no other guest.
    pub async fn private_bytes(&self) -> u64 {
        let gauge = self.machine.gauge();
        let read = tokio::task::spawn_blocking(move || gauge()).await;
        read.ok().flatten().unwrap_or(0)
    }

    /// Has up to `bytes` of freed memory zeroed before the next [`Self::save`].
    pub fn scrub(&mut self, bytes: u64) -> Result<()> {
        self.channel.queue(&HostMessage::Scrub { bytes })
    }

    /// Has the function's generators reseeded before its next request.
    pub fn diverge(&mut self) -> Result<()> {
        self.channel.queue(&HostMessage::Diverge)
    }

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
        let outcome = self.wait("load the function", limit, |frame| match frame.message {
            GuestMessage::Welcome | GuestMessage::Status(Status::Initialising) => Ok(None),
            GuestMessage::Loaded(loaded) => Ok(Some(Ok(loaded))),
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

    /// Waits for the end of a request, and of the rewind that it asked for.
    pub async fn settle(&mut self) -> Result<Settled> {
        // A runtime may work on after its response, within its time-out.
        let left = self
            .deadline
            .take()
            .map(|it| it.saturating_duration_since(Instant::now()));
        let limit = self.patience().max(left.unwrap_or_default() + self.grace());
        let outcome = |frame: Frame<GuestMessage>| match frame.message {
            GuestMessage::Status(Status::Ready(report)) => Ok(Some(Settled::Ready(report))),
            GuestMessage::Status(Status::Tainted(cause)) => {
                Ok(Some(Settled::Tainted(brief(&cause))))
            }
            GuestMessage::Status(Status::Rewinding) => Ok(None),
            other => Err(other),
        };
        let finished = self.wait("finish the request", limit, |frame| {
            outcome(frame).map(Some)
        });
        let settled = match finished.await.transpose() {
            Some(settled) => settled,
            // The next request may be waiting, and what is left of the time-out no longer counts.
            None => {
                let limit = self.patience();
                self.wait("rewind", limit, outcome).await
            }
        };
        self.log.leave_request();
        if let (Ok(Settled::Ready(Some(_))), Some(gateway)) = (&settled, self.gateway()) {
            gateway.forget_datagrams();
        }
        settled
    }

    /// Undoes every request since the checkpoint.
    pub async fn rewind(&mut self) -> Result<Settled> {
        self.channel.queue(&HostMessage::Rewind)?;
        self.settle().await
    }

    /// Collects an idle guest's output, and returns, with the reason, only if it is lost.
    /// Cancelling it loses nothing.
    pub async fn watch(&mut self) -> String {
        self.chatter_left.get_or_insert(MAX_CHATTER_BYTES);
        loop {
            match self.receive().await {
                Ok(Frame {
                    message: GuestMessage::Log,
                    payload,
                }) => self.log.write(&payload),
                Ok(frame) => return out_of_turn(frame.message).to_string(),
                Err(error) => return format!("{error:#}"),
            }
            // Whatever waits beside this must get its turn, even in a flood.
            tokio::task::yield_now().await;
        }
    }

    /// Stops the guest and reads its state.
    pub async fn save(&mut self) -> Result<Saved> {
        self.park().await?;
        self.save_parked().await
    }

    /// The same for a function's snapshot, whose clones could not share a connection.
    /// Names those that it has reset.
    pub async fn save_disconnected(&mut self) -> Result<(Saved, Vec<String>)> {
        self.park().await?;
        let cut = OptionFuture::from(self.gateway().map(Gateway::reset_all)).await;
        Ok((self.save_parked().await?, cut.unwrap_or_default()))
    }

    async fn park(&mut self) -> Result<()> {
        self.channel.queue(&HostMessage::Park)?;
        self.chatter_left = None;
        let limit = self.patience();
        self.wait("park the guest", limit, |frame| match frame.message {
            GuestMessage::Welcome => Ok(None),
            GuestMessage::Parked => Ok(Some(())),
            other => Err(other),
        })
        .await
    }

    async fn save_parked(&mut self) -> Result<Saved> {
        self.disconnect().await;
        self.machine.save().await
    }

    /// Ends the guest, and waits until nothing of it is left.
    pub async fn end(mut self) {
        self.machine.child().end().await;
    }

    /// Ends a guest that has failed a request, and tells whether that certainly never began.
    pub async fn end_and_find_unbegun(&mut self) -> bool {
        let limit = self.grace();
        self.is_unacknowledged
            && timeout(limit, self.machine.child().end()).await.is_ok()
            && self.channel.was_cut_short()
    }

    fn patience(&mut self) -> Duration {
        self.machine.child().patience
    }

    fn grace(&mut self) -> Duration {
        self.patience().min(GRACE)
    }

    /// Offers frames to `accept`, which takes one, lets it pass, or gives it back as wrong.
    async fn wait<T>(
        &mut self,
        step: &str,
        limit: Duration,
        mut accept: impl FnMut(Frame<GuestMessage>) -> Result<Option<T>, GuestMessage>,
    ) -> Result<T> {
        let conversation = async {
            loop {
                if let Some(taken) = accept(self.next().await?).map_err(out_of_turn)? {
                    return Ok(taken);
                }
            }
        };
        let error = match timeout(limit, conversation).await {
            Ok(Ok(taken)) => return Ok(taken),
            Ok(Err(error)) => error,
            Err(_) => anyhow!("the guest did not answer in {limit:?}"),
        };
        Err(self
            .machine
            .child()
            .explain(error.context(format!("cannot {step}")))
            .await)
    }

    async fn receive(&mut self) -> Result<Frame<GuestMessage>> {
        let frame = self.channel.receive().await?;
        let is_result = matches!(
            frame.message,
            GuestMessage::Response(_) | GuestMessage::Piece
        );
        if let Some(left) = self.chatter_left.as_mut().filter(|_| !is_result) {
            let rest = left.checked_sub(frame.payload.len().max(1));
            *left = rest.context("the guest flooded its channel")?;
        }
        Ok(frame)
    }

    /// The next frame that is not output.
    async fn next(&mut self) -> Result<Frame<GuestMessage>> {
        loop {
            let frame = self.receive().await?;
            self.is_welcomed |= frame.message == GuestMessage::Welcome;
            self.is_unacknowledged &= frame.message == GuestMessage::Welcome;
            match frame.message {
                GuestMessage::Log => self.log.write(&frame.payload),
                GuestMessage::Workflow(Report::Sandbox(station, activity)) => {
                    match self.sandbox_logs.of(station) {
                        Some(log) => log.record(activity, &frame.payload, &self.log),
                        None => self.log.write(&frame.payload),
                    }
                }
                _ => return Ok(frame),
            }
        }
    }
}

fn init_limit(spec: &FunctionSpec) -> Duration {
    let warmups = spec
        .warmup
        .as_ref()
        .map(|it| it.count.unwrap_or(MAX_WARMUPS));
    spec.init_timeout + spec.timeout * warmups.unwrap_or(0)
}

fn out_of_turn(message: GuestMessage) -> anyhow::Error {
    match message {
        GuestMessage::Fault(reason) => anyhow!("the agent failed: {}", brief(&reason)),
        GuestMessage::Status(Status::Tainted(cause)) => anyhow!("{}", brief(&cause)),
        other => anyhow!(
            "the guest spoke out of turn: {}",
            brief(&format!("{other:?}"))
        ),
    }
}

/// The type and the message in Lambda's error JSON, or what there is in their place.
pub fn summarise_error(json: &[u8]) -> (String, String) {
    #[derive(Default, serde::Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Fields {
        error_type: Option<String>,
        error_message: Option<String>,
    }
    let fields: Fields = serde_json::from_slice(json).unwrap_or_default();
    let as_it_is = || String::from_utf8_lossy(json).into_owned();
    (
        fields.error_type.unwrap_or_else(|| "Unhandled".to_owned()),
        fields.error_message.unwrap_or_else(as_it_is),
    )
}

/// A guest's words, fit for one line of a log or a terminal.
pub fn brief(words: &str) -> String {
    let kept: String = words.chars().take(MAX_REASON_CHARS).collect();
    printable(&kept).replace('\n', " ")
}
