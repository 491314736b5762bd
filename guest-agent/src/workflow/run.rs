//! Runs one execution, and passes its tasks to the sandboxes or the host.

use std::rc::Rc;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use fcfaas_protocol::HostMessage;
use fcfaas_protocol::workflow::{self as wire, Ending, Order, Report};
use fcfaas_workflow::{
    Call, CallKind, Context, Environment, Event, Execution, Failure, Outcome, Payload, Progress,
    StateMachine, TaskId, TaskOutcome,
};
use rustix::rand::{GetRandomFlags, getrandom};

use super::calls::Calls;
use super::dispatch::Dispatcher;
use super::manager::SandboxManager;
use super::memory;
use super::payload::FilePayload;
use super::sandbox_handle::Task;
use crate::channel::Channel;
use crate::error::{Error, Result};
use crate::waiter::Waiter;

/// Lambda's limits. They also keep the values that a definition computes within one frame.
const MAX_FUNCTION_NAME_BYTES: usize = 400;
const MAX_CLIENT_CONTEXT_BYTES: usize = 3583;

struct Run<'f> {
    dispatcher: Dispatcher<'f>,
    began: Instant,
    /// The time spent waiting for the host's memory, as last reported, which the clock leaves out.
    waited: Duration,
    /// The least that the execution's clock reads, so that it does not move back.
    elapsed: Duration,
    heartbeat: Duration,
    /// Encoded history events that have yet to be sent.
    history: Vec<u8>,
}

/// Runs an execution, and tells the host how it ended. Sandboxes may be left busy.
pub(super) fn execute(
    machine: &Rc<StateMachine>,
    order: wire::Execution,
    input: Vec<u8>,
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
    };
    let mut execution = Execution::new(machine.clone(), context, Rc::new(input));
    let (ending, output) = run.until_done(&mut execution, waiter)?;
    run.send_history(&mut waiter.channel)?;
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
            if self.is_cancelled(&mut waiter.channel)? {
                execution.abort(self);
                return Ok((Ending::Aborted, None));
            }
            for (id, outcome) in self.dispatcher.manager.results.finished.drain(..) {
                execution.finish_task(id, outcome);
            }
            let until = match execution.advance(self) {
                Progress::Waiting { until } => self.began + self.waited + *due.insert(until),
                Progress::Done(Outcome::Succeeded(output)) => {
                    return Ok((Ending::Succeeded, Some(output)));
                }
                Progress::Done(Outcome::Failed(Failure { error, cause })) => {
                    return Ok((Ending::Failed { error, cause }, None));
                }
                Progress::Done(Outcome::TimedOut) => return Ok((Ending::TimedOut, None)),
            };
            let next_check = self.dispatcher.dispatch(&mut waiter.channel)?;
            self.send_history(&mut waiter.channel)?;
            FilePayload::close_spent();
            let manager = &mut self.dispatcher.manager;
            let deadline = match manager.results.finished.is_empty() {
                true => next_check.map_or(until, |check| check.min(until)),
                false => self.began,
            };
            manager.wait(waiter, Some(deadline.min(next_beat)))?;
        }
    }

    /// Before the clock passes `due`, which may be a time-out, asks whether the guest was paused.
    fn set_clock(&mut self, due: Option<Duration>, channel: &mut Channel) -> Result<()> {
        let passed = self.began.elapsed();
        if due.is_some_and(|due| passed >= due + self.waited) {
            self.waited = channel.time_waited()?;
        }
        self.elapsed = self.elapsed.max(passed.saturating_sub(self.waited));
        Ok(())
    }

    /// Handles every message that the host has sent, and returns whether one was `Cancel`.
    fn is_cancelled(&mut self, channel: &mut Channel) -> Result<bool> {
        while let Some(frame) = channel.next_frame()? {
            match frame.message {
                HostMessage::Cancel => return Ok(true),
                HostMessage::Workflow(Order::Answer(number, outcome)) => {
                    self.dispatcher.answer(number, outcome, frame.payload);
                }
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
        self.began
            .elapsed()
            .saturating_sub(self.waited)
            .max(self.elapsed)
    }

    fn fill_random(&mut self, bytes: &mut [u8]) {
        for chunk in bytes.chunks_mut(256) {
            // Once the generator is seeded, a draw of this size cannot fail or fall short.
            let _ = getrandom(chunk, GetRandomFlags::empty());
        }
    }

    fn start_task(&mut self, id: TaskId, call: Call) {
        let kind = match call.kind {
            CallKind::RequestResponse => wire::CallKind::RequestResponse,
            CallKind::Event => wire::CallKind::Event,
            CallKind::DryRun => wire::CallKind::DryRun,
        };
        match task_of(id, call) {
            Ok(task) => self.dispatcher.submit(task, kind),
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
        self.dispatcher.cancel(id);
    }

    fn record(&mut self, event: Event) {
        let _infallible = postcard::to_io(&event, &mut self.history);
    }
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
        needs_own_memory: false,
        id,
    })
}

fn decode_context(base64: &str) -> Option<String> {
    let json = (base64.len() <= MAX_CLIENT_CONTEXT_BYTES).then(|| BASE64.decode(base64).ok())??;
    serde_json::from_slice::<serde_json::Map<_, _>>(&json).ok()?;
    String::from_utf8(json).ok()
}
