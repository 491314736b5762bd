//! One function's sandboxes, the tasks that wait for them, and the measured costs of both.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use fcfaas_protocol::workflow::{Activity, Member, Report};
use fcfaas_protocol::{
    Checkpoint, Credentials, Frame, GuestMessage, Invocation, Loaded, Response, RewindReport,
    RewindSteps, Status, Tracker,
};
use fcfaas_workflow::{TaskId, TaskOutcome};
use zeroize::Zeroizing;

use super::placement::Costs;
use super::sandbox_handle::{OWN_REQUEST, SandboxHandle, State, Task};
use crate::channel::Channel;
use crate::error::{Result, Step};
use crate::failure::OUT_OF_MEMORY;
use crate::sandbox::Cgroup;

/// A task that has run for less than this says little about its use of the CPU.
const MIN_SAMPLE_TIME: Duration = Duration::from_millis(2);

pub(super) struct LocalFunction {
    pub member: Member,
    /// The result of the latest sandbox's init.
    pub loaded: Option<Loaded>,
    pub sandboxes: Vec<SandboxHandle>,
    pub queue: VecDeque<Task>,
    pub costs: Costs,
    /// The most memory that any of the function's sandboxes has held.
    pub peak_mib: u32,
    pub credentials: Option<Zeroizing<Credentials>>,
    /// Why the last sandbox did not start. No further one is tried in that execution.
    pub start_failure: Option<StartFailure>,
    /// When the host last declined a spill, and how many of this function's it was running then.
    pub declined: Option<(Instant, usize)>,
    /// Whether a sandbox was lost after it had finished its init.
    pub has_lost_a_sandbox: bool,
}

pub(super) enum StartFailure {
    /// Init failed, with this error JSON.
    InitFailed(Vec<u8>),
    NoSandbox(String),
    NoCheckpoint(String),
}

/// The results that sandboxes have produced, until the execution collects them.
#[derive(Default)]
pub(super) struct Results {
    pub finished: Vec<(TaskId, TaskOutcome)>,
    /// The tasks that were killed for lack of shared memory, and must run again.
    pub repeats: Vec<Task>,
    /// The sum of all rewinds.
    pub rewound: Option<RewindReport>,
    pub tracker: Option<Tracker>,
}

impl LocalFunction {
    pub fn new(member: Member) -> Self {
        Self {
            member,
            loaded: None,
            sandboxes: Vec::new(),
            queue: VecDeque::new(),
            costs: Costs::default(),
            peak_mib: 0,
            credentials: None,
            start_failure: None,
            declined: None,
            has_lost_a_sandbox: false,
        }
    }

    pub fn count(&self, is_counted: impl Fn(&State) -> bool) -> u32 {
        let states = self.sandboxes.iter().map(|it| &it.state);
        states.map(|it| u32::from(is_counted(it))).sum()
    }

    pub fn has_first_sandbox(&self) -> bool {
        let is_live_first = |it: &SandboxHandle| it.config.is_first && !it.is_exiting();
        self.sandboxes.iter().any(is_live_first)
    }

    /// The shared memory that one more sandbox is expected to take.
    pub fn sandbox_mib(&self) -> u32 {
        (self.peak_mib + self.peak_mib / 4).clamp(1, self.member.spec.memory_mib)
    }

    /// The sandbox that can take the next task now.
    pub fn ready_sandbox(&self) -> Option<usize> {
        let needs_first = self.queue.front()?.needs_own_memory;
        let fits = |sandbox: &SandboxHandle| {
            matches!(sandbox.state, State::Ready) && (sandbox.config.is_first || !needs_first)
        };
        self.sandboxes.iter().position(fits)
    }

    /// The function's costs, corrected by the task that has been running longest.
    pub fn live_costs(&self) -> Costs {
        let running = self
            .sandboxes
            .iter()
            .filter_map(|sandbox| match sandbox.state {
                State::Running(_, cpu_time) => Some((sandbox, cpu_time)),
                _ => None,
            });
        match running.min_by_key(|(sandbox, _)| sandbox.since) {
            Some((sandbox, cpu_time)) if sandbox.since.elapsed() >= MIN_SAMPLE_TIME => {
                let used = sandbox.cpu_time().saturating_sub(cpu_time);
                self.costs.with_unfinished(sandbox.since.elapsed(), used)
            }
            _ => self.costs,
        }
    }

    pub fn run_next(&mut self, trace_id: Option<&String>, channel: &mut Channel) -> Result<()> {
        let ready = self.ready_sandbox();
        let Some((index, task)) = ready.and_then(|it| Some((it, self.queue.pop_front()?))) else {
            return Ok(());
        };
        let (sandbox, request_id) = (&mut self.sandboxes[index], new_request_id()?);
        let invocation = Invocation {
            request_id: request_id.clone(),
            trace_id: trace_id.cloned(),
            client_context: task.client_context.clone(),
            qualifier: self.member.qualifier.clone(),
            is_task: true,
            ..Invocation::default()
        };
        sandbox.run(task, invocation, self.credentials.as_deref());
        report(sandbox, Activity::Started(request_id), &[], channel)
    }

    /// Rewinds as many sandboxes as the waiting tasks need.
    pub fn rewind_for_queue(&mut self) {
        let coming = self.count(|it| matches!(it, State::Ready | State::Rewinding));
        let wanted = self.queue.len().saturating_sub(coming as usize);
        for sandbox in self.used_sandboxes().take(wanted) {
            sandbox.rewind();
        }
    }

    /// The sandboxes that need a rewind.
    pub fn used_sandboxes(&mut self) -> impl Iterator<Item = &mut SandboxHandle> {
        let all = self.sandboxes.iter_mut();
        all.filter(|it| matches!(it.state, State::Used))
    }

    pub fn cancel(&mut self, id: TaskId) {
        self.queue.retain(|task| task.id != id);
        for sandbox in self.sandboxes.iter_mut().filter(|it| it.is_running(id)) {
            sandbox.cancel();
        }
    }

    /// Reads from a sandbox whose socket is readable, and handles its messages.
    pub fn receive(
        &mut self,
        index: usize,
        buffer: &mut [u8],
        cgroup: &Cgroup,
        results: &mut Results,
        channel: &mut Channel,
    ) -> Result<()> {
        let is_open = self.sandboxes[index].fill(buffer);
        while let Some(frame) = self.sandboxes[index].next_frame() {
            self.handle_message(index, frame, cgroup, results, channel)?;
        }
        if !is_open {
            let cause = "the sandbox's agent ended".to_owned();
            self.lose(index, cause, results, channel)?;
            self.sandboxes[index].enter(State::Exited);
        }
        Ok(())
    }

    fn handle_message(
        &mut self,
        index: usize,
        frame: Frame<GuestMessage>,
        cgroup: &Cgroup,
        results: &mut Results,
        channel: &mut Channel,
    ) -> Result<()> {
        let sandbox = &mut self.sandboxes[index];
        match frame.message {
            GuestMessage::Log => report(sandbox, Activity::Log, &frame.payload, channel)?,
            _ if sandbox.is_exiting() => {}
            GuestMessage::Overdue => sandbox.extend(channel.time_waited()?),
            GuestMessage::Loaded(loaded) => {
                results.tracker = Some(loaded.tracker);
                if let Checkpoint::Refused(why) = loaded.checkpoint {
                    self.start_failure = Some(StartFailure::NoCheckpoint(why));
                    sandbox.shut_down();
                    return Ok(());
                }
                let cgroup = sandbox.config.cgroup(cgroup);
                self.peak_mib = self.peak_mib.max(cgroup.memory_peak().mib());
                self.costs.count_init(sandbox.since.elapsed());
                sandbox.watch_cpu(&cgroup);
                self.member.spec.sharing.clone_from(&loaded.sharing);
                self.loaded = Some(*loaded);
            }
            GuestMessage::LoadFailed => {
                self.start_failure = Some(StartFailure::InitFailed(frame.payload));
                sandbox.shut_down();
            }
            GuestMessage::Response(response) => {
                self.finish(index, &response, frame.payload, results)?;
                if response.request_id != OWN_REQUEST {
                    let ended = Activity::Ended(response);
                    report(&self.sandboxes[index], ended, &[], channel)?;
                }
            }
            GuestMessage::Status(Status::Ready(Some(rewind))) => {
                self.costs.rewind = rewind.duration;
                let sharing = self.member.spec.sharing.as_ref();
                if let Some(sharing) = sharing.filter(|it| it.shared.repeats()) {
                    self.costs.rewind += sharing.repeated;
                    // The sandbox may have a new process.
                    sandbox.watch_cpu(&sandbox.config.cgroup(cgroup));
                }
                results.rewound = Some(results.rewound.map_or(rewind, |sum| RewindReport {
                    duration: sum.duration + rewind.duration,
                    steps: RewindSteps {
                        stopping: sum.steps.stopping + rewind.steps.stopping,
                        finding: sum.steps.finding + rewind.steps.finding,
                        writing: sum.steps.writing + rewind.steps.writing,
                    },
                    pages: sum.pages + rewind.pages,
                    discarded_pages: sum.discarded_pages.max(rewind.discarded_pages),
                    tracker: rewind.tracker,
                }));
                sandbox.enter(State::Ready);
            }
            GuestMessage::Status(Status::Ready(None))
                if self.member.spec.checkpoint && !matches!(sandbox.state, State::Starting) =>
            {
                sandbox.enter(State::Used);
            }
            GuestMessage::Status(Status::Ready(None)) | GuestMessage::Parked => {
                drop(sandbox.enter(State::Ready))
            }
            GuestMessage::Status(Status::Tainted(cause)) | GuestMessage::Fault(cause) => {
                self.lose(index, cause, results, channel)?;
            }
            _ => {}
        }
        Ok(())
    }

    fn finish(
        &mut self,
        index: usize,
        response: &Response,
        inline: Vec<u8>,
        results: &mut Results,
    ) -> Result<()> {
        let sandbox = &mut self.sandboxes[index];
        let payload = sandbox.result(inline).step("open a result")?;
        let State::Running(mut task, cpu_time) = sandbox.enter(State::Finishing) else {
            return Ok(());
        };
        // Only a backlog needs the CPU time, and a lone task should not wait for it to be read.
        let used = (!self.queue.is_empty()).then(|| sandbox.cpu_time().saturating_sub(cpu_time));
        self.costs.count_task(response.duration, used);
        self.peak_mib = self.peak_mib.max(response.max_memory_mib);

        let (spec, is_shared) = (&self.member.spec, !sandbox.config.is_first);
        let outcome = match response.failed {
            false => TaskOutcome::Returned {
                request_id: response.request_id.clone(),
                version: spec.version.clone(),
                payload,
            },
            // The task was within its own limit, so the shared memory ran out. Retry it in the
            // first sandbox.
            true if is_shared
                && response.max_memory_mib < spec.memory_mib
                && is_out_of_memory(payload.bytes()) =>
            {
                self.peak_mib = spec.memory_mib;
                task.needs_own_memory = true;
                results.repeats.push(task);
                return Ok(());
            }
            true => TaskOutcome::Raised {
                error: payload.bytes().to_vec(),
            },
        };
        results.finished.push((task.id, outcome));
        Ok(())
    }

    fn lose(
        &mut self,
        index: usize,
        cause: String,
        results: &mut Results,
        channel: &mut Channel,
    ) -> Result<()> {
        let sandbox = &mut self.sandboxes[index];
        match sandbox.shut_down() {
            State::Exiting | State::Exited => return Ok(()),
            State::Starting => self.start_failure = Some(StartFailure::NoSandbox(cause.clone())),
            State::Running(task, _) => {
                self.has_lost_a_sandbox = true;
                let (exception, message) = ("ServiceException".to_owned(), cause.clone());
                let outcome = TaskOutcome::Refused { exception, message };
                results.finished.push((task.id, outcome));
            }
            _ => self.has_lost_a_sandbox = true,
        }
        report(sandbox, Activity::Tainted(cause), &[], channel)
    }
}

fn report(
    sandbox: &SandboxHandle,
    activity: Activity,
    payload: &[u8],
    channel: &mut Channel,
) -> Result<()> {
    let report = Report::Sandbox(sandbox.config.station, activity);
    channel.send(&report.into(), payload)
}

fn is_out_of_memory(error: &[u8]) -> bool {
    let error = serde_json::from_slice::<serde_json::Value>(error);
    error.is_ok_and(|error| error["errorType"] == OUT_OF_MEMORY)
}

fn new_request_id() -> Result<String> {
    Ok(request_id_of(random_bytes()?))
}

pub(super) fn request_id_of(random: [u8; 16]) -> String {
    let id = uuid::Builder::from_random_bytes(random).into_uuid();
    id.hyphenated().encode_lower(&mut [0; 36]).to_owned()
}

/// The kernel fills up to 256 bytes in one call.
pub(super) fn random_bytes<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())
        .step("draw a request id")?;
    Ok(bytes)
}
