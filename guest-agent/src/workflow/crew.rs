//! One function's lanes, the tasks that wait for them, and what both have been seen to cost.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use fcfaas_protocol::workflow::{Activity, Member, Report};
use fcfaas_protocol::{
    Checkpoint, Credentials, Frame, GuestMessage, Invocation, Loaded, Response, RewindReport,
    RewindSteps, Status, Tracker,
};
use fcfaas_workflow::{TaskId, TaskOutcome};
use zeroize::Zeroizing;

use super::lane::{Lane, State, Task};
use super::placement::Costs;
use crate::channel::Channel;
use crate::error::{Result, Step};
use crate::failure::OUT_OF_MEMORY;
use crate::sandbox::Cgroup;

/// A task that has run for less than this says little about its use of the CPU.
const TELLING_AGE: Duration = Duration::from_millis(2);

pub(super) struct Crew {
    pub member: Member,
    /// What its latest lane's init showed.
    pub loaded: Option<Loaded>,
    pub lanes: Vec<Lane>,
    pub queue: VecDeque<Task>,
    pub costs: Costs,
    /// The most memory that one of its sandboxes has held.
    pub peak_mib: u32,
    pub credentials: Option<Zeroizing<Credentials>>,
    /// Why its last lane did not start. No further one is tried in that execution.
    pub setback: Option<Setback>,
    /// When the host last declined a spill, and how many it had then.
    pub declined: Option<(Instant, usize)>,
    /// Whether a lane has been lost that had finished its init.
    pub has_lost_a_lane: bool,
}

pub(super) enum Setback {
    /// With Lambda's error JSON.
    InitFailed(Vec<u8>),
    NoSandbox(String),
    NoCheckpoint(String),
}

/// What lanes have done since it was last taken.
#[derive(Default)]
pub(super) struct News {
    pub finished: Vec<(TaskId, TaskOutcome)>,
    /// The sum of all rewinds.
    pub rewound: Option<RewindReport>,
    pub tracker: Option<Tracker>,
}

impl Crew {
    pub fn new(member: Member) -> Self {
        Self {
            member,
            loaded: None,
            lanes: Vec::new(),
            queue: VecDeque::new(),
            costs: Costs::default(),
            peak_mib: 0,
            credentials: None,
            setback: None,
            declined: None,
            has_lost_a_lane: false,
        }
    }

    pub fn count(&self, is_counted: impl Fn(&State) -> bool) -> u32 {
        self.lanes
            .iter()
            .map(|lane| u32::from(is_counted(&lane.state)))
            .sum()
    }

    pub fn has_first_lane(&self) -> bool {
        self.lanes
            .iter()
            .any(|lane| lane.berth.is_first && !lane.is_leaving())
    }

    /// The shared memory that one more lane is expected to take.
    pub fn lane_mib(&self) -> u32 {
        (self.peak_mib + self.peak_mib / 4).clamp(1, self.member.spec.memory_limit_mib())
    }

    /// The lane that can take the next task now.
    pub fn ready_lane(&self) -> Option<usize> {
        let needs_first = self.queue.front()?.needs_own_memory;
        let fits = |lane: &Lane| {
            matches!(lane.state, State::Ready) && (lane.berth.is_first || !needs_first)
        };
        self.lanes.iter().position(fits)
    }

    /// Its costs, corrected by the task that has been running longest.
    pub fn live_costs(&self) -> Costs {
        let running = self.lanes.iter().filter_map(|lane| match lane.state {
            State::Running(_, cpu_time) => Some((lane, cpu_time)),
            _ => None,
        });
        match running.min_by_key(|(lane, _)| lane.since) {
            Some((lane, cpu_time)) if lane.since.elapsed() >= TELLING_AGE => {
                let used = lane.cpu_time().saturating_sub(cpu_time);
                self.costs.with_unfinished(lane.since.elapsed(), used)
            }
            _ => self.costs,
        }
    }

    pub fn run_next(&mut self, trace_id: Option<&String>, channel: &mut Channel) -> Result<()> {
        let Some((index, task)) = self
            .ready_lane()
            .and_then(|it| Some((it, self.queue.pop_front()?)))
        else {
            return Ok(());
        };
        let (lane, request_id) = (&mut self.lanes[index], new_request_id()?);
        let invocation = Invocation {
            request_id: request_id.clone(),
            trace_id: trace_id.cloned(),
            client_context: task.client_context.clone(),
            qualifier: self.member.qualifier.clone(),
            is_task: true,
            ..Invocation::default()
        };
        lane.run(task, invocation, self.credentials.as_deref());
        report(lane, Activity::Started(request_id), &[], channel)
    }

    /// Rewinds as many lanes as the waiting tasks need.
    pub fn rewind_for_queue(&mut self) {
        let coming = self.count(|it| matches!(it, State::Ready | State::Rewinding));
        let wanted = self.queue.len().saturating_sub(coming as usize);
        let used = self
            .lanes
            .iter_mut()
            .filter(|lane| matches!(lane.state, State::Used));
        used.take(wanted).for_each(Lane::rewind);
    }

    pub fn cancel(&mut self, id: TaskId) {
        self.queue.retain(|task| task.id != id);
        let runs_it =
            |lane: &&mut Lane| matches!(&lane.state, State::Running(task, _) if task.id == id);
        self.lanes.iter_mut().filter(runs_it).for_each(Lane::cancel);
    }

    /// Reads from a lane that has stirred, and acts on what it says.
    pub fn hear(
        &mut self,
        index: usize,
        buffer: &mut [u8],
        cgroup: &Cgroup,
        news: &mut News,
        channel: &mut Channel,
    ) -> Result<()> {
        let is_open = self.lanes[index].fill(buffer);
        while let Some(frame) = self.lanes[index].next_frame() {
            self.act_on(index, frame, cgroup, news, channel)?;
        }
        if !is_open {
            self.lose(index, "the sandbox's agent ended".to_owned(), news, channel)?;
            self.lanes[index].enter(State::Gone);
        }
        Ok(())
    }

    fn act_on(
        &mut self,
        index: usize,
        frame: Frame<GuestMessage>,
        cgroup: &Cgroup,
        news: &mut News,
        channel: &mut Channel,
    ) -> Result<()> {
        let lane = &mut self.lanes[index];
        match frame.message {
            GuestMessage::Log => report(lane, Activity::Log, &frame.payload, channel)?,
            _ if lane.is_leaving() => {}
            GuestMessage::Loaded(loaded) => {
                news.tracker = Some(loaded.tracker);
                if let Checkpoint::Refused(why) = loaded.checkpoint {
                    self.setback = Some(Setback::NoCheckpoint(why));
                    lane.dismiss();
                    return Ok(());
                }
                let cgroup = lane.berth.cgroup(cgroup);
                self.peak_mib = self.peak_mib.max(cgroup.memory_peak().mib());
                self.costs.count_init(lane.since.elapsed());
                lane.watch_cpu(&cgroup);
                self.member.spec.sharing.clone_from(&loaded.sharing);
                self.loaded = Some(*loaded);
            }
            GuestMessage::LoadFailed => {
                self.setback = Some(Setback::InitFailed(frame.payload));
                lane.dismiss();
            }
            GuestMessage::Response(response) => {
                self.finish(index, &response, frame.payload, news)?;
                report(&self.lanes[index], Activity::Ended(response), &[], channel)?;
            }
            GuestMessage::Status(Status::Ready(Some(rewind))) => {
                self.costs.rewind = rewind.duration;
                let sharing = self.member.spec.sharing.as_ref();
                if let Some(sharing) = sharing.filter(|it| it.shared.repeats()) {
                    self.costs.rewind += sharing.repeated;
                    // It may have a new process.
                    lane.watch_cpu(&lane.berth.cgroup(cgroup));
                }
                news.rewound = Some(news.rewound.map_or(rewind, |sum| RewindReport {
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
                lane.enter(State::Ready);
            }
            GuestMessage::Status(Status::Ready(None))
                if self.member.spec.checkpoint && !matches!(lane.state, State::Starting) =>
            {
                lane.enter(State::Used);
            }
            GuestMessage::Status(Status::Ready(None)) | GuestMessage::Parked => {
                drop(lane.enter(State::Ready))
            }
            GuestMessage::Status(Status::Tainted(cause)) | GuestMessage::Fault(cause) => {
                self.lose(index, cause, news, channel)?;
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
        news: &mut News,
    ) -> Result<()> {
        let lane = &mut self.lanes[index];
        let payload = lane.result(inline).step("open a result")?;
        let State::Running(mut task, cpu_time) = lane.enter(State::Finishing) else {
            return Ok(());
        };
        // Only a backlog needs these, and a lone task should not wait for them to be read.
        let used = (!self.queue.is_empty()).then(|| lane.cpu_time().saturating_sub(cpu_time));
        self.costs.count_task(response.duration, used);
        self.peak_mib = self.peak_mib.max(response.max_memory_mib);

        let (spec, is_shared) = (&self.member.spec, !lane.berth.is_first);
        let outcome = match response.failed {
            false => TaskOutcome::Returned {
                request_id: response.request_id.clone(),
                version: spec.version.clone(),
                payload,
            },
            // It was within its own limit, so the fault is that of sharing.
            true if is_shared
                && response.max_memory_mib < spec.memory_limit_mib()
                && is_out_of_memory(payload.bytes()) =>
            {
                self.peak_mib = spec.memory_limit_mib();
                task.needs_own_memory = true;
                self.queue.push_back(task);
                return Ok(());
            }
            true => TaskOutcome::Raised {
                error: payload.bytes().to_vec(),
            },
        };
        news.finished.push((task.id, outcome));
        Ok(())
    }

    fn lose(
        &mut self,
        index: usize,
        cause: String,
        news: &mut News,
        channel: &mut Channel,
    ) -> Result<()> {
        let lane = &mut self.lanes[index];
        match lane.dismiss() {
            State::Leaving | State::Gone => return Ok(()),
            State::Starting => self.setback = Some(Setback::NoSandbox(cause.clone())),
            State::Running(task, _) => {
                self.has_lost_a_lane = true;
                let (exception, message) = ("ServiceException".to_owned(), cause.clone());
                news.finished
                    .push((task.id, TaskOutcome::Refused { exception, message }));
            }
            _ => self.has_lost_a_lane = true,
        }
        report(lane, Activity::Tainted(cause), &[], channel)
    }
}

fn report(lane: &Lane, activity: Activity, payload: &[u8], channel: &mut Channel) -> Result<()> {
    channel.send(
        &Report::Sandbox(lane.berth.station, activity).into(),
        payload,
    )
}

fn is_out_of_memory(error: &[u8]) -> bool {
    let error = serde_json::from_slice::<serde_json::Value>(error);
    error.is_ok_and(|error| error["errorType"] == OUT_OF_MEMORY)
}

fn new_request_id() -> Result<String> {
    let mut bytes = [0; 16];
    rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())
        .step("draw a request id")?;
    Ok(uuid::Builder::from_random_bytes(bytes)
        .into_uuid()
        .to_string())
}
