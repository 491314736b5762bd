//! The host's side of the conversation with one running guest.
//!
//! Nothing that a guest says is trusted: each wait has a deadline, and a message
//! out of turn is an error, after which the guest must be dropped.

mod execution;
mod load;
mod network;
mod request;
mod sandbox_logs;
mod save;
mod step_clock;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use fcfaas_memory::budget::Reservation;
use fcfaas_model::catalog::INIT_TIMEOUT;
use fcfaas_model::text::brief;
use fcfaas_model::{Context, Error, Result, ensure, host_error};
use fcfaas_protocol::workflow::{MAX_CALLS, Report};
use fcfaas_protocol::{Frame, GuestMessage, Hello, HostMessage, RewindReport, Status};
use fcfaas_vmm::backend::{Machine, Started, WorkingSet};
use fcfaas_vmm::channel::Channel;
use fcfaas_vmm::phases::{self, Phase};
use parking_lot::Mutex;
use sandbox_logs::SandboxLogs;
use step_clock::StepClock;
use tokio::time::{Instant, timeout};

use crate::logs::LogWriter;
use crate::network::InstanceNetwork;
use crate::watcher::{Watch, Watcher};

/// The limit on a guest's output other than its response, from one request to the next. An honest
/// agent sends at most half as much.
const MAX_OUTPUT_BYTES: usize = 4 << 20;
/// More than the answers to all of a workflow's calls.
const MAX_UNSENT_FRAMES: usize = 4 * MAX_CALLS;
/// How long after a time-out an agent may take to report it.
const GRACE: Duration = Duration::from_secs(30);

/// The time limit on the unshared part of init, including a second try.
const LATE_INIT_TIME: Duration = INIT_TIMEOUT.saturating_mul(3);

/// A guest's state after a request and any rewind.
#[derive(Debug)]
pub enum Settled {
    Ready(Option<RewindReport>),
    Tainted(String),
}

pub struct Guest {
    /// Declared before `machine`, as a paused guest must run in order to die.
    watch: Option<Watch>,
    pub machine: Box<dyn Machine>,
    channel: Channel,
    is_welcomed: bool,
    /// Whether the host's last message was a request, and the guest has not reacted to it.
    is_unacknowledged: bool,
    /// Whether the guest is in an init, during which silence means that it has hung.
    expects_pulses: bool,
    /// Bytes of output still allowed. `None` in steps with many handlers, which deadlines bound.
    output_bytes_left: Option<usize>,
    clock: StepClock,
    /// The deadline, by `clock`, of the request that has yet to settle.
    deadline: Option<Instant>,
    /// When the guest was last told the time.
    clock_set: Instant,
    /// `None` while the guest has no function.
    network: Option<InstanceNetwork>,
    pub log: LogWriter,
    /// Empty unless the guest has run a workflow's execution.
    sandbox_logs: SandboxLogs,
}

/// What a guest does after it has answered.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Aftermath {
    /// The function works on, as to flush.
    Request,
    /// None of the function's code runs.
    #[default]
    Rewind,
    /// The part of init that the checkpoint lacks runs again.
    Init,
}

impl Guest {
    /// Queues the greeting to go out with the first real message, which saves a round trip.
    pub fn greet(started: Started, log: LogWriter) -> Result<Self> {
        let mut guest = Self {
            machine: started.machine,
            channel: Channel::new(started.channel)?,
            is_welcomed: false,
            is_unacknowledged: false,
            expects_pulses: false,
            output_bytes_left: None,
            watch: None,
            clock: StepClock::default(),
            deadline: None,
            clock_set: Instant::now(),
            network: None,
            sandbox_logs: SandboxLogs::default(),
            log,
        };
        guest.say_hello()?;
        Ok(guest)
    }

    pub async fn resume(mut machine: Box<dyn Machine>, log: LogWriter) -> Result<Self> {
        let channel = machine.resume().await?.context("the VMM gave no channel")?;
        phases::ended(Phase::Resume);
        Self::greet(Started { machine, channel }, log)
    }

    /// Holds the guest to `reservation` until it is saved or ended. Call this before any function's
    /// code can run.
    pub fn hold_to(&mut self, reservation: &Arc<Reservation>, watcher: &Arc<Watcher>) {
        self.watch = Some(watcher.watch(self.machine.pausable(), reservation.clone()));
        self.begin_step(reservation);
    }

    /// Notes the request that now runs in `reservation`, whose waits for memory extend time-outs.
    pub fn begin_step(&mut self, reservation: &Reservation) {
        self.clock = StepClock::of(reservation.lineage().unwrap_or_default());
    }

    /// The most host memory that the guest has been seen to hold.
    pub fn peak_bytes(&self) -> Option<u64> {
        self.watch.as_ref().map(Watch::peak_bytes)
    }

    fn say_hello(&mut self) -> Result<()> {
        let mut entropy = [0; 32];
        getrandom::fill(&mut entropy).map_err(|error| host_error!("no randomness: {error}"))?;
        let now = SystemTime::now();
        (self.is_welcomed, self.clock_set) = (false, Instant::now());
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

    /// The guest's memory that no other guest shares.
    pub async fn private_bytes(&self) -> u64 {
        let gauge = self.machine.gauge();
        let read = tokio::task::spawn_blocking(move || gauge()).await;
        read.ok().flatten().unwrap_or(0)
    }

    /// Has the function's random number generators reseeded before its next request.
    pub fn diverge(&mut self) -> Result<()> {
        self.channel.queue(&HostMessage::Diverge)
    }

    /// Has an idle guest use these pages, so that its next request finds them mapped.
    pub fn touch(&mut self, pages: &WorkingSet) -> Result<()> {
        self.channel.queue(&HostMessage::Touch(pages.runs()))
    }

    /// Waits for the end of a request, and of the rewind that it asked for.
    pub async fn settle(&mut self) -> Result<Settled> {
        self.settle_showing(&Mutex::default()).await
    }

    /// Like [`Self::settle`], but keeps `aftermath` up to date.
    pub async fn settle_showing(&mut self, aftermath: &Mutex<Aftermath>) -> Result<Settled> {
        // A runtime may work on after its response, within its time-out.
        let left = self
            .deadline
            .take()
            .map(|it| it.saturating_duration_since(self.clock.now()));
        let mut limit = self.patience().max(left.unwrap_or_default() + self.grace());
        let mut step = "finish the request";
        // Each of these statuses may come once, in this order.
        let mut to_come = [Status::Rewinding, Status::Initialising].into_iter();
        *aftermath.lock() = Aftermath::Request;
        let settled = loop {
            let status = self.wait(step, limit, |frame| match frame.message {
                GuestMessage::Status(status @ (Status::Ready(_) | Status::Tainted(_))) => {
                    Ok(Some(status))
                }
                GuestMessage::Status(status) if to_come.any(|it| it == status) => Ok(Some(status)),
                other => Err(other),
            });
            (step, limit) = match status.await {
                Ok(Status::Ready(report)) => break Ok(Settled::Ready(report)),
                Ok(Status::Tainted(cause)) => break Ok(Settled::Tainted(brief(&cause))),
                // The next request may be waiting, so the rest of the time-out no longer applies.
                Ok(Status::Rewinding) => {
                    *aftermath.lock() = Aftermath::Rewind;
                    ("rewind", self.patience())
                }
                Ok(_) => {
                    *aftermath.lock() = Aftermath::Init;
                    self.log.leave_request();
                    ("finish init", LATE_INIT_TIME)
                }
                Err(error) => break Err(error),
            };
        };
        *aftermath.lock() = Aftermath::Rewind;
        self.log.leave_request();
        if let (Ok(Settled::Ready(Some(_))), Some(gateway)) = (&settled, self.gateway()) {
            gateway.forget_datagrams();
        }
        settled
    }

    /// How long the guest has been paused in its present step.
    pub fn time_paused(&self) -> Duration {
        self.clock.paused()
    }

    /// Undoes every request since the checkpoint.
    pub async fn rewind(&mut self) -> Result<Settled> {
        self.channel.queue(&HostMessage::Rewind)?;
        self.settle().await
    }

    /// Runs the part of init that the snapshot does not include.
    pub async fn finish_init(&mut self) -> Result<Settled> {
        self.channel.queue(&HostMessage::FinishInit)?;
        self.settle().await
    }

    /// Logs an idle guest's output until the guest is lost, and returns the reason. Cancel-safe.
    pub async fn watch(&mut self) -> String {
        self.output_bytes_left.get_or_insert(MAX_OUTPUT_BYTES);
        loop {
            match self.receive().await {
                Ok(frame) if frame.message == GuestMessage::Log => self.log.write(&frame.payload),
                Ok(frame) => return out_of_turn(frame.message).to_string(),
                Err(error) => return format!("{error}"),
            }
            // Lets other futures run, even during a flood of output.
            tokio::task::yield_now().await;
        }
    }

    pub async fn end(mut self) {
        self.watch = None;
        self.machine.process().end().await;
    }

    /// Ends a guest that has failed a request. True if the request certainly never began.
    pub async fn end_and_find_unbegun(&mut self) -> bool {
        let limit = self.grace();
        self.watch = None;
        self.is_unacknowledged
            && timeout(limit, self.machine.process().end()).await.is_ok()
            && self.channel.was_cut_short()
    }

    fn patience(&mut self) -> Duration {
        self.machine.process().patience()
    }

    fn grace(&mut self) -> Duration {
        self.patience().min(GRACE)
    }

    /// Passes frames to `accept`, which returns a result, `None` to go on, or a wrong message.
    async fn wait<T>(
        &mut self,
        step: &str,
        limit: Duration,
        mut accept: impl FnMut(Frame<GuestMessage>) -> Result<Option<T>, GuestMessage>,
    ) -> Result<T> {
        let clock = self.clock.clone();
        let conversation = async {
            loop {
                if let Some(taken) = accept(self.next().await?).map_err(out_of_turn)? {
                    return Ok(taken);
                }
            }
        };
        let error = match clock.within(limit, conversation).await {
            Some(Ok(taken)) => return Ok(taken),
            Some(Err(error)) => error,
            None => host_error!("the guest did not answer in {limit:?}"),
        };
        Err(self.explain(error.context(format!("cannot {step}"))).await)
    }

    async fn explain(&mut self, error: Error) -> Error {
        match self.watch.as_ref().is_some_and(Watch::has_starved) {
            true => host_error!(
                "the request and its callers need more memory than the host's budget can free; \
                 raise memory_budget_mib"
            ),
            false => self.machine.process().explain(error).await,
        }
    }

    async fn receive(&mut self) -> Result<Frame<GuestMessage>> {
        let frame = self.channel.receive().await?;
        let is_result = matches!(
            frame.message,
            GuestMessage::Response(_) | GuestMessage::Piece
        );
        if let Some(left) = self.output_bytes_left.as_mut().filter(|_| !is_result) {
            let rest = left.checked_sub(frame.payload.len().max(1));
            *left = rest.context("the guest flooded its channel")?;
        }
        Ok(frame)
    }

    async fn receive_promptly(&mut self) -> Result<Frame<GuestMessage>> {
        let limit = self.patience();
        let received = self.clock.clone().within(limit, self.receive()).await;
        received.ok_or_else(|| host_error!("the guest was silent for {limit:?}"))?
    }

    fn answer_overdue(&mut self) -> Result<()> {
        ensure!(
            self.channel.unsent_frames() <= MAX_UNSENT_FRAMES,
            "the guest reads no answers"
        );
        self.channel
            .queue(&HostMessage::Waited(self.clock.waited()))
    }

    /// The next frame that is not log output, a pulse or a question about the time.
    async fn next(&mut self) -> Result<Frame<GuestMessage>> {
        loop {
            let frame = match self.expects_pulses {
                true => self.receive_promptly().await?,
                false => self.receive().await?,
            };
            self.expects_pulses = frame.message.starts_pulses().unwrap_or(self.expects_pulses);
            self.is_welcomed |= frame.message == GuestMessage::Welcome;
            self.is_unacknowledged &= frame.message == GuestMessage::Welcome;
            match frame.message {
                GuestMessage::Pulse if self.expects_pulses => {}
                GuestMessage::Overdue => self.answer_overdue()?,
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

fn out_of_turn(message: GuestMessage) -> Error {
    match message {
        GuestMessage::Fault(reason) => host_error!("the agent failed: {}", brief(&reason)),
        GuestMessage::Status(Status::Tainted(cause)) => host_error!("{}", brief(&cause)),
        other => host_error!(
            "the guest spoke out of turn: {}",
            brief(&format!("{other:?}"))
        ),
    }
}
