//! The strands of an execution, and whose turn is next.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use super::Outcome;
use super::strand::{Strand, StrandId};
use crate::failure::Failure;
use crate::value::Value;
use crate::{TaskId, TaskOutcome};

/// Why a strand has a turn. It may have moved on since the signal was sent.
pub enum Signal {
    Enter,
    Alarm(Duration),
    TaskFinished(TaskId, TaskOutcome),
    ChildEnded(Ending),
}

pub struct Ending {
    pub child: StrandId,
    pub result: Result<Value, Failure>,
    pub last_event: u64,
}

#[derive(Default)]
pub struct Agenda {
    /// All but the one that is taking a step.
    strands: BTreeMap<StrandId, Box<Strand>>,
    signals: VecDeque<(StrandId, Signal)>,
    alarms: BTreeSet<(Duration, StrandId)>,
    tasks: BTreeMap<TaskId, StrandId>,
    strands_made: u64,
    tasks_made: u64,
    pub transitions: u64,
    pub outcome: Option<Outcome>,
}

impl Agenda {
    pub fn spawn(&mut self, make: impl FnOnce(StrandId) -> Strand) -> StrandId {
        let id = StrandId(self.strands_made);
        self.strands_made += 1;
        self.put_back(make(id).into());
        self.send(id, Signal::Enter);
        id
    }

    pub fn live_strands(&self) -> usize {
        self.strands.len()
    }

    pub fn take(&mut self, id: StrandId) -> Option<Box<Strand>> {
        self.strands.remove(&id)
    }

    /// Takes a strand that no other of those left encloses.
    pub fn take_oldest(&mut self) -> Option<Box<Strand>> {
        self.strands.pop_first().map(|(_, strand)| strand)
    }

    pub fn put_back(&mut self, strand: Box<Strand>) {
        self.strands.insert(strand.id, strand);
    }

    pub fn send(&mut self, to: StrandId, signal: Signal) {
        match signal {
            // At once, so that no sibling starts a task between a failure and its cancellation.
            Signal::ChildEnded(_) => self.signals.push_front((to, signal)),
            _ => self.signals.push_back((to, signal)),
        }
    }

    pub fn next_turn(&mut self, now: Duration) -> Option<(Box<Strand>, Signal)> {
        // Behind the others, so that a task that has finished does not time out.
        while let Some(&(at, id)) = self.alarms.first().filter(|(at, _)| *at <= now) {
            self.alarms.pop_first();
            self.send(id, Signal::Alarm(at));
        }
        loop {
            let (id, signal) = self.signals.pop_front()?;
            if let Some(strand) = self.take(id) {
                return Some((strand, signal));
            }
        }
    }

    pub fn next_alarm(&self) -> Option<Duration> {
        self.alarms.first().map(|(at, _)| *at)
    }

    pub fn set_alarm(&mut self, strand: &mut Strand, at: Option<Duration>) {
        if let Some(old) = std::mem::replace(&mut strand.alarm, at) {
            self.alarms.remove(&(old, strand.id));
        }
        self.alarms.extend(at.map(|at| (at, strand.id)));
    }

    pub fn begin_task(&mut self, strand: StrandId) -> TaskId {
        self.tasks_made += 1;
        let id = TaskId(self.tasks_made);
        self.tasks.insert(id, strand);
        id
    }

    pub fn finish_task(&mut self, id: TaskId, outcome: TaskOutcome) {
        if let Some(strand) = self.tasks.remove(&id) {
            self.send(strand, Signal::TaskFinished(id, outcome));
        }
    }

    /// Gives whether it was still running.
    pub fn forget_task(&mut self, id: TaskId) -> bool {
        self.tasks.remove(&id).is_some()
    }

    pub fn drop_signals(&mut self) {
        self.signals.clear();
    }
}
