//! Gives one execution's tasks to lanes or to the host, and picks the moments for rewinds.

use std::rc::Rc;
use std::time::{Duration, Instant};

use fcfaas_protocol::workflow::{CallKind, CallOutcome};
use fcfaas_workflow::{TaskId, TaskOutcome};

use super::calls::{Calls, Open, Reason};
use super::crew::{Crew, Setback};
use super::fleet::Fleet;
use super::lane::{State, Task};
use super::placement::{Costs, Move, View};
use crate::channel::Channel;
use crate::error::Result;

/// The least time between two looks at a backlog, or before a rewind that nothing needs.
const MOMENT: Duration = Duration::from_millis(2);
/// How long the host is taken to have no room for more spills than it had.
const DECLINED: Duration = Duration::from_secs(2);
/// Until they have been measured, these cost one part in so many of an init.
const REWINDS_PER_INIT: u32 = 20;
const CLONES_PER_INIT: u32 = 4;

pub(super) struct Dispatcher<'f> {
    pub fleet: &'f mut Fleet,
    pub calls: Calls,
    pub trace_id: Option<String>,
    pub free_host_cpus: u32,
}

impl Dispatcher<'_> {
    pub fn submit(&mut self, task: Task, kind: CallKind) {
        match self.fleet.by_name.get(&task.function) {
            Some(&crew) if kind == CallKind::RequestResponse => {
                self.fleet.crews[crew].queue.push_back(task)
            }
            _ => self.calls.push(task, Reason::Outside(kind)),
        }
    }

    pub fn cancel(&mut self, id: TaskId) {
        self.calls.cancel(id);
        self.fleet.crews.iter_mut().for_each(|crew| crew.cancel(id));
    }

    /// When a lane or the host took a task, unless it still waits for one.
    pub fn began(&self, id: TaskId) -> Option<Instant> {
        let mut lanes = self.fleet.lanes();
        let lane = lanes.find(|it| matches!(&it.state, State::Running(task, _) if task.id == id));
        lane.map(|it| it.since).or_else(|| self.calls.began(id))
    }

    /// Takes the host's answer to a call.
    pub fn answer(&mut self, number: u64, outcome: CallOutcome, payload: Vec<u8>) {
        let Some(Open {
            task,
            reason,
            since,
        }) = self.calls.close(number)
        else {
            return;
        };
        let (crew, spills) = match reason {
            Reason::Spill { crew, .. } => (self.fleet.crews.get_mut(crew), self.calls.spills(crew)),
            Reason::Outside(_) => (None, 0),
        };
        let outcome = match (outcome, crew) {
            (
                CallOutcome::Returned {
                    request_id,
                    version,
                    duration,
                },
                crew,
            ) => {
                if let Some(crew) = crew {
                    crew.costs
                        .count_spill(since.elapsed().saturating_sub(duration));
                }
                TaskOutcome::Returned {
                    payload: Rc::new(payload),
                    request_id,
                    version,
                }
            }
            (CallOutcome::Raised, _) => TaskOutcome::Raised { error: payload },
            (CallOutcome::Refused { exception, message }, _) => {
                TaskOutcome::Refused { exception, message }
            }
            (CallOutcome::Declined, Some(crew)) => {
                crew.declined = Some((Instant::now(), spills));
                return crew.queue.push_back(task);
            }
            (CallOutcome::Declined, None) => return self.calls.push(task, reason),
        };
        self.fleet.news.finished.push((task.id, outcome));
    }

    /// Does all that can be done now. Gives the time at which to look again, whatever happens.
    pub fn dispatch(&mut self, channel: &mut Channel) -> Result<Option<Instant>> {
        let mut next_look = None;
        if self.fleet.crews.iter().any(|crew| !crew.queue.is_empty()) {
            let costs = Vec::from_iter(self.fleet.crews.iter().map(Crew::live_costs));
            for index in 0..costs.len() {
                if self.place(index, &costs, channel)? {
                    // What is decided changes with the age of the tasks that are running.
                    let again = Instant::now()
                        + (costs[index].task / 8)
                            .max(costs[index].init / 32)
                            .max(MOMENT);
                    next_look = next_look.into_iter().chain([again]).min();
                }
            }
        }
        self.calls.send(channel)?;
        Ok(next_look.into_iter().chain(self.rewind_at_leisure()).min())
    }

    /// True if tasks are left waiting.
    fn place(&mut self, index: usize, costs: &[Costs], channel: &mut Channel) -> Result<bool> {
        self.fleet.crews[index].rewind_for_queue();
        while !self.fleet.crews[index].queue.is_empty() {
            let view = self.view(index, costs);
            let crew = &mut self.fleet.crews[index];
            let needs_first = crew.queue.front().is_some_and(|task| task.needs_own_memory);
            let is_stuck = view.lanes == 0 || (needs_first && !crew.has_first_lane());
            match view.decide() {
                Move::Run => crew.run_next(self.trace_id.as_ref(), channel)?,
                Move::Spill(cpus) => {
                    if let Some(task) = crew.queue.pop_back() {
                        self.calls.push(task, Reason::Spill { crew: index, cpus });
                    }
                }
                Move::Grow => self.fleet.grow(index)?,
                Move::Wait if is_stuck && view.can_grow => self.fleet.grow(index)?,
                Move::Wait if is_stuck => self.turn_away(index),
                Move::Wait => return Ok(true),
            }
        }
        Ok(false)
    }

    /// For a task that no lane will ever take.
    fn turn_away(&mut self, index: usize) {
        let crew = &mut self.fleet.crews[index];
        let Some(task) = crew.queue.pop_front() else {
            return;
        };
        match crew
            .setback
            .take_if(|it| matches!(it, Setback::InitFailed(_)))
        {
            Some(Setback::InitFailed(error)) => {
                let outcome = TaskOutcome::Raised { error };
                self.fleet.news.finished.push((task.id, outcome));
            }
            _ => self
                .calls
                .push(task, Reason::Outside(CallKind::RequestResponse)),
        }
    }

    fn view(&self, index: usize, all_costs: &[Costs]) -> View {
        let (fleet, mut costs) = (&*self.fleet, all_costs[index]);
        let crew = &fleet.crews[index];
        if costs.spill.is_zero() {
            costs.spill = costs.init
                / if fleet.capacity.has_snapshot {
                    CLONES_PER_INIT
                } else {
                    1
                };
        }
        let crews = fleet.crews.iter().zip(all_costs);
        let running = |(crew, costs): (&Crew, &Costs)| {
            f64::from(crew.count(|it| matches!(it, State::Running(..)))) * costs.cpu_share
        };
        let (has_ready_lane, waiting) = (crew.ready_lane().is_some(), crew.queue.len());
        let is_declined = |(when, most): (Instant, usize)| {
            when.elapsed() < DECLINED && self.calls.spills(index) >= most
        };
        let can_spill = !crew.declined.is_some_and(is_declined) && self.calls.has_room();
        View {
            waiting: waiting.try_into().unwrap_or(u32::MAX),
            lanes: crew.count(|it| !matches!(it, State::Leaving | State::Gone)),
            starting: crew.count(|it| matches!(it, State::Starting)),
            returning: crew
                .count(|it| matches!(it, State::Finishing | State::Used | State::Rewinding)),
            free_cpus: f64::from(fleet.capacity.cpus) - crews.map(running).sum::<f64>(),
            inits: fleet.inits(),
            can_grow: fleet.can_grow(index),
            free_host_cpus: can_spill.then(|| f64::from(self.free_host_cpus) - self.calls.cpus()),
            has_ready_lane,
            costs,
        }
    }

    /// Rewinds lanes that no task waits for, where that delays none: on a processor that is
    /// free, or once the execution has gone on for several times as long as a rewind takes.
    /// Gives the time of the next.
    fn rewind_at_leisure(&mut self) -> Option<Instant> {
        let is_busy =
            |it: &State| matches!(it, State::Starting | State::Running(..) | State::Rewinding);
        let busy = self.fleet.count(is_busy);
        let (mut free_cpus, mut next) = (self.fleet.capacity.cpus.saturating_sub(busy), None);
        for crew in &mut self.fleet.crews {
            let Costs { rewind, init, .. } = crew.costs;
            let rewind = if rewind.is_zero() {
                init / REWINDS_PER_INIT
            } else {
                rewind
            };
            for lane in crew
                .lanes
                .iter_mut()
                .filter(|it| matches!(it.state, State::Used))
            {
                let due = lane.since + (16 * rewind).max(MOMENT);
                if free_cpus > 0 || due <= Instant::now() {
                    free_cpus = free_cpus.saturating_sub(1);
                    lane.rewind();
                } else {
                    next = next.into_iter().chain([due]).min();
                }
            }
        }
        next
    }
}
