//! The life of one function: init, warm-up, checkpoint, requests and rewinds.

use std::os::fd::AsFd;
use std::process::ExitStatus;
use std::time::{Duration, Instant, SystemTime};

use fcfaas_protocol::{
    Checkpoint, FunctionSpec, GuestMessage, Invocation, Loaded, Response, Status,
};
use fcfaas_rewind::{Rewinder, Tracker};
use nix::poll::{PollFd, PollFlags};

use crate::credentials;
use crate::error::{self, Result, Step};
use crate::failure::Failure;
use crate::isolation::{self, Isolation};
use crate::logs::Logs;
use crate::platform::Layout;
use crate::runtime_api::{Body, Event, Outcome, RuntimeApi};
use crate::sandbox::Sandbox;
use crate::waiter::Waiter;
use crate::warmup;

/// How long a checkpoint waits for the threads to block. One that is still at work
/// then does that work again in every request.
const SETTLING_TIME: Duration = Duration::from_secs(2);
/// A dying runtime's connection closes this much, at most, before it is known why it died.
const DYING_TIME: Duration = Duration::from_millis(250);

/// A function that is ready for a request.
///
/// Methods that may use it up take it by value, and hand it back if they do not.
pub(crate) struct Function {
    spec: FunctionSpec,
    api: RuntimeApi,
    credentials: credentials::Endpoint,
    logs: Logs,
    isolation: Option<Isolation>,
    sandbox: Sandbox,
    exit: Option<ExitStatus>,
    parked: bool,
    has_idle_output: bool,
    /// Whether other requests start from the state that the next one starts from.
    reseed: bool,
}

/// What a function did, or why it did not.
type Attempt<T> = Result<Result<T, Failure>>;

impl Function {
    /// Runs init and the warm-up, takes the checkpoint, and tells the host how it went.
    pub fn load(spec: FunctionSpec, layout: &Layout, waiter: &mut Waiter) -> Result<Option<Self>> {
        let logs = Logs::new()?;
        let (sandbox, listeners) = match Sandbox::start(&spec, layout, &logs, &mut waiter.channel)?
        {
            Ok(started) => started,
            Err(failure) => {
                let error = failure.to_json(None);
                waiter.channel.send(&GuestMessage::LoadFailed, &error)?;
                return Ok(None);
            }
        };
        let mut function = Self {
            spec,
            api: RuntimeApi::new(listeners.runtime_api).step("serve the Runtime API")?,
            credentials: listeners.credentials,
            logs,
            isolation: None,
            sandbox,
            exit: None,
            parked: false,
            has_idle_output: false,
            reseed: true,
        };
        let warmups = match function.initialise(waiter)? {
            Ok(warmups) => warmups,
            Err(error) => return function.end(&GuestMessage::LoadFailed, &error, waiter),
        };
        let loaded = function.checkpoint(warmups)?;
        function.logs.forward(&mut waiter.channel)?;
        waiter.channel.send(&GuestMessage::Loaded(loaded), &[])?;
        waiter.channel.report(Status::Ready(None))?;
        Ok(Some(function))
    }

    /// Returns the number of warm-up runs, or Lambda's error JSON.
    fn initialise(&mut self, waiter: &mut Waiter) -> Result<Result<usize, Vec<u8>>> {
        let limit = self.spec.init_timeout;
        let init = self.wait_for(waiter, Instant::now(), limit, |api| {
            let error = api.take_outcome();
            (error.is_some() || api.is_waiting()).then_some(error)
        })?;
        match init {
            Ok(None) => {}
            Ok(Some(Ok(error))) => return Ok(Err(error.payload)),
            Err(Failure::TimedOut(_)) => {
                return Ok(Err(Failure::InitTimedOut(limit).to_json(None)));
            }
            Err(failure) | Ok(Some(Err(failure))) => return Ok(Err(failure.to_json(None))),
        }
        let Some(warmup) = self.spec.warmup.clone() else {
            return Ok(Ok(0));
        };
        let mut times = Vec::new();
        while !warmup::is_done(warmup.count, &times) {
            let invocation = warmup::invocation(times.len() + 1);
            let started = Instant::now();
            let finished = match self.run(
                &invocation,
                Body::Bytes(warmup.event.clone().into()),
                started,
                waiter,
            )? {
                Ok(outcome) if outcome.failed => return Ok(Err(outcome.payload)),
                Ok(_) => self.wait_until_waiting(started, waiter)?,
                Err(failure) => Err(failure),
            };
            if let Err(failure) = finished {
                return Ok(Err(failure.to_json(Some(&invocation.request_id))));
            }
            times.push(started.elapsed());
        }
        Ok(Ok(times.len()))
    }

    fn checkpoint(&mut self, warmups: usize) -> Result<Loaded> {
        self.api.flush();
        self.sandbox.settle(SETTLING_TIME)?;
        let tracker = Tracker::best();
        let attempt = self
            .spec
            .checkpoint
            .then(|| Isolation::checkpoint(&self.sandbox, &mut self.api, tracker, &self.spec));
        let mut warnings = Vec::new();
        let checkpoint = match attempt {
            None => Checkpoint::NotRequested,
            Some(Ok(isolation)) => {
                self.credentials.hang_up();
                warnings = isolation.warnings(&self.spec);
                self.isolation = Some(isolation);
                self.sandbox.peak.checkpoint();
                Checkpoint::Taken
            }
            Some(Err(refusal)) => {
                if let fcfaas_rewind::Error::Ended(status) = refusal {
                    self.exit = Some(status);
                }
                self.api.abandon_checkpoint();
                Checkpoint::Refused(error::chain(&refusal))
            }
        };
        Ok(Loaded {
            checkpoint,
            tracker: isolation::reported(tracker),
            warmups: u32::try_from(warmups).unwrap_or(u32::MAX),
            warnings,
        })
    }

    /// Serves one request, and rewinds if it asks for that.
    pub fn invoke(
        mut self,
        invocation: &Invocation,
        event: Body,
        waiter: &mut Waiter,
    ) -> Result<Option<Self>> {
        // What it printed while idle is no part of this request.
        if std::mem::take(&mut self.has_idle_output) {
            self.logs.forward(&mut waiter.channel)?;
        }
        waiter.channel.report(Status::Busy)?;
        let started = Instant::now();
        let attempt = self.run(invocation, event, started, waiter)?;
        self.reseed = false;
        let (outcome, failure) = match attempt {
            Ok(outcome) => (outcome, None),
            Err(failure) => {
                let payload = failure.to_json(Some(&invocation.request_id));
                (Outcome::error(payload), Some(failure))
            }
        };
        let response = Response {
            request_id: invocation.request_id.clone(),
            failed: outcome.failed,
            duration: started.elapsed(),
            max_memory_mib: self.sandbox.peak.mib(),
            imported: outcome.imported,
        };
        self.logs.forward(&mut waiter.channel)?;
        waiter.channel.respond(
            response,
            outcome
                .spool
                .map_or(Body::Bytes(outcome.payload), Body::File),
        )?;
        if let Some(failure) = failure {
            return self.recover(&failure, waiter);
        }
        // As on Lambda, a runtime may work on after its response, within the time limit.
        if !self.api.is_waiting() {
            waiter.channel.flush()?;
            if let Err(failure) = self.wait_until_waiting(started, waiter)? {
                return self.recover(&failure, waiter);
            }
            self.logs.forward(&mut waiter.channel)?;
        }
        if invocation.rewind_after {
            return self.rewind(waiter);
        }
        // Its next requests would fail as well, and only a rewind ends the processes.
        if outcome.failed && self.sandbox.is_out_of_tasks() {
            return self.taint(
                "the function used up its processes and threads".into(),
                waiter,
            );
        }
        waiter.channel.report(Status::Ready(None))?;
        Ok(Some(self))
    }

    /// Only a request that the host broke off leaves a function that a rewind can be trusted with.
    fn recover(self, failure: &Failure, waiter: &mut Waiter) -> Result<Option<Self>> {
        match failure {
            Failure::Cancelled if self.isolation.is_some() => self.rewind(waiter),
            _ => self.taint(failure.to_string(), waiter),
        }
    }

    /// Undoes every request since the checkpoint.
    pub fn rewind(mut self, waiter: &mut Waiter) -> Result<Option<Self>> {
        waiter.channel.report(Status::Rewinding)?;
        waiter.channel.flush()?;
        let rewound = match (&mut self.isolation, self.exit) {
            (None, _) => Err("the function has no checkpoint".to_owned()),
            (_, Some(status)) => Err(self.sandbox.explain(status).to_string()),
            (Some(isolation), None) => isolation
                .rewind(&mut self.api, &mut self.credentials)
                .map_err(|e| error::chain(&e)),
        };
        match rewound {
            Ok(report) => {
                self.reseed = true;
                self.sandbox.peak.rewind();
                self.logs.forward(&mut waiter.channel)?;
                waiter.channel.report(Status::Ready(Some(report)))?;
                Ok(Some(self))
            }
            Err(cause) => self.taint(cause, waiter),
        }
    }

    /// Stops all of the function's code: until [`Self::unpark`] or, if it has a
    /// checkpoint, until its next request.
    pub fn park(&mut self) -> Result<()> {
        if self.isolation.is_some() {
            return self.control(Rewinder::pause);
        }
        self.parked = true;
        self.sandbox.stop()
    }

    /// Has the runtime reseed its generators before the next request.
    pub fn reseed_next(&mut self) {
        self.reseed = true;
    }

    pub fn unpark(&mut self) -> Result<()> {
        if std::mem::take(&mut self.parked) {
            self.sandbox.resume()?;
        }
        Ok(())
    }

    /// Sleeps between requests, until the host or the function stirs.
    ///
    /// Output stays in its pipe until the next request, so a flood soon blocks its writer.
    pub fn idle(&mut self, waiter: &mut Waiter) -> Result<()> {
        let logs = PollFd::new(self.logs.as_fd(), PollFlags::POLLIN);
        let logs = (!self.has_idle_output).then_some(logs);
        let wakeup = waiter.wait(self.credentials.interests().chain(logs), None)?;
        let ready = self.serve_credentials(&wakeup.ready, waiter);
        self.has_idle_output |= ready.contains(&true);
        if wakeup.children {
            self.tend_children()?;
        }
        Ok(())
    }

    /// Acts on the start of `ready`, which is the endpoint's, and returns the rest.
    fn serve_credentials<'r>(&mut self, ready: &'r [bool], waiter: &Waiter) -> &'r [bool] {
        let (own, rest) = ready.split_at(self.credentials.interests().count());
        if own.contains(&true) {
            self.credentials.serve(&waiter.channel.credentials);
        }
        rest
    }

    /// Deals with whatever raised `SIGCHLD`.
    fn tend_children(&mut self) -> Result<()> {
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

    fn run(
        &mut self,
        invocation: &Invocation,
        payload: Body,
        started: Instant,
        waiter: &mut Waiter,
    ) -> Attempt<Outcome> {
        let deadline = SystemTime::now() + self.spec.timeout;
        self.logs.renew_budget();
        if let Err(failure) = self.wait_until_waiting(started, waiter)? {
            return Ok(Err(failure));
        }
        self.api.deliver(Event {
            invocation,
            arn: &self.spec.arn,
            deadline,
            reseed: self.reseed,
            spools: invocation.is_task && waiter.channel.is_local,
            payload,
        });
        // The event is there before the function wakes, so it never blocks on it.
        self.control(Rewinder::resume)?;
        let posted = self.wait_for(waiter, started, self.spec.timeout, RuntimeApi::take_outcome)?;
        match posted.flatten() {
            Err(Failure::Truncated) => self.explain_truncation(waiter).map(Err),
            attempt => Ok(attempt),
        }
    }

    fn explain_truncation(&mut self, waiter: &mut Waiter) -> Result<Failure> {
        let lives_on = |api: &mut RuntimeApi| api.is_waiting().then_some(());
        Ok(
            match self.wait_for(waiter, Instant::now(), DYING_TIME, lives_on)? {
                Ok(()) | Err(Failure::TimedOut(_)) => Failure::Truncated,
                Err(death) => death,
            },
        )
    }

    fn wait_until_waiting(&mut self, started: Instant, waiter: &mut Waiter) -> Attempt<()> {
        self.wait_for(waiter, started, self.spec.timeout, |api| {
            api.is_waiting().then_some(())
        })
    }

    /// Serves the function until `goal` yields, it ends, or `limit` has passed since `started`.
    fn wait_for<T>(
        &mut self,
        waiter: &mut Waiter,
        started: Instant,
        limit: Duration,
        mut goal: impl FnMut(&mut RuntimeApi) -> Option<T>,
    ) -> Attempt<T> {
        loop {
            self.api.relay(&mut waiter.channel)?;
            if let Some(reached) = goal(&mut self.api) {
                return Ok(Ok(reached));
            }
            if started.elapsed() >= limit {
                return Ok(Err(Failure::TimedOut(limit)));
            }
            if waiter.channel.is_cancelled()? {
                return Ok(Err(Failure::Cancelled));
            }
            self.api.flush();
            // A write may be what finds a stream broken.
            if let Some(reached) = goal(&mut self.api) {
                return Ok(Ok(reached));
            }
            // What a function posted just before it ended still counts.
            let ended = self.exit;
            let deadline = if ended.is_some() {
                started
            } else {
                started + limit
            };
            let logs = PollFd::new(self.logs.as_fd(), PollFlags::POLLIN);
            let interests = self.credentials.interests().chain([logs]);
            let wakeup = waiter.wait(interests.chain(self.api.interests()), Some(deadline))?;
            let ready = self.serve_credentials(&wakeup.ready, waiter);
            if wakeup.children {
                self.tend_children()?;
            }
            if ready[0] {
                self.logs.forward(&mut waiter.channel)?;
            }
            self.api.advance(&ready[1..]);
            if let Some(status) = ended.filter(|_| !ready[1..].contains(&true)) {
                return Ok(Err(self.sandbox.explain(status)));
            }
        }
    }

    fn taint(self, cause: String, waiter: &mut Waiter) -> Result<Option<Self>> {
        waiter.channel.flush()?;
        self.end(&GuestMessage::Status(Status::Tainted(cause)), &[], waiter)
    }

    /// Tears the function down, and sends the last of its output before `message`.
    fn end(
        mut self,
        message: &GuestMessage,
        payload: &[u8],
        waiter: &mut Waiter,
    ) -> Result<Option<Self>> {
        drop((self.isolation, self.sandbox));
        self.logs.forward(&mut waiter.channel)?;
        waiter.channel.send(message, payload)?;
        Ok(None)
    }
}
