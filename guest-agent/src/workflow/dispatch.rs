//! Gives one execution's tasks to sandboxes or to the host, and picks the moments for rewinds.

use std::rc::Rc;
use std::time::{Duration, Instant};

use fcfaas_protocol::workflow::{CallKind, CallOutcome};
use fcfaas_workflow::{TaskId, TaskOutcome};

use super::calls::{Calls, Open, Reason};
use super::function::{LocalFunction, StartFailure};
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
            Some(&function) if kind == CallKind::RequestResponse => {
                self.manager.functions[function].queue.push_back(task)
            }
            _ => self.calls.push(task, Reason::Outside(kind)),
        }
    }

    pub fn cancel(&mut self, id: TaskId) {
        self.calls.cancel(id);
        self.manager
            .functions
            .iter_mut()
            .for_each(|it| it.cancel(id));
    }

    /// When a sandbox or the host started a task, or `None` while the task still waits.
    pub fn began(&self, id: TaskId) -> Option<Instant> {
        let mut sandboxes = self.manager.sandboxes();
        let sandbox =
            sandboxes.find(|it| matches!(&it.state, State::Running(task, _) if task.id == id));
        sandbox.map(|it| it.since).or_else(|| self.calls.began(id))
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
        let (function, spills) = match reason {
            Reason::Spill { function, .. } => (
                self.manager.functions.get_mut(function),
                self.calls.spills(function),
            ),
            Reason::Outside(_) => (None, 0),
        };
        let outcome = match (outcome, function) {
            (
                CallOutcome::Returned {
                    request_id,
                    version,
                    duration,
                },
                function,
            ) => {
                if let Some(function) = function {
                    function
                        .costs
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
            (CallOutcome::Declined, Some(function)) => {
                function.declined = Some((Instant::now(), spills));
                return function.queue.push_back(task);
            }
            (CallOutcome::Declined, None) => return self.calls.push(task, reason),
        };
        self.manager.results.finished.push((task.id, outcome));
    }

    /// Starts every task and rewind that can start now. Returns the latest time to call again.
    pub fn dispatch(&mut self, channel: &mut Channel) -> Result<Option<Instant>> {
        let mut next_check = None;
        if self.manager.functions.iter().any(|it| !it.queue.is_empty()) {
            let costs =
                Vec::from_iter(self.manager.functions.iter().map(LocalFunction::live_costs));
            for index in 0..costs.len() {
                if self.place(index, &costs, channel)? {
                    // The decision changes as the running tasks get older.
                    let again = Instant::now()
                        + (costs[index].task / 8)
                            .max(costs[index].init / 32)
                            .max(MIN_INTERVAL);
                    next_check = next_check.into_iter().chain([again]).min();
                }
            }
        }
        self.calls.send(channel)?;
        Ok(next_check
            .into_iter()
            .chain(self.rewind_in_background())
            .min())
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
        match function
            .start_failure
            .take_if(|it| matches!(it, StartFailure::InitFailed(_)))
        {
            Some(StartFailure::InitFailed(error)) => {
                let outcome = TaskOutcome::Raised { error };
                self.manager.results.finished.push((task.id, outcome));
            }
            _ => self
                .calls
                .push(task, Reason::Outside(CallKind::RequestResponse)),
        }
    }

    fn backlog(&self, index: usize, all_costs: &[Costs]) -> Backlog {
        let (manager, mut costs) = (&*self.manager, all_costs[index]);
        let function = &manager.functions[index];
        if costs.spill.is_zero() {
            costs.spill = costs.init
                / if manager.capacity.has_snapshot {
                    CLONES_PER_INIT
                } else {
                    1
                };
        }
        let functions = manager.functions.iter().zip(all_costs);
        let running = |(function, costs): (&LocalFunction, &Costs)| {
            f64::from(function.count(|it| matches!(it, State::Running(..)))) * costs.cpu_share
        };
        let (has_ready_sandbox, waiting) =
            (function.ready_sandbox().is_some(), function.queue.len());
        let is_declined = |(when, most): (Instant, usize)| {
            when.elapsed() < DECLINE_BACKOFF && self.calls.spills(index) >= most
        };
        let can_spill = !function.declined.is_some_and(is_declined) && self.calls.has_room();
        Backlog {
            waiting: waiting.try_into().unwrap_or(u32::MAX),
            sandboxes: function.count(|it| !matches!(it, State::Exiting | State::Exited)),
            starting: function.count(|it| matches!(it, State::Starting)),
            returning: function
                .count(|it| matches!(it, State::Finishing | State::Used | State::Rewinding)),
            free_cpus: f64::from(manager.capacity.cpus) - functions.map(running).sum::<f64>(),
            inits: manager.inits(),
            can_grow: manager.can_grow(index),
            free_host_cpus: can_spill.then(|| f64::from(self.free_host_cpus) - self.calls.cpus()),
            has_ready_sandbox,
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
            let Costs { rewind, init, .. } = function.costs;
            let rewind = if rewind.is_zero() {
                init / REWINDS_PER_INIT
            } else {
                rewind
            };
            for sandbox in function
                .sandboxes
                .iter_mut()
                .filter(|it| matches!(it.state, State::Used))
            {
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
