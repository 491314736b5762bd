//! The tasks that the host runs.

use std::collections::{HashMap, VecDeque};
use std::time::Instant;

use fcfaas_protocol::workflow::{Call, CallKind, MAX_CALLS, Report};
use fcfaas_workflow::TaskId;

use super::sandbox_handle::Task;
use crate::channel::Channel;
use crate::error::Result;

#[derive(Default)]
pub(super) struct Calls {
    waiting: VecDeque<(Task, Reason)>,
    open: HashMap<TaskId, Open>,
    /// Cancelled calls that have yet to be reported to the host.
    abandoned: Vec<TaskId>,
}

/// Why a task is with the host.
#[derive(Clone, Copy)]
pub(super) enum Reason {
    /// Only the host can run the task.
    Outside(CallKind),
    /// The task left this function's backlog, and is expected to use this many host processors.
    Spill { function: usize, cpus: f64 },
}

pub(super) struct Open {
    pub task: Task,
    pub reason: Reason,
    pub since: Instant,
}

impl Calls {
    pub fn push(&mut self, task: Task, reason: Reason) {
        self.waiting.push_back((task, reason));
    }

    /// Whether another call would be sent without waiting.
    pub fn has_room(&self) -> bool {
        self.open.len() + self.waiting.len() < MAX_CALLS
    }

    /// The reasons of the calls that are open or next to be sent.
    fn reasons(&self) -> impl Iterator<Item = Reason> {
        let waiting = self.waiting.iter().take(MAX_CALLS).map(|it| it.1);
        self.open.values().map(|it| it.reason).chain(waiting)
    }

    /// How many of the host's processors the spilled tasks are expected to use.
    pub fn cpus(&self) -> f64 {
        let cpus = |reason| match reason {
            Reason::Spill { cpus, .. } => cpus,
            Reason::Outside(_) => 0.0,
        };
        self.reasons().map(cpus).sum()
    }

    /// How many tasks the function with this index has spilled.
    pub fn spills(&self, index: usize) -> usize {
        let is_own =
            |it: &Reason| matches!(it, Reason::Spill { function, .. } if *function == index);
        self.reasons().filter(is_own).count()
    }

    pub fn began(&self, id: TaskId) -> Option<Instant> {
        Some(self.open.get(&id)?.since)
    }

    pub fn cancel(&mut self, id: TaskId) {
        self.waiting.retain(|(task, _)| task.id != id);
        self.abandoned.extend(self.open.remove(&id).map(|_| id));
    }

    /// Removes an answered call. Returns `None` if it has been cancelled.
    pub fn close(&mut self, number: u64) -> Option<Open> {
        self.open.remove(&TaskId(number))
    }

    pub fn send(&mut self, channel: &mut Channel) -> Result<()> {
        let mut has_sent = !self.abandoned.is_empty();
        for id in self.abandoned.drain(..) {
            channel.send(&Report::Abandon(id.0).into(), &[])?;
        }
        while self.open.len() < MAX_CALLS
            && let Some((task, reason)) = self.waiting.pop_front()
        {
            let call = Call {
                number: task.id.0,
                function: task.function.clone(),
                client_context: task.client_context.clone(),
                kind: match reason {
                    Reason::Outside(kind) => kind,
                    Reason::Spill { .. } => CallKind::Spill,
                },
            };
            channel.send(&Report::Call(call).into(), task.event.bytes())?;
            self.open.insert(
                task.id,
                Open {
                    since: Instant::now(),
                    task,
                    reason,
                },
            );
            has_sent = true;
        }
        if has_sent { channel.flush() } else { Ok(()) }
    }
}
