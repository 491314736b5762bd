//! Gives one execution's tasks to sandboxes or to the host, and picks the moments for rewinds.

use std::rc::Rc;
use std::time::{Duration, Instant};

use fcfaas_protocol::workflow::{CallKind, CallOutcome, RunsIn};
use fcfaas_workflow::{TaskId, TaskOutcome};

use super::calls::{Calls, Reason};
use super::function::{LocalFunction, StartFailure};
use super::lanes::Lanes;
use super::manager::SandboxManager;
use super::placement::{Backlog, Costs, Decision};
use super::sandbox_handle::{State, Task};
use crate::channel::Channel;
use crate::error::Result;

/// The least time between two checks of a backlog, or before a rewind that no task waits for.
const MIN_INTERVAL: Duration = Duration::from_millis(2);
/// After the host declines a spill, how long the number of spills is kept from growing.
const DECLINE_BACKOFF: Duration = Duration::from_secs(2);
/// Until they are measured, a rewind and a clone are taken to cost an init divided by these.
const REWINDS_PER_INIT: u32 = 20;
const CLONES_PER_INIT: u32 = 4;

pub(super) struct Dispatcher<'f> {
    pub manager: &'f mut SandboxManager,
    pub calls: Calls,
    pub trace_id: Option<String>,
    pub free_host_cpus: u32,
}

impl Dispatcher<'_> {
    pub fn submit(&mut self, task: Task, kind: CallKind) {
        match self.manager.by_name.get(&task.function) {
            Some(&index) if kind == CallKind::RequestResponse => {
                let function = &mut self.manager.functions[index];
                let task = match &mut self.manager.lanes {
                    Some(lanes) => lanes.offer(task, index, function.member.runs_in),
                    None => Some(task),
                };
                match task {
                    // The lanes are busy, and the guest has no memory set aside for a sandbox.
                    Some(task) if function.member.runs_in == RunsIn::Thread => {
                        self.calls.push(task, Reason::Outside(kind))
                    }
                    task => function.queue.extend(task),
                }
            }
            _ => self.calls.push(task, Reason::Outside(kind)),
        }
    }

    pub fn cancel(&mut self, id: TaskId) {
        self.calls.cancel(id);
        for function in &mut self.manager.functions {
            function.cancel(id);
        }
        self.manager.lanes.iter_mut().for_each(|it| it.cancel(id));
    }

    /// When a sandbox or the host started a task, or `None` while the task still waits.
    pub fn began(&self, id: TaskId) -> Option<Instant> {
        let sandbox = self.manager.sandboxes().find(|it| it.is_running(id));
        let in_lane = || self.manager.lanes.as_ref()?.began(id);
        sandbox
            .map(|it| it.since)
            .or_else(in_lane)
            .or_else(|| self.calls.began(id))
    }

    /// Takes the host's answer to a call.
    pub fn answer(&mut self, number: u64, outcome: CallOutcome, payload: Vec<u8>) {
        let Some(call) = self.calls.close(number) else {
            return;
        };
        let spilled_from = match call.reason {
            Reason::Spill { function, .. } => Some(function),
            Reason::Outside(_) => None,
        };
        let spills = spilled_from.map_or(0, |index| self.calls.spills(index));
        let function = spilled_from.and_then(|index| self.manager.functions.get_mut(index));
        let outcome = match outcome {
            CallOutcome::Returned {
                request_id,
                version,
                duration,
            } => {
                if let Some(function) = function {
                    let added = call.since.elapsed().saturating_sub(duration);
                    function.costs.count_spill(added);
                }
                TaskOutcome::Returned {
                    payload: Rc::new(payload),
                    request_id,
                    version,
                }
            }
            CallOutcome::Raised => TaskOutcome::Raised { error: payload },
            CallOutcome::Refused { exception, message } => {
                TaskOutcome::Refused { exception, message }
            }
            CallOutcome::Declined => {
                let Some(function) = function else {
                    return self.calls.push(call.task, call.reason);
                };
                function.declined = Some((Instant::now(), spills));
                return function.queue.push_back(call.task);
            }
        };
        self.manager.results.finished.push((call.task.id, outcome));
    }

    /// Starts every task and rewind that can start now. Returns the latest time to call again.
    pub fn dispatch(&mut self, channel: &mut Channel) -> Result<Option<Instant>> {
        if let Some(task) = self.manager.lanes.as_mut().and_then(Lanes::stranded) {
            let reason = Reason::Outside(CallKind::RequestResponse);
            self.calls.push(task, reason);
        }
        let trace_id = self.trace_id.as_deref().unwrap_or_default();
        let mut next_check = self.manager.advance_lanes(trace_id, channel)?;
        if self.manager.functions.iter().any(|it| !it.queue.is_empty()) {
            let costs =
                Vec::from_iter(self.manager.functions.iter().map(LocalFunction::live_costs));
            for index in 0..costs.len() {
                if self.place(index, &costs, channel)? {
                    // The decision changes as the running tasks get older.
                    let interval = (costs[index].task / 8).max(costs[index].init / 32);
                    let again = Instant::now() + interval.max(MIN_INTERVAL);
                    next_check = next_check.into_iter().chain([again]).min();
                }
            }
        }
        self.calls.send(channel)?;
        let next_rewind = self.rewind_in_background();
        Ok(next_check.into_iter().chain(next_rewind).min())
    }

    /// Places one function's waiting tasks. Returns true if some are left waiting.
    fn place(&mut self, index: usize, costs: &[Costs], channel: &mut Channel) -> Result<bool> {
        self.manager.functions[index].rewind_for_queue();
        while !self.manager.functions[index].queue.is_empty() {
            let backlog = self.backlog(index, costs);
            let function = &mut self.manager.functions[index];
            let needs_first = function
                .queue
                .front()
                .is_some_and(|task| task.needs_own_memory);
            let is_stuck = backlog.sandboxes == 0 || (needs_first && !function.has_first_sandbox());
            match backlog.decide() {
                Decision::Run => function.run_next(self.trace_id.as_ref(), channel)?,
                Decision::Spill(cpus) => {
                    if let Some(task) = function.queue.pop_back() {
                        let function = index;
                        self.calls.push(task, Reason::Spill { function, cpus });
                    }
                }
                Decision::Grow => self.manager.grow(index)?,
                Decision::Wait if is_stuck && backlog.can_grow => self.manager.grow(index)?,
                Decision::Wait if is_stuck => self.fail_or_send_to_host(index),
                Decision::Wait => return Ok(true),
            }
        }
        Ok(false)
    }

    /// Fails the first task, or sends it to the host, when no sandbox will ever take it.
    fn fail_or_send_to_host(&mut self, index: usize) {
        let function = &mut self.manager.functions[index];
        let Some(task) = function.queue.pop_front() else {
            return;
        };
        let is_of_init = |it: &mut StartFailure| matches!(it, StartFailure::InitFailed(_));
        let reason = Reason::Outside(CallKind::RequestResponse);
        match function.start_failure.take_if(is_of_init) {
            Some(StartFailure::InitFailed(error)) => {
                let outcome = TaskOutcome::Raised { error };
                self.manager.results.finished.push((task.id, outcome));
            }
            _ => self.calls.push(task, reason),
        }
    }

    fn backlog(&self, index: usize, all_costs: &[Costs]) -> Backlog {
        let (manager, mut costs) = (&*self.manager, all_costs[index]);
        let function = &manager.functions[index];
        if costs.spill.is_zero() {
            costs.spill = match manager.capacity.has_snapshot {
                true => costs.init / CLONES_PER_INIT,
                false => costs.init,
            };
        }
        let functions = manager.functions.iter().zip(all_costs);
        let running = |(function, costs): (&LocalFunction, &Costs)| {
            f64::from(function.count(|it| matches!(it, State::Running(..)))) * costs.cpu_share
        };
        let is_declined = |(when, most): (Instant, usize)| {
            when.elapsed() < DECLINE_BACKOFF && self.calls.spills(index) >= most
        };
        let can_spill = !function.declined.is_some_and(is_declined) && self.calls.has_room();
        Backlog {
            waiting: function.queue.len().try_into().unwrap_or(u32::MAX),
            sandboxes: function.count(|it| !matches!(it, State::Exiting | State::Exited)),
            starting: function.count(|it| matches!(it, State::Starting)),
            returning: function
                .count(|it| matches!(it, State::Finishing | State::Used | State::Rewinding)),
            free_cpus: f64::from(manager.capacity.cpus) - functions.map(running).sum::<f64>(),
            inits: manager.inits(),
            can_grow: manager.can_grow(index),
            free_host_cpus: can_spill.then(|| f64::from(self.free_host_cpus) - self.calls.cpus()),
            has_ready_sandbox: function.ready_sandbox().is_some(),
            costs,
        }
    }

    /// Rewinds the sandboxes that no task waits for, where that delays no task: on a free
    /// processor, or once a sandbox has waited many times as long as a rewind takes. Returns when
    /// the next such rewind is due.
    fn rewind_in_background(&mut self) -> Option<Instant> {
        let is_busy =
            |it: &State| matches!(it, State::Starting | State::Running(..) | State::Rewinding);
        let busy = self.manager.count(is_busy);
        let (mut free_cpus, mut next) = (self.manager.capacity.cpus.saturating_sub(busy), None);
        for function in &mut self.manager.functions {
            let rewind = match function.costs.rewind {
                Duration::ZERO => function.costs.init / REWINDS_PER_INIT,
                measured => measured,
            };
            for sandbox in function.used_sandboxes() {
                let due = sandbox.since + (16 * rewind).max(MIN_INTERVAL);
                if free_cpus > 0 || due <= Instant::now() {
                    free_cpus = free_cpus.saturating_sub(1);
                    sandbox.rewind();
                } else {
                    next = next.into_iter().chain([due]).min();
                }
            }
        }
        next
    }
}
