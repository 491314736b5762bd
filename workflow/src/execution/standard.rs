//! What a Standard execution can do besides: be saved, be resumed, and take news of callbacks.

use std::rc::Rc;
use std::time::Duration;

use super::Execution;
use super::restoring::{Saved, damaged, data_of};
use super::runner::{Activity, Runner};
use super::saving::{Counts, Saver};
use super::scheduler::Signal;
use crate::durable::{Delivery, MAX_TIMERS, Resumption, Step, Timer};
use crate::failure::Fault;
use crate::{Context, Environment, MachineType, StateMachine};

impl Execution {
    /// A Standard execution, as its journal has it.
    pub fn resume(
        machine: Rc<StateMachine>,
        context: Context,
        from: Resumption,
        env: &mut dyn Environment,
    ) -> Self {
        let input = data_of(&from.input);
        let (mut this, root) = Self::unstarted(machine, MachineType::Standard, context, input);
        this.globals.redrive = from.redrive;
        let redriven = from.redrive.map_or(Duration::ZERO, |it| it.at);
        this.globals.timeout = this.globals.timeout.saturating_add(redriven);
        this.saver = Some(Saver::after(&from.parts, from.token_prefix.clone(), from.taken).into());
        if let Err(fault) = this.restore(root, &from, env) {
            this.fail(fault);
        }
        for delivery in from.deliveries {
            this.deliver(env, delivery);
        }
        this
    }

    fn restore(
        &mut self,
        mut root: Runner,
        from: &Resumption,
        env: &mut dyn Environment,
    ) -> Result<(), Fault> {
        let mut run = self.run(env);
        let saved = Saved::new(from, run.states);
        let counts: Counts = saved.part("", "counts")?.unwrap_or_default();
        if !counts.are_plausible() {
            return Err(damaged("", "counts"));
        }
        run.recorder.resume(&counts, from.last_event);
        run.scheduler.transitions = counts.transitions;
        if from.parts.contains_key("at") {
            return run.restore(root, &saved);
        }
        if saved.is_redrive {
            root.last_event = from.last_event;
        }
        run.note_change(&root);
        run.scheduler.spawn(root);
        Ok(())
    }

    /// Takes news for a callback. A delivery out of turn is left for the next resumption.
    pub fn deliver(&mut self, env: &mut dyn Environment, delivery: Delivery) {
        let mut run = self.run(env);
        let is_next = |it: &&mut &mut Saver| delivery.number.checked_sub(1) == Some(it.step.taken);
        let Some(saver) = run.saver.as_mut().filter(is_next) else {
            return;
        };
        saver.step.taken = delivery.number;
        let waiting = run.scheduler.callbacks.get(&delivery.token).copied();
        let waiting = waiting.filter(|_| run.scheduler.outcome.is_none());
        if let Some(runner) = waiting.and_then(|id| run.scheduler.take(id)) {
            run.step(runner, Signal::News(delivery.news));
            run.hand_over();
        }
    }

    /// Whether any runner has taken a turn since the last [`Self::save`].
    pub fn has_changed(&self) -> bool {
        (self.saver.as_ref()).is_some_and(|it| !it.changed_runners.is_empty())
    }

    /// Whether any call has begun, and has neither an outcome nor been cancelled.
    pub fn has_running_tasks(&self) -> bool {
        self.scheduler.has_running_tasks()
    }

    /// Whether it only waits for timers and callbacks, and so needs no memory once it is saved.
    pub fn is_idle(&self) -> bool {
        let scheduler = &self.scheduler;
        !scheduler.has_running_tasks() && !scheduler.has_signals() && scheduler.outcome.is_none()
    }

    /// The changes since the last call. If the state is too large to save, the next advance fails
    /// the execution, and cancels the tasks that it has begun.
    pub fn save(&mut self) -> Step {
        let (Some(saver), scheduler) = (&mut self.saver, &mut self.scheduler) else {
            return Step::default();
        };
        let states = &self.machine.states;
        for id in std::mem::take(&mut saver.changed_runners) {
            if let Some(runner) = scheduler.runner(id) {
                saver.save_runner(runner, &states[runner.visit.state.0]);
            }
        }
        saver.set("", "counts", &self.recorder.counts(scheduler.transitions));
        let (mut step, fault) = saver.take_step();
        let timer = |(at, runner): (Duration, &Runner)| {
            let is_retry = matches!(runner.activity, Activity::BackingOff);
            (is_retry || matches!(runner.activity, Activity::Waiting(_))).then(|| Timer {
                state: states[runner.visit.state.0].name.clone(),
                at,
                is_retry,
            })
        };
        step.timers = Vec::from_iter(scheduler.sleepers().take(MAX_TIMERS).filter_map(timer));
        step.wake = match saver.has_held_task || scheduler.has_signals() {
            true => Duration::ZERO,
            false => scheduler.next_alarm().unwrap_or(Duration::MAX),
        };
        step.wake = step.wake.min(self.globals.timeout);
        if let Some(fault) = fault {
            self.fail(fault);
        }
        step
    }
}
