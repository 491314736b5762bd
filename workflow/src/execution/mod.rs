//! Runs a state machine.
//!
//! The machine, each branch and each iteration is a [`Runner`]. Runners take turns at one step
//! each and never call one another, so nesting uses no stack.

mod callback;
mod children;
mod fan;
mod items;
mod recorder;
mod recovery;
mod restoring;
mod runner;
mod saving;
mod scheduler;
mod standard;
mod step;
mod task;
mod trial;

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use crate::failure::{Failure, Fault};
use crate::history::Limits;
use crate::scope::{Context, Globals};
use crate::value::Value;
use crate::{
    Environment, MAX_TRANSITIONS, MachineType, Payload, StateMachine, TaskId, TaskOutcome,
};
use recorder::Recorder;
use restoring::data_of;
use runner::{Activity, Runner};
use saving::Saver;
use scheduler::Scheduler;
use step::Run;
use trial::Inspection;
pub use trial::Trial;

/// `advance` returns after this many steps or this much time, so its caller can do other work.
const STEPS_PER_ADVANCE: usize = 2_000;
const TIME_PER_ADVANCE: Duration = Duration::from_millis(10);

/// Where an execution stands.
#[derive(Clone, Debug)]
pub enum Progress {
    /// Advance it again when a task finishes, or at `until`.
    Waiting {
        /// The time on the clock of [`Environment::elapsed`]. It is never after the time-out.
        until: Duration,
    },
    /// It has ended, and none of its tasks is still running.
    Done(Outcome),
}

/// How an execution ended.
#[derive(Clone, Debug)]
pub enum Outcome {
    /// It succeeded with this output, which is valid JSON.
    Succeeded(Payload),
    /// It failed with an error that nothing caught.
    Failed(Failure),
    /// It reached the machine's time-out.
    TimedOut,
}

impl From<Fault> for Outcome {
    fn from(fault: Fault) -> Self {
        Self::Failed(Failure::new(Some(fault.error), Some(&fault.cause)))
    }
}

/// One run of a state machine.
pub struct Execution {
    machine: Rc<StateMachine>,
    globals: Globals,
    scheduler: Scheduler,
    recorder: Recorder,
    saver: Option<Box<Saver>>,
    inspection: Option<Box<Inspection>>,
}

impl Execution {
    /// An Express execution that has yet to enter its first state.
    pub fn new(machine: Rc<StateMachine>, context: Context, input: Payload) -> Self {
        let input = Value::raw(input, None).map_err(Fault::from);
        let (mut this, root) = Self::unstarted(machine, MachineType::Express, context, input);
        this.scheduler.spawn(root);
        this
    }

    /// An execution of the first state alone. Its output is the response of TestState.
    pub fn trial(machine: Rc<StateMachine>, context: Context, trial: Trial) -> Self {
        let (input, retriers) = (
            data_of(&trial.input),
            machine.states[machine.start.0].retriers.len(),
        );
        let (mut this, mut root) = Self::unstarted(machine, MachineType::Express, context, input);
        let prepare = || {
            this.globals.given_context = trial.context.as_deref().map(data_of).transpose()?;
            this.inspection = Some(Inspection::begin(trial, &mut root, retriers)?.into());
            Ok(())
        };
        if let Err(fault) = prepare() {
            this.fail(fault);
        }
        this.scheduler.spawn(root);
        this
    }

    /// An execution with no runner, and the root runner for it.
    fn unstarted(
        machine: Rc<StateMachine>,
        of_type: MachineType,
        context: Context,
        input: Result<Value, Fault>,
    ) -> (Self, Runner) {
        let mut scheduler = Scheduler::default();
        let input = input.unwrap_or_else(|fault| {
            scheduler.outcome = Some(fault.into());
            Value::Null
        });
        let root = Runner::root(scheduler.new_runner_id(), machine.start, input.clone());
        let this = Self {
            recorder: Recorder::new(context.records_data, Limits::of(of_type)),
            globals: Globals::new(context, input, machine.timeout(of_type)),
            saver: None,
            inspection: None,
            machine,
            scheduler,
        };
        (this, root)
    }

    fn fail(&mut self, fault: Fault) {
        self.scheduler.outcome.get_or_insert(fault.into());
    }

    /// Runs until every branch waits, or until a limit on steps or time is reached, in which case
    /// `until` is the current time. After the execution has ended, it returns the same outcome
    /// again.
    pub fn advance(&mut self, env: &mut dyn Environment) -> Progress {
        let timeout = self.globals.timeout;
        let began = env.elapsed();
        let mut run = self.run(env);
        for steps in 0.. {
            run.hand_over();
            let now = run.elapsed();
            if now >= timeout {
                run.scheduler.outcome.get_or_insert(Outcome::TimedOut);
            }
            if run.scheduler.transitions > MAX_TRANSITIONS {
                let cause = format!("The execution made more than {MAX_TRANSITIONS} transitions.");
                let fault = Fault::runtime(cause);
                run.scheduler.outcome.get_or_insert(fault.into());
            }
            if let Some(outcome) = run.scheduler.outcome.clone() {
                run.cancel_all();
                return Progress::Done(outcome);
            }
            if steps == STEPS_PER_ADVANCE
                || (steps > 0 && now.saturating_sub(began) >= TIME_PER_ADVANCE)
            {
                return Progress::Waiting { until: now };
            }
            match run.scheduler.next_turn(now) {
                Some((runner, signal)) => run.step(runner, signal),
                None => break,
            }
        }
        let until = self.scheduler.next_alarm().unwrap_or(timeout).min(timeout);
        Progress::Waiting { until }
    }

    /// How it has ended, if it has.
    pub fn outcome(&self) -> Option<Outcome> {
        self.scheduler.outcome.clone()
    }

    /// Takes a call's outcome, which has its effect at the next advance.
    pub fn finish_task(&mut self, id: TaskId, outcome: TaskOutcome) {
        self.scheduler.finish_task(id, outcome);
    }

    /// Records that a running call was cut short for `cause`, and that the caller makes it again.
    pub fn record_repeat(&mut self, env: &mut dyn Environment, id: TaskId, cause: &str) {
        let mut run = self.run(env);
        let runner = run.scheduler.runner_of(id);
        let Some(mut runner) = runner.and_then(|it| run.scheduler.take(it)) else {
            return;
        };
        let activity = std::mem::take(&mut runner.activity);
        if let (Activity::Calling(calling), Ok(task)) = (&activity, run.task(&runner)) {
            run.record_repeat(&mut runner, task, calling, cause);
        }
        runner.activity = activity;
        run.note_change(&runner);
        run.scheduler.put_back(runner);
    }

    /// Cancels every task. Unless it was done, it has then failed with `States.Aborted`.
    pub fn abort(&mut self, env: &mut dyn Environment) {
        let aborted = Outcome::Failed(Failure::new(Some("States.Aborted"), None));
        self.scheduler.outcome.get_or_insert(aborted);
        self.run(env).cancel_all();
    }

    fn run<'a>(&'a mut self, env: &'a mut dyn Environment) -> Run<'a> {
        Run {
            states: &self.machine.states,
            globals: &self.globals,
            scheduler: &mut self.scheduler,
            recorder: &mut self.recorder,
            saver: self.saver.as_deref_mut(),
            inspection: self.inspection.as_deref_mut(),
            env: RefCell::new(env),
        }
    }
}
