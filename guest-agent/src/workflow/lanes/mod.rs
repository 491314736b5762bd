//! Thread lanes: functions that run as threads of one process, one task at a time.
//!
//! To its agent that process is one function, and all of an execution is one request, which is
//! cancelled at the end and so rewound. Within that request, tasks go straight to the lanes.
//! `docs/internals/lanes.md` explains the design.

mod libraries;
mod link;
mod plan;

use std::cell::{Ref, RefCell};
use std::os::fd::{AsFd, BorrowedFd};
use std::rc::Rc;
use std::time::{Duration, Instant, SystemTime};

use fcfaas_protocol::network::Station;
use fcfaas_protocol::workflow::{Activity, Report, RunsIn};
use fcfaas_protocol::{Invocation, MAX_TASK_BYTES, Response};
use fcfaas_workflow::{Position, TaskId, TaskOutcome};

use self::link::{Kind, Link, Reply, Request};
pub(super) use self::plan::{Refusal, choose};
use super::function::{LocalFunction, Results, random_bytes, request_id_of};
use super::sandbox_handle::{OWN_REQUEST, SandboxHandle, State, Task, WHOLE_EXECUTION};
use super::spawner::{SandboxConfig, Spawner};
use crate::channel::Channel;
use crate::error::{Result, Step};
use crate::failure::Failure;
use crate::logs::Logs;
use crate::passing::MemoryFile;
use crate::time_limit::Limit;

/// The number of the lanes' sandbox, and of each lane's, among those of a function.
pub(super) const SANDBOX: u8 = u8::MAX;
/// How long a lane may take to finish work in the background. It gives up sooner by itself.
const RESTING_TIME: Duration = Duration::from_secs(10);
/// A shorter task reports the last reading of the peak memory, as a new one would delay the next.
const MEASURED_TIME: Duration = Duration::from_millis(20);

pub(super) struct Lanes {
    /// The process, as a function with one sandbox.
    pub process: LocalFunction,
    /// The index of each lane's function.
    pub members: Vec<usize>,
    config: SandboxConfig,
    link: Rc<RefCell<Link>>,
    output: Logs,
    /// A task and its lane, until the process is ready for it.
    waiting: Option<(Task, usize)>,
    turn: Turn,
    /// Random bytes for request ids, drawn ahead within one execution.
    random: Vec<[u8; 16]>,
}

enum Turn {
    /// The process has no request: it is at its checkpoint, or on its way there.
    Closed,
    Opening,
    Idle,
    Running(Running),
    /// A lane finishes its work in the background, which must not run beside another's task.
    Resting(Limit),
}

struct Running {
    id: TaskId,
    request_id: String,
    limit: Limit,
    is_cancelled: bool,
}

/// The parts of the guest that lanes work with.
pub(super) struct Guest<'a> {
    pub functions: &'a [LocalFunction],
    pub spawner: &'a Spawner,
    pub results: &'a mut Results,
    pub channel: &'a mut Channel,
}

impl Lanes {
    /// The process has yet to [`Self::start`].
    pub fn new(
        members: Vec<usize>,
        functions: &[LocalFunction],
        config: SandboxConfig,
    ) -> Result<Self> {
        let lanes = Vec::from_iter(members.iter().map(|&it| &functions[it]));
        Ok(Self {
            process: LocalFunction::new(plan::process(&lanes)),
            link: RefCell::new(Link::unconnected().step("link the lanes")?).into(),
            output: Logs::new()?,
            waiting: None,
            turn: Turn::Closed,
            random: Vec::new(),
            members,
            config,
        })
    }

    pub fn start(&mut self, functions: &[LocalFunction], spawner: &Spawner) -> Result<()> {
        let settings = self
            .members
            .iter()
            .map(|&it| plan::settings(&functions[it]));
        let settings = serde_json::Value::from(settings.collect::<Result<Vec<_>>>()?);
        let settings =
            MemoryFile::of(settings.to_string().as_bytes()).step("describe the lanes")?;
        let ends = self.link.borrow_mut().connect(self.members.len());
        let ends = ends.step("link the lanes")?;
        // The output of init is not any one function's, and each one's sandbox has logged its own.
        self.output.mute();

        let files = [settings.file.into(), self.output.writer()?]
            .into_iter()
            .chain(ends);
        let owners = self.members.iter().map(|&it| u8::try_from(it).ok());
        let mut sandbox = SandboxHandle::new(self.config, spawner.spawn(self.config)?);
        for (file, owner) in files.zip([None; 3].into_iter().chain(owners)) {
            sandbox.pass_file(file.as_fd(), owner);
        }
        // All lanes have one role.
        let credentials = functions[self.members[0]].credentials.as_deref();
        sandbox.load(&self.process.member.spec, credentials);
        self.process.sandboxes.push(sandbox);
        Ok(())
    }

    /// The lanes that cannot run, once the process's init has ended.
    pub fn refusals(&self) -> Vec<Refusal> {
        plan::refusals(&self.process, &self.members)
    }

    /// Takes a task of the function with this index, or gives it back if it should run elsewhere.
    pub fn offer(&mut self, task: Task, index: usize, runs_in: RunsIn) -> Option<Task> {
        let is_free =
            self.waiting.is_none() && !matches!(&self.turn, Turn::Running(it) if !it.is_cancelled);
        let is_wanted = runs_in == RunsIn::Thread || task.position != Position::Nested;
        match self.members.iter().position(|&it| it == index) {
            Some(lane) if is_free && is_wanted => self.waiting = Some((task, lane)),
            _ => return Some(task),
        }
        None
    }

    /// Gives back the waiting task if the process was lost, and has failed to start again.
    pub fn stranded(&mut self) -> Option<Task> {
        let has_failed = self.process.start_failure.is_some();
        self.waiting.take_if(|_| has_failed).map(|it| it.0)
    }

    /// Whether a result was needed after the process had been lost with it, since the last call.
    pub fn take_loss(&self) -> bool {
        std::mem::take(&mut self.link.borrow_mut().has_lost_a_result)
    }

    /// When a task began, if it is the one that is running.
    pub fn began(&self, id: TaskId) -> Option<Instant> {
        match &self.turn {
            Turn::Running(running) if running.id == id => Some(running.limit.started),
            _ => None,
        }
    }

    /// A running task is stopped at the next [`Self::advance`].
    pub fn cancel(&mut self, id: TaskId) {
        self.waiting.take_if(|(task, _)| task.id == id);
        if let Turn::Running(running) = &mut self.turn {
            running.is_cancelled |= running.id == id;
        }
    }

    /// Rewinds the process, as no thread can be ended alone. Its results are lost.
    fn close(&mut self) {
        self.turn = Turn::Closed;
        self.link.borrow_mut().reset();
        let all = self.process.sandboxes.iter_mut();
        all.filter(|it| it.is_running(WHOLE_EXECUTION))
            .for_each(SandboxHandle::cancel);
    }

    /// Ends the execution's request. If a lane still has work in the background, it returns the
    /// latest time to call again instead.
    pub fn settle(&mut self, guest: &mut Guest<'_>) -> Result<Option<Instant>> {
        self.waiting = None;
        self.take_loss();
        let due = self.advance("", guest)?;
        if matches!(self.turn, Turn::Resting(_)) {
            return Ok(due);
        }
        self.stop_task(&Failure::Cancelled, guest).map(|()| None)
    }

    /// Enforces time limits, and brings the waiting task closer to its start. Returns the latest
    /// time to call again.
    pub fn advance(&mut self, trace_id: &str, guest: &mut Guest<'_>) -> Result<Option<Instant>> {
        if matches!(&self.turn, Turn::Running(it) if it.is_cancelled) {
            self.stop_task(&Failure::Cancelled, guest)?;
        }
        if let Turn::Running(Running { limit, .. }) | Turn::Resting(limit) = &mut self.turn {
            if !limit.has_passed(guest.channel)? {
                return Ok(Some(limit.due));
            }
            let failure = Failure::TimedOut(limit.length);
            self.stop_task(&failure, guest)?;
        }
        if let Some((task, lane)) = self.waiting.take_if(|_| matches!(self.turn, Turn::Idle)) {
            return self.run(&task, lane, trace_id, guest).map(Some);
        }
        if self.waiting.is_some() && matches!(self.turn, Turn::Closed) {
            self.open(guest)?;
        }
        Ok(None)
    }

    fn open(&mut self, guest: &Guest<'_>) -> Result<()> {
        let Some(sandbox) = self.process.sandboxes.first_mut() else {
            return self.start(guest.functions, guest.spawner);
        };
        if matches!(sandbox.state, State::Ready) {
            self.link.borrow_mut().reset();
            self.output.mute();
            self.random.clear();
            let task = Task {
                id: WHOLE_EXECUTION,
                function: String::new(),
                client_context: None,
                event: Rc::new(Vec::new()),
                position: Position::TopLevel,
                needs_own_memory: false,
            };
            let invocation = Invocation {
                request_id: OWN_REQUEST.to_owned(),
                ..Invocation::default()
            };
            let credentials = guest.functions[self.members[0]].credentials.as_deref();
            sandbox.run(task, invocation, credentials);
            self.turn = Turn::Opening;
        }
        Ok(())
    }

    fn run(
        &mut self,
        task: &Task,
        lane: usize,
        trace_id: &str,
        guest: &mut Guest<'_>,
    ) -> Result<Instant> {
        // The task may take the process with it, or run while other states need those results.
        if task.position != Position::TopLevel {
            Link::copy_results(&self.link);
        }
        if self.random.is_empty() {
            self.random.extend(random_bytes::<256>()?.as_chunks().0);
        }
        let (spec, request_id) = (
            &guest.functions[self.members[lane]].member.spec,
            request_id_of(self.random.pop().unwrap_or_default()),
        );
        let request = Request {
            id: &request_id,
            deadline: SystemTime::now() + spec.timeout,
            client_context: task.client_context.as_deref().unwrap_or_default(),
            trace_id,
        };
        let limit = Limit::of_request(spec, Instant::now());
        // A process that takes no order has been lost, which its agent reports.
        let _lost = Link::run(&self.link, lane, &request, &task.event);
        self.output.renew_budget();
        // If the process is lost, that goes into this function's log.
        let station = self.station();
        (self.process.sandboxes.iter_mut()).for_each(|it| it.config.station = station);
        self.report(Activity::Started(request_id.clone()), guest.channel)?;
        let (id, due) = (task.id, limit.due);
        self.turn = Turn::Running(Running {
            id,
            request_id,
            limit,
            is_cancelled: false,
        });
        Ok(due)
    }

    /// The descriptors to poll. [`Self::receive`] takes their readiness in the same order, in which
    /// no output that came before a reply can be missed.
    pub fn interests(&self) -> (Option<Ref<'_, Link>>, BorrowedFd<'_>) {
        let is_open = !matches!(self.turn, Turn::Closed);
        (is_open.then(|| self.link.borrow()), self.output.as_fd())
    }

    /// Handles the lanes' output and replies. Call it after any messages of the process's agent.
    pub fn receive(
        &mut self,
        has_reply: bool,
        has_output: bool,
        guest: &mut Guest<'_>,
    ) -> Result<()> {
        if has_output {
            self.forward_output(guest.channel)?;
        }
        let mut has_more = has_reply;
        while has_more {
            let reply = self.link.borrow_mut().receive();
            match reply {
                Ok(Some(reply)) => self.handle(reply, guest)?,
                Ok(None) => break,
                Err(_) => return self.stop_task(&Failure::Truncated, guest),
            }
            has_more = self.link.borrow().has_more();
        }
        let finished = &mut guest.results.finished;
        let Some(ended) = finished.iter().position(|it| it.0 == WHOLE_EXECUTION) else {
            return Ok(());
        };
        let (_, mut outcome) = finished.remove(ended);
        self.forward_output(guest.channel)?;
        match std::mem::replace(&mut self.turn, Turn::Closed) {
            Turn::Running(running) => {
                if let TaskOutcome::Raised { error } = &mut outcome {
                    let text = String::from_utf8_lossy(error);
                    *error = text.replace(OWN_REQUEST, &running.request_id).into();
                }
                self.finish(running, outcome, guest)?;
            }
            Turn::Opening => {
                let task = self.waiting.take().map(|(task, _)| (task.id, outcome));
                guest.results.finished.extend(task);
            }
            Turn::Closed | Turn::Idle | Turn::Resting(_) => {}
        }
        Ok(())
    }

    fn handle(&mut self, reply: Reply, guest: &mut Guest<'_>) -> Result<()> {
        let has_work = reply.has_work;
        match (std::mem::replace(&mut self.turn, Turn::Idle), reply.kind) {
            (Turn::Opening, Kind::Opened) => {}
            (Turn::Running(running), Kind::Returned | Kind::Raised) => {
                let outcome = self.outcome(reply, &running.request_id, guest.functions);
                self.finish(running, outcome, guest)?;
                if has_work {
                    // That work may end the process, or be left over and need a rewind.
                    Link::copy_results(&self.link);
                    let _lost = self.link.borrow().rest();
                    self.turn = Turn::Resting(Limit::uncancellable(RESTING_TIME));
                }
            }
            (Turn::Resting(_), Kind::Rested) if has_work => self.close(),
            (Turn::Resting(_), Kind::Rested) => {}
            // Only a function that writes to the pipe sends anything else.
            (turn, _) => self.turn = turn,
        }
        Ok(())
    }

    fn outcome(&self, reply: Reply, request_id: &str, functions: &[LocalFunction]) -> TaskOutcome {
        if reply.length > MAX_TASK_BYTES {
            let error = Failure::ResponseTooLarge(MAX_TASK_BYTES).to_json(None);
            return TaskOutcome::Raised { error };
        }
        match reply.kind {
            Kind::Raised => TaskOutcome::Raised { error: reply.text },
            _ => TaskOutcome::Returned {
                request_id: request_id.to_owned(),
                version: functions[self.function()].member.spec.version.clone(),
                payload: Link::result(&self.link, reply),
            },
        }
    }

    /// Rewinds the process, and fails any task that is running.
    fn stop_task(&mut self, failure: &Failure, guest: &mut Guest<'_>) -> Result<()> {
        self.forward_output(guest.channel)?;
        if let Turn::Running(running) = std::mem::replace(&mut self.turn, Turn::Closed) {
            let error = failure.to_json(Some(&running.request_id));
            self.finish(running, TaskOutcome::Raised { error }, guest)?;
        }
        self.close();
        Ok(())
    }

    fn finish(
        &mut self,
        running: Running,
        outcome: TaskOutcome,
        guest: &mut Guest<'_>,
    ) -> Result<()> {
        let duration = running.limit.started.elapsed();
        if duration >= MEASURED_TIME {
            let cgroup = self.config.cgroup(&guest.spawner.cgroup);
            self.process.peak_mib = cgroup.memory_peak().mib();
        }
        let response = Response {
            request_id: running.request_id,
            failed: !matches!(outcome, TaskOutcome::Returned { .. }),
            max_memory_mib: self.process.peak_mib,
            imported: None,
            duration,
        };
        guest.results.finished.push((running.id, outcome));
        self.report(Activity::Ended(response), guest.channel)
    }

    /// The index of the function whose lane ran last.
    fn function(&self) -> usize {
        self.members[self.link.borrow().lane]
    }

    fn station(&self) -> Station {
        Station {
            function: self.function().try_into().unwrap_or_default(),
            sandbox: SANDBOX,
        }
    }

    fn report(&self, activity: Activity, channel: &mut Channel) -> Result<()> {
        channel.send(&Report::Sandbox(self.station(), activity).into(), &[])
    }

    fn forward_output(&mut self, channel: &mut Channel) -> Result<()> {
        self.output.forward_as(
            &Report::Sandbox(self.station(), Activity::Log).into(),
            channel,
        )
    }
}
