//! One run of a function's program, from its exec to its end.

use std::process::ExitStatus;
use std::time::{Duration, Instant, SystemTime};

use fcfaas_protocol::{FunctionSpec, Invocation, RewindReport, Runtime};
use fcfaas_rewind::{Rewinder, Tracker};
use rustix::event::{PollFd, PollFlags};

use super::Context;
use crate::credentials::{self, KeyStore};
use crate::error::{self, Result, Step};
use crate::failure::Failure;
use crate::isolation::Isolation;
use crate::logs::Logs;
use crate::passing::Body;
use crate::runtime_api::{Chore, Event, Outcome, RuntimeApi};
use crate::sandbox::{self, LauncherOrder, Parts, Sandbox};
use crate::status_file::StatusFile;
use crate::time_limit::Limit;
use crate::waiter::Waiter;

/// How long to wait for a runtime's exit status after its connection has closed.
const EXIT_TIMEOUT: Duration = Duration::from_millis(250);
/// How long a launcher may take to finish work in the background. It gives up sooner by itself.
const FLUSH_TIME: Duration = Duration::from_secs(10);
/// The time limit on collecting a launcher's heap, which is slow in an emulated guest.
const TIDYING_TIME: Duration = Duration::from_secs(120);
/// How long a custom runtime's threads may run on before its state is discarded.
const BACKGROUND_TIME: Duration = Duration::from_millis(100);
/// How long a function is idle before it is frozen, so that a run of requests needs no thaw.
const FREEZING_DELAY: Duration = Duration::from_millis(2);

const CHECKPOINT_EVICTED: &str =
    "the request needed the memory that its checkpoint held; give it more with --memory";

/// The result of running function code. The outer error is the agent's, the inner the function's.
pub(super) type Attempt<T> = Result<Result<T, Failure>>;
/// As [`Attempt`], for an init or a warm-up. The inner error is Lambda's error JSON.
pub(super) type Init<T> = Result<Result<T, Vec<u8>>>;

pub(super) struct Program {
    pub api: RuntimeApi,
    /// Declared before `sandbox`, since it must be dropped first.
    pub isolation: Option<Isolation>,
    pub sandbox: Sandbox,
    pub logs: Logs,
    /// Whether the next request must reseed, as other requests start from the same state.
    pub reseed: bool,
    /// How long its runtime took to start, if that was before the function was known.
    pub head_start: Duration,
    credentials: credentials::Endpoint,
    /// The status file, which only a managed runtime has.
    status: Option<StatusFile>,
    /// Whether the program got the role's keys as plain environment variables.
    was_given_keys: bool,
    /// The fingerprint of the keys that the program last ran with.
    keys: Option<u64>,
    exit: Option<ExitStatus>,
    /// When to freeze the program. `None` if it is frozen, or needs no freezing.
    freeze_at: Option<Instant>,
    has_idle_output: bool,
}

impl Program {
    /// Starts the program, and runs its init as far as it goes by itself.
    pub fn start(context: &Context, order: &LauncherOrder, waiter: &mut Waiter) -> Init<Self> {
        let Context { spec, network, .. } = context;
        let has_key_variables = sandbox::has_key_variables(spec);
        let is_managed = spec.launcher() != Runtime::Provided;
        let status = is_managed.then(|| StatusFile::new(has_key_variables));
        let mut status = status.transpose().step("make the status file")?;
        show_keys(&mut status, &waiter.channel.credentials, spec.init_timeout)?;
        let readable = status.as_ref().map(StatusFile::open_for_launcher);
        let readable = readable.transpose().step("open the status file")?;
        let listener = network.runtime_api.try_clone();
        let api = listener.and_then(|it| RuntimeApi::new(it, context.answers.clone()));
        let api = api.step("serve the Runtime API")?;
        let credentials = (network.credentials.try_clone()).and_then(credentials::Endpoint::new);
        let credentials = credentials.step("serve the credentials")?;
        let logs = Logs::new()?;
        let parts = Parts {
            spec,
            layout: &context.layout,
            network,
            logs: &logs,
            launcher: readable.map(|file| (file, order)),
        };
        let sandbox = match Sandbox::start(parts, &mut waiter.channel)? {
            Ok(sandbox) => sandbox,
            Err(failure) => return Ok(Err(failure.to_json(None))),
        };
        let program = Self {
            api,
            isolation: None,
            sandbox,
            logs,
            reseed: true,
            head_start: Duration::ZERO,
            credentials,
            status,
            was_given_keys: has_key_variables && !is_managed,
            keys: waiter.channel.credentials.fingerprint(),
            exit: None,
            freeze_at: Some(Instant::now()),
            has_idle_output: false,
        };
        program.run_init(spec, waiter)
    }

    /// Like [`Self::start`], for a launcher that awaits its function. The launcher is replaced if
    /// it could differ from one that was started for the function.
    pub fn take_on(
        mut self,
        context: &Context,
        order: &LauncherOrder,
        waiter: &mut Waiter,
    ) -> Init<Self> {
        let (spec, key_store) = (&context.spec, &waiter.channel.credentials);
        if !(self.sandbox).furnish(spec, &context.layout, key_store, order)? {
            self.end(waiter)?;
            return Self::start(context, order, waiter);
        }
        self.thaw(spec.init_timeout, waiter)?;
        self.api.restore();
        self.run_init(spec, waiter)
    }

    fn run_init(mut self, spec: &FunctionSpec, waiter: &mut Waiter) -> Init<Self> {
        match self.wait_for_init(spec, waiter)? {
            Ok(()) => Ok(Ok(self)),
            Err(error) => self.end(waiter).map(|()| Err(error)),
        }
    }

    /// Runs the rest of an init that has stopped to be restored.
    pub fn restore(&mut self, spec: &FunctionSpec, waiter: &mut Waiter) -> Init<()> {
        self.logs.renew_budget();
        while self.api.is_restoring() {
            self.api.restore();
            self.thaw(spec.init_timeout, waiter)?;
            if let Err(error) = self.wait_for_init(spec, waiter)? {
                return Ok(Err(error));
            }
        }
        Ok(Ok(()))
    }

    /// Has the launcher run SnapStart's before-snapshot hooks, if the function has any hooks.
    pub fn run_snapshot_hooks(&mut self, spec: &FunctionSpec, waiter: &mut Waiter) -> Init<()> {
        if !(self.api.is_waiting() && self.api.launcher_state().has_snapshot_hooks) {
            return Ok(Ok(()));
        }
        self.api.assign(Chore::Snapshot);
        self.wait_for_init(spec, waiter)
    }

    fn wait_for_init(&mut self, spec: &FunctionSpec, waiter: &mut Waiter) -> Init<()> {
        let limit = Limit::uncancellable(spec.init_timeout);
        let init = self.wait_for(waiter, limit, |api| {
            let error = api.take_outcome();
            (error.is_some() || api.is_waiting() || api.is_restoring()).then_some(error)
        })?;
        self.logs.forward(&mut waiter.channel)?;
        Ok(match init {
            Ok(None) => Ok(()),
            Ok(Some(Ok(error))) => Err(error.payload),
            Err(Failure::TimedOut(limit)) => Err(Failure::InitTimedOut(limit).to_json(None)),
            Err(failure) | Ok(Some(Err(failure))) => Err(failure.to_json(None)),
        })
    }

    /// Runs one request, as far as its response.
    pub fn run(
        &mut self,
        spec: &FunctionSpec,
        invocation: &Invocation,
        payload: Body,
        started: Instant,
        waiter: &mut Waiter,
    ) -> Attempt<Outcome> {
        let deadline = SystemTime::now() + spec.timeout;
        self.logs.renew_budget();
        self.sandbox.memory.follow_tmp()?;
        // A runtime that closed its pending call for an event will ask again.
        if !self.api.is_waiting() {
            self.thaw(spec.timeout, waiter)?;
            if let Err(failure) = self.wait_until_waiting(spec, started, waiter)? {
                return Ok(Err(failure));
            }
        }
        show_keys(&mut self.status, &waiter.channel.credentials, spec.timeout)?;
        self.api.deliver(Event {
            invocation,
            arn: &spec.arn,
            deadline,
            reseed: self.reseed,
            spools: invocation.is_task && waiter.channel.is_local,
            payload,
        });
        // Resume only after delivering, so that the function never blocks waiting for the event.
        self.resume(waiter)?;
        let limit = Limit::of_request(spec, started);
        let posted = self.wait_for(waiter, limit, RuntimeApi::take_outcome)?;
        match posted.flatten() {
            Err(Failure::Truncated) => self.explain_truncation(waiter).map(Err),
            attempt => Ok(attempt),
        }
    }

    fn explain_truncation(&mut self, waiter: &mut Waiter) -> Result<Failure> {
        let lives_on = |api: &mut RuntimeApi| api.is_waiting().then_some(());
        let waited = self.wait_for(waiter, Limit::brief(EXIT_TIMEOUT), lives_on)?;
        Ok(match waited {
            Ok(()) | Err(Failure::TimedOut(_)) => Failure::Truncated,
            Err(death) => death,
        })
    }

    /// Waits, within the time-out of a request, until the runtime asks for the next.
    pub fn wait_until_waiting(
        &mut self,
        spec: &FunctionSpec,
        started: Instant,
        waiter: &mut Waiter,
    ) -> Attempt<()> {
        let limit = Limit::of_request(spec, started);
        self.wait_for(waiter, limit, |api| api.is_waiting().then_some(()))
    }

    /// Lets threads and timers finish their work, which Lambda would resume in a later request.
    pub fn finish_background_work(&mut self, waiter: &mut Waiter) -> Attempt<()> {
        let is_waiting = self.api.is_waiting();
        if is_waiting && self.status.is_none() && self.isolation.is_none() {
            self.settle(BACKGROUND_TIME, waiter)?;
        } else if is_waiting && self.api.launcher_state().has_background_work {
            waiter.channel.flush()?;
            return self.do_chore(Chore::Flush, FLUSH_TIME, waiter);
        }
        Ok(Ok(()))
    }

    /// Has a managed launcher collect its garbage before its state is shared.
    pub fn tidy(&mut self, waiter: &mut Waiter) -> Attempt<()> {
        match self.api.init_report() {
            Some(_) => self.do_chore(Chore::Tidy, TIDYING_TIME, waiter),
            None => Ok(Ok(())),
        }
    }

    /// Gives a waiting or restoring launcher a chore, and waits until it has finished.
    pub fn do_chore(&mut self, chore: Chore, limit: Duration, waiter: &mut Waiter) -> Attempt<()> {
        self.api.assign(chore);
        self.thaw(limit, waiter)?;
        let is_done = |api: &mut RuntimeApi| (api.is_waiting() || api.is_restoring()).then_some(());
        let done = self.wait_for(waiter, Limit::uncancellable(limit), is_done)?;
        self.logs.forward(&mut waiter.channel)?;
        Ok(done)
    }

    /// Serves the function until all of its threads block, or `timeout` passes.
    pub fn settle(&mut self, timeout: Duration, waiter: &mut Waiter) -> Result<()> {
        let started = Instant::now();
        self.api.flush();
        while self.exit.is_none() && self.sandbox.is_at_work()? && started.elapsed() < timeout {
            let pause = (started.elapsed() / 4).min(Duration::from_millis(1));
            let _timed_out = self.wait_for(waiter, Limit::brief(pause), |_| None::<()>)?;
        }
        Ok(())
    }

    /// Takes the checkpoint. The error says why that failed; the program then runs on without one.
    pub fn checkpoint(&mut self, spec: &FunctionSpec, tracker: Tracker) -> Result<(), String> {
        match Isolation::checkpoint(&self.sandbox, &mut self.api, tracker, spec) {
            Ok(isolation) => {
                self.credentials.hang_up();
                self.sandbox.memory.peak.checkpoint();
                (self.isolation, self.freeze_at) = (Some(isolation), None);
                Ok(())
            }
            Err(refusal) => {
                if let fcfaas_rewind::Error::Ended(status) = refusal {
                    self.exit = Some(status);
                }
                self.api.abandon_checkpoint();
                Err(error::chain(&refusal))
            }
        }
    }

    /// Undoes everything since the checkpoint. The error says why that is impossible.
    pub fn rewind(&mut self) -> Result<RewindReport, String> {
        let report = match (&mut self.isolation, self.exit) {
            (None, _) => Err("the function has no checkpoint".to_owned()),
            (_, Some(status)) => Err(self.sandbox.explain(status).to_string()),
            (Some(isolation), None) => isolation
                .rewind(&mut self.api, &mut self.credentials)
                .map_err(|error| match self.sandbox.memory.has_run_out() {
                    true => CHECKPOINT_EVICTED.to_owned(),
                    false => error::chain(&error),
                }),
        }?;
        (self.reseed, self.freeze_at) = (true, None);
        self.sandbox.memory.rewind();
        Ok(report)
    }

    pub fn holds_keys(&self) -> bool {
        self.was_given_keys || self.api.launcher_state().holds_keys
    }

    /// Whether the program holds keys that have been replaced since it last ran.
    pub fn holds_old_keys(&self, key_store: &KeyStore) -> bool {
        let current = key_store.fingerprint();
        self.holds_keys() && current.is_some() && current != self.keys
    }

    /// Freezes the program, and removes the keys from its status file.
    pub fn park(&mut self) -> Result<()> {
        self.freeze()?;
        let hidden = self.status.iter_mut().try_for_each(StatusFile::hide_keys);
        hidden.step("hide the credentials")
    }

    /// Stops all of the program's code, until it is next given something to do.
    pub fn freeze(&mut self) -> Result<()> {
        self.freeze_at = None;
        match self.isolation {
            Some(_) => self.control(Rewinder::pause),
            None => self.sandbox.stop(),
        }
    }

    fn thaw(&mut self, limit: Duration, waiter: &Waiter) -> Result<()> {
        show_keys(&mut self.status, &waiter.channel.credentials, limit)?;
        self.resume(waiter)
    }

    fn resume(&mut self, waiter: &Waiter) -> Result<()> {
        self.keys = waiter.channel.credentials.fingerprint().or(self.keys);
        self.freeze_at = Some(Instant::now());
        self.sandbox.resume()?;
        self.control(Rewinder::resume)
    }

    /// Schedules the freeze of a program that has just become idle.
    pub fn schedule_freeze(&mut self) {
        self.freeze_at = self.freeze_at.map(|_| Instant::now() + FREEZING_DELAY);
    }

    /// Sleeps between requests, until the host or the function needs attention.
    ///
    /// Output stays in its pipe until the next request.
    pub fn idle(&mut self, waiter: &mut Waiter) -> Result<()> {
        if self.freeze_at.take_if(|at| *at <= Instant::now()).is_some() {
            // A launcher with no other thread is blocked until its next event.
            if !(self.status.is_some() && self.sandbox.has_one_thread()) {
                self.freeze()?;
            }
        }
        let logs = PollFd::new(&self.logs, PollFlags::IN);
        let logs = (!self.has_idle_output).then_some(logs);
        let wakeup = waiter.wait(logs.into_iter(), self.freeze_at)?;
        self.has_idle_output |= wakeup.ready.contains(&true);
        if wakeup.children {
            self.handle_sigchld()?;
        }
        Ok(())
    }

    /// Forwards the output from between requests, so that it is not logged as the next request's.
    pub fn forward_idle_output(&mut self, waiter: &mut Waiter) -> Result<()> {
        match std::mem::take(&mut self.has_idle_output) {
            true => self.logs.forward(&mut waiter.channel),
            false => Ok(()),
        }
    }

    /// Takes note of the draws of entropy that the launcher cannot see.
    pub fn serve_draws(&mut self) {
        let publish = |count| {
            // The agent keeps its own count, so a failed write hides no draw.
            let _unwritten = self.status.as_ref().map(|it| it.set_unseen_draws(count));
        };
        self.sandbox.draws.serve(publish);
    }

    /// Deals with whatever raised `SIGCHLD`.
    fn handle_sigchld(&mut self) -> Result<()> {
        if self.isolation.is_none() && self.exit.is_none() {
            self.exit = self.sandbox.try_wait()?;
        }
        self.control(Rewinder::service)
    }

    /// Applies `step` if the function is traced and alive.
    fn control(
        &mut self,
        step: fn(&mut Rewinder) -> Result<(), fcfaas_rewind::Error>,
    ) -> Result<()> {
        if let (Some(isolation), None) = (&mut self.isolation, self.exit) {
            self.exit = isolation.control(step)?;
        }
        Ok(())
    }

    /// Serves the function until `goal` returns a value, the function ends, or `limit` is reached.
    fn wait_for<T>(
        &mut self,
        waiter: &mut Waiter,
        mut limit: Limit,
        mut goal: impl FnMut(&mut RuntimeApi) -> Option<T>,
    ) -> Attempt<T> {
        loop {
            self.api.relay(&mut waiter.channel)?;
            if let Some(reached) = goal(&mut self.api) {
                return Ok(Ok(reached));
            }
            if limit.has_passed(&mut waiter.channel)? {
                return Ok(Err(Failure::TimedOut(limit.length)));
            }
            if limit.is_cancellable && waiter.channel.is_cancelled()? {
                return Ok(Err(Failure::Cancelled));
            }
            self.api.flush();
            // The flush may have found a response stream broken, which is an outcome too.
            if let Some(reached) = goal(&mut self.api) {
                return Ok(Ok(reached));
            }
            // After an exit, poll once more: a response posted just before it still counts.
            let ended = self.exit;
            let deadline = match ended {
                Some(_) => limit.started,
                None => self
                    .sandbox
                    .memory
                    .next_check()
                    .map_or(limit.due, |it| it.min(limit.due)),
            };
            let logs = PollFd::new(&self.logs, PollFlags::IN);
            let interests = self.credentials.interests().chain([logs]);
            let interests = interests.chain(self.sandbox.memory.interest());
            let interests = interests.chain(self.sandbox.draws.interests());
            let wakeup = waiter.wait(interests.chain(self.api.interests()), Some(deadline))?;
            let (credentials, rest) = wakeup.ready.split_at(self.credentials.interests().count());
            let (memory, others) = rest[1..].split_at(self.sandbox.memory.interest().iter().len());
            self.sandbox.memory.enforce_if_due(memory.contains(&true))?;
            let (draws, clients) = others.split_at(self.sandbox.draws.interests().count());
            if credentials.contains(&true) {
                self.credentials.serve(&waiter.channel.credentials);
            }
            if draws.contains(&true) {
                self.serve_draws();
            }
            if wakeup.children {
                self.handle_sigchld()?;
            }
            if rest[0] {
                self.logs.forward(&mut waiter.channel)?;
            }
            self.api.advance(clients);
            if let Some(status) = ended.filter(|_| !clients.contains(&true)) {
                return Ok(Err(self.sandbox.explain(status)));
            }
        }
    }

    /// Ends every process, and sends the last of their output.
    pub fn end(mut self, waiter: &mut Waiter) -> Result<()> {
        drop((self.isolation, self.sandbox));
        let hidden = self.status.iter_mut().try_for_each(StatusFile::hide_keys);
        hidden.step("hide the credentials")?;
        self.logs.forward(&mut waiter.channel)
    }
}

/// Puts the keys in the status file, with an expiry that covers `limit` from now.
fn show_keys(status: &mut Option<StatusFile>, key_store: &KeyStore, limit: Duration) -> Result<()> {
    // One second more, as the expiry is rounded down to a second.
    let until = SystemTime::now() + limit + Duration::from_secs(1);
    let shown = status.as_mut().map(|it| it.show_keys(key_store, until));
    shown.unwrap_or(Ok(())).step("show the credentials")
}
