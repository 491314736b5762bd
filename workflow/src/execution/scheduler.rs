//! Schedules the runners of an execution.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::time::Duration;

use super::Outcome;
use super::runner::{Runner, RunnerId};
use crate::durable::News;
use crate::failure::Failure;
use crate::value::Value;
use crate::{TaskId, TaskOutcome};

/// The reason to run a runner. The runner may have changed its activity since the signal was sent.
pub enum Signal {
    Enter,
    Alarm(Duration),
    TaskFinished(TaskId, TaskOutcome),
    ChildEnded(Ending),
    News(News),
    /// The runner has been restored, for a redrive or not.
    Resume(bool),
}

pub struct Ending {
    pub child: RunnerId,
    pub result: Result<Value, Failure>,
    pub last_event: u64,
}

#[derive(Default)]
pub struct Scheduler {
    /// Every live runner, except the one that is taking a step.
    runners: BTreeMap<RunnerId, Box<Runner>>,
    signals: VecDeque<(RunnerId, Signal)>,
    alarms: BTreeSet<(Duration, RunnerId)>,
    tasks: BTreeMap<TaskId, RunnerId>,
    /// The runner that waits for each task token.
    pub callbacks: HashMap<String, RunnerId>,
    runners_made: u64,
    tasks_made: u64,
    pub transitions: u64,
    pub outcome: Option<Outcome>,
}

impl Scheduler {
    pub fn new_runner_id(&mut self) -> RunnerId {
        self.runners_made += 1;
        RunnerId(self.runners_made)
    }

    pub fn spawn(&mut self, runner: Runner) {
        self.send(runner.id, Signal::Enter);
        self.put_back(runner.into());
    }

    pub fn runner(&mut self, id: RunnerId) -> Option<&mut Runner> {
        self.runners.get_mut(&id).map(|it| &mut **it)
    }

    /// The runners that have an alarm, earliest first.
    pub fn sleepers(&self) -> impl Iterator<Item = (Duration, &Runner)> {
        let alarms = self.alarms.iter();
        alarms.filter_map(|(at, id)| Some((*at, &**self.runners.get(id)?)))
    }

    /// The turn of a parent whose child has just ended.
    pub fn next_handover(&mut self) -> Option<(Box<Runner>, Signal)> {
        let is_ending = |(_, signal): &mut (_, Signal)| matches!(signal, Signal::ChildEnded(_));
        let (id, signal) = self.signals.pop_front_if(is_ending)?;
        Some((self.take(id)?, signal))
    }

    pub fn has_signals(&self) -> bool {
        !self.signals.is_empty()
    }

    pub fn has_running_tasks(&self) -> bool {
        !self.tasks.is_empty()
    }

    pub fn runner_of(&self, task: TaskId) -> Option<RunnerId> {
        self.tasks.get(&task).copied()
    }

    pub fn live_runners(&self) -> usize {
        self.runners.len()
    }

    pub fn take(&mut self, id: RunnerId) -> Option<Box<Runner>> {
        self.runners.remove(&id)
    }

    /// Removes the oldest runner. No remaining runner encloses it.
    pub fn take_oldest(&mut self) -> Option<Box<Runner>> {
        self.runners.pop_first().map(|(_, runner)| runner)
    }

    pub fn put_back(&mut self, runner: Box<Runner>) {
        self.runners.insert(runner.id, runner);
    }

    pub fn send(&mut self, to: RunnerId, signal: Signal) {
        match signal {
            // Handle this first, so that no sibling starts a task between a failure and its
            // cancellation.
            Signal::ChildEnded(_) => self.signals.push_front((to, signal)),
            _ => self.signals.push_back((to, signal)),
        }
    }

    pub fn next_turn(&mut self, now: Duration) -> Option<(Box<Runner>, Signal)> {
        // Alarms queue behind other signals, so that a task that has finished does not time out.
        while let Some(&(at, id)) = self.alarms.first().filter(|(at, _)| *at <= now) {
            self.alarms.pop_first();
            self.send(id, Signal::Alarm(at));
        }
        loop {
            let (id, signal) = self.signals.pop_front()?;
            if let Some(runner) = self.take(id) {
                return Some((runner, signal));
            }
        }
    }

    pub fn next_alarm(&self) -> Option<Duration> {
        self.alarms.first().map(|(at, _)| *at)
    }

    pub fn set_alarm(&mut self, runner: &mut Runner, at: Option<Duration>) {
        if let Some(old) = std::mem::replace(&mut runner.alarm, at) {
            self.alarms.remove(&(old, runner.id));
        }
        self.alarms.extend(at.map(|at| (at, runner.id)));
    }

    pub fn begin_task(&mut self, runner: RunnerId) -> TaskId {
        self.tasks_made += 1;
        let id = TaskId(self.tasks_made);
        self.tasks.insert(id, runner);
        id
    }

    pub fn finish_task(&mut self, id: TaskId, outcome: TaskOutcome) {
        if let Some(runner) = self.tasks.remove(&id) {
            self.send(runner, Signal::TaskFinished(id, outcome));
        }
    }

    /// Stops tracking a task, and returns whether it was still running.
    pub fn forget_task(&mut self, id: TaskId) -> bool {
        self.tasks.remove(&id).is_some()
    }

    pub fn drop_signals(&mut self) {
        self.signals.clear();
    }
}
