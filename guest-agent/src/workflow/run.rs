//! Runs one execution, and passes its tasks to the sandboxes or the host.

use std::rc::Rc;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use fcfaas_protocol::HostMessage;
use fcfaas_protocol::workflow::{self as wire, Ending, Mode, Order, Report};
use fcfaas_workflow::{
    Call, CallKind, Context, Environment, Event, Execution, Failure, Outcome, Payload, Progress,
    StateMachine, TaskId, TaskOutcome,
};
use rustix::rand::{GetRandomFlags, getrandom};
use serde::de::DeserializeOwned;

use super::calls::Calls;
use super::dispatch::Dispatcher;
use super::journal::Journal;
use super::lanes::Lanes;
use super::manager::SandboxManager;
use super::memory;
use super::payload::FilePayload;
use super::sandbox_handle::Task;
use crate::channel::Channel;
use crate::error::{Error, Result, Step};
use crate::waiter::Waiter;

/// Lambda's limits. They also keep the values that a definition computes within one frame.
const MAX_FUNCTION_NAME_BYTES: usize = 400;
const MAX_CLIENT_CONTEXT_BYTES: usize = 3583;
/// A Standard execution stays in its guest for a timer that is due this soon.
const SHORT_WAIT: Duration = Duration::from_millis(50);
/// After this time a Standard execution is parked between two tasks, so that others get a turn, and
/// it gets its functions' new code.
const LONGEST_TURN: Duration = Duration::from_secs(60);
/// With this much history waiting for a slow journal, the interpreter waits too.
const MAX_UNSAVED_HISTORY: usize = 4 << 20;

struct Run<'f> {
    dispatcher: Dispatcher<'f>,
    began: Instant,
    /// The time spent waiting for the host's memory, as last reported. Tasks' time-outs leave it
    /// out, and so does an Express execution's clock.
    waited: Duration,
    /// The least that the execution's clock reads, so that it does not move back.
    elapsed: Duration,
    heartbeat: Duration,
    /// Encoded history events that have yet to be sent.
    history: Vec<u8>,
    /// Set if the execution is Standard.
    journal: Option<Journal>,
}

/// Runs an execution, and tells the host how it ended. Sandboxes may be left busy.
pub(super) fn execute(
    machine: &Rc<StateMachine>,
    order: wire::Execution,
    payload: Vec<u8>,
    manager: &mut SandboxManager,
    waiter: &mut Waiter,
) -> Result<()> {
    memory::allow(manager.interpreter_mib());
    let context = Context {
        execution_arn: order.arn,
        execution_name: order.name,
        machine_arn: order.machine_arn,
        machine_name: order.machine_name,
        role_arn: order.role_arn,
        started: order.started,
        records_data: order.records_data,
    };
    let mut run = Run {
        dispatcher: Dispatcher {
            calls: Calls::default(),
            trace_id: order.trace_id,
            free_host_cpus: order.free_host_cpus,
            manager,
        },
        began: Instant::now(),
        waited: Duration::ZERO,
        elapsed: Duration::ZERO,
        heartbeat: order.heartbeat,
        history: Vec::new(),
        journal: None,
    };
    let machine = machine.clone();
    let mut execution = match order.mode {
        Mode::Express => Execution::new(machine, context, Rc::new(payload)),
        Mode::Standard(age) => {
            let from = decode(&payload)?;
            drop(payload);
            run.journal = Some(Journal::at(age));
            Execution::resume(machine, context, from, &mut run)
        }
        Mode::Trial => {
            let trial = serde_json::from_slice(&payload).map_err(std::io::Error::other);
            Execution::trial(machine, context, trial.step("read the trial")?)
        }
    };
    let (ending, output) = run.until_done(&mut execution, waiter)?;
    let output = output.as_ref().map_or(&[][..], |it| it.bytes());
    let finished = Report::Finished(ending);
    waiter.channel.send(&finished.into(), output)?;
    waiter.channel.flush()
}

impl Run<'_> {
    fn until_done(
        &mut self,
        execution: &mut Execution,
        waiter: &mut Waiter,
    ) -> Result<(Ending, Option<Payload>)> {
        let (mut next_beat, mut due) = (self.began + self.heartbeat, None);
        loop {
            self.set_clock(due, &mut waiter.channel)?;
            if Instant::now() >= next_beat {
                waiter.channel.send(&Report::Alive.into(), &[])?;
                next_beat = Instant::now() + self.heartbeat;
            }
            let channel = &mut waiter.channel;
            if self.is_cancelled(execution, channel)? {
                execution.abort(self);
                self.send_history(channel)?;
                return Ok((Ending::Aborted, None));
            }
            self.collect(execution);
            let is_held_up = (self.journal.as_ref())
                .is_some_and(|it| it.is_writing && self.history.len() > MAX_UNSAVED_HISTORY);
            let mut deadline = next_beat;
            if !is_held_up {
                let progress = execution.advance(self);
                if (self.dispatcher.manager.lanes.as_ref()).is_some_and(Lanes::take_loss) {
                    let cause = "the process of the thread lanes ended while it held a result";
                    return Err(Error::Lost(cause));
                }
                let until = match progress {
                    Progress::Waiting { until } => *due.insert(until),
                    Progress::Done(outcome) => {
                        self.report(execution, true, channel)?;
                        return Ok(ending_of(outcome));
                    }
                };
                if self.may_park(execution, until) {
                    self.report(execution, true, channel)?;
                    // Saving can fail the execution.
                    return Ok(match execution.outcome() {
                        Some(outcome) => ending_of(outcome),
                        None => (Ending::Parked, None),
                    });
                }
                deadline = deadline.min(self.instant_of(until));
            }
            let next_check = self.dispatcher.dispatch(channel)?;
            self.report(execution, false, channel)?;
            FilePayload::close_spent();
            let manager = &mut self.dispatcher.manager;
            if !is_held_up
                && (execution.outcome().is_some() || !manager.results.finished.is_empty())
            {
                deadline = self.began;
            }
            manager.wait(waiter, next_check.into_iter().chain([deadline]).min())?;
        }
    }

    /// Gives the interpreter what the sandboxes and the host have finished.
    fn collect(&mut self, execution: &mut Execution) {
        for (id, outcome) in self.dispatcher.manager.results.finished.drain(..) {
            execution.finish_task(id, outcome);
        }
        for task in std::mem::take(&mut self.dispatcher.manager.results.repeats) {
            execution.record_repeat(self, task.id, "The workflow's shared memory ran out.");
            self.submit(task, wire::CallKind::RequestResponse);
        }
        if let Some(journal) = &mut self.journal {
            journal.is_pausing |=
                self.began.elapsed() > LONGEST_TURN && !execution.has_running_tasks();
        }
    }

    fn submit(&mut self, task: Task, kind: wire::CallKind) {
        match &mut self.journal {
            Some(journal) => journal.hold(task, kind),
            None => self.dispatcher.submit(task, kind),
        }
    }

    fn may_park(&self, execution: &Execution, until: Duration) -> bool {
        let is_long = || until > self.elapsed() + SHORT_WAIT;
        (self.journal.as_ref())
            .is_some_and(|it| execution.is_idle() && (it.is_pausing || is_long()))
    }

    /// Sends the new history, and a Standard execution's next step if that is due.
    fn report(
        &mut self,
        execution: &mut Execution,
        is_last: bool,
        channel: &mut Channel,
    ) -> Result<()> {
        let is_due = |it: &Journal| is_last || !it.is_writing && execution.has_changed();
        if self.journal.as_ref().is_none_or(is_due) {
            self.send_history(channel)?;
            if let Some(journal) = &mut self.journal {
                journal.send(&execution.save(), is_last, channel)?;
                if !is_last {
                    channel.flush()?;
                }
            }
        }
        Ok(())
    }

    /// The execution's clock, when `passed` has gone by in this guest.
    fn clock_at(&self, passed: Duration) -> Duration {
        match &self.journal {
            Some(journal) => journal.age_at_start + passed,
            None => passed.saturating_sub(self.waited).max(self.elapsed),
        }
    }

    fn instant_of(&self, time: Duration) -> Instant {
        match &self.journal {
            Some(journal) => self.began + time.saturating_sub(journal.age_at_start),
            None => self.began + self.waited + time,
        }
    }

    /// Before the clock passes `due`, which may be a time-out, asks whether the guest was paused.
    fn set_clock(&mut self, due: Option<Duration>, channel: &mut Channel) -> Result<()> {
        let passed = self.began.elapsed();
        if due.is_some_and(|due| self.began + passed >= self.instant_of(due)) {
            self.waited = channel.time_waited()?;
        }
        self.elapsed = self.clock_at(passed);
        Ok(())
    }

    /// Handles every message that the host has sent, and returns whether one was `Cancel`.
    fn is_cancelled(&mut self, execution: &mut Execution, channel: &mut Channel) -> Result<bool> {
        while let Some(frame) = channel.next_frame()? {
            match (frame.message, &mut self.journal) {
                (HostMessage::Cancel, _) => return Ok(true),
                (HostMessage::Workflow(Order::Answer(number, outcome)), _) => {
                    self.dispatcher.answer(number, outcome, frame.payload);
                }
                (HostMessage::Workflow(Order::Stored), Some(journal)) => {
                    for (task, kind) in journal.confirm() {
                        self.dispatcher.submit(task, kind);
                    }
                }
                (HostMessage::Workflow(Order::Deliver), Some(_)) => {
                    execution.deliver(self, decode(&frame.payload)?);
                }
                (HostMessage::Workflow(Order::Pause), Some(journal)) => journal.is_pausing = true,
                _ => return Err(Error::OutOfTurn("a message in the middle of an execution")),
            }
        }
        Ok(false)
    }

    fn send_history(&mut self, channel: &mut Channel) -> Result<()> {
        if !self.history.is_empty() {
            channel.send(&Report::History.into(), &self.history)?;
            self.history.clear();
        }
        Ok(())
    }
}

impl Environment for Run<'_> {
    fn elapsed(&self) -> Duration {
        self.clock_at(self.began.elapsed())
    }

    fn fill_random(&mut self, bytes: &mut [u8]) {
        for chunk in bytes.chunks_mut(256) {
            // Once the generator is seeded, a draw of this size cannot fail or fall short.
            let _ = getrandom(chunk, GetRandomFlags::empty());
        }
    }

    fn may_start_task(&mut self) -> bool {
        self.journal.as_ref().is_none_or(|it| !it.is_pausing)
    }

    fn start_task(&mut self, id: TaskId, call: Call) {
        let kind = match call.kind {
            CallKind::RequestResponse => wire::CallKind::RequestResponse,
            CallKind::Event => wire::CallKind::Event,
            CallKind::DryRun => wire::CallKind::DryRun,
            CallKind::Service => wire::CallKind::Service,
        };
        match task_of(id, call) {
            Ok(task) => self.submit(task, kind),
            Err(refusal) => self.dispatcher.manager.results.finished.push((id, refusal)),
        }
    }

    fn task_age(&self, id: TaskId) -> Duration {
        let began = self.dispatcher.began(id);
        began.map_or(Duration::ZERO, |it| {
            it.elapsed().saturating_sub(self.waited)
        })
    }

    fn cancel_task(&mut self, id: TaskId) {
        self.journal.iter_mut().for_each(|it| it.cancel(id));
        self.dispatcher.cancel(id);
    }

    fn record(&mut self, event: Event) {
        let _infallible = postcard::to_io(&event, &mut self.history);
    }
}

fn ending_of(outcome: Outcome) -> (Ending, Option<Payload>) {
    match outcome {
        Outcome::Succeeded(output) => (Ending::Succeeded, Some(output)),
        Outcome::Failed(Failure { error, cause }) => (Ending::Failed { error, cause }, None),
        Outcome::TimedOut => (Ending::TimedOut, None),
    }
}

fn decode<T: DeserializeOwned>(payload: &[u8]) -> Result<T> {
    let decoded = postcard::from_bytes(payload).map_err(std::io::Error::other);
    decoded.step("read a message from the journal")
}

fn task_of(id: TaskId, call: Call) -> Result<Task, TaskOutcome> {
    let refusal = |exception: &str, message: &str| TaskOutcome::Refused {
        exception: exception.to_owned(),
        message: message.to_owned(),
    };
    if call.function.len() > MAX_FUNCTION_NAME_BYTES {
        let message = "the function's name is too long";
        return Err(refusal("InvalidParameterValueException", message));
    }
    let client_context = call.client_context.map(|text| {
        let message = "the client context must be a JSON object, in at most 3583 bytes of base64";
        decode_context(&text).ok_or_else(|| refusal("InvalidRequestContentException", message))
    });
    Ok(Task {
        client_context: client_context.transpose()?,
        function: call.function,
        event: call.payload,
        position: call.position,
        needs_own_memory: false,
        id,
    })
}

fn decode_context(base64: &str) -> Option<String> {
    let json = (base64.len() <= MAX_CLIENT_CONTEXT_BYTES).then(|| BASE64.decode(base64).ok())??;
    serde_json::from_slice::<serde_json::Map<_, _>>(&json).ok()?;
    String::from_utf8(json).ok()
}
