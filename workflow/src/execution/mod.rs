//! Runs a state machine.
//!
//! The machine, each branch and each iteration is a [`Runner`]. Runners take turns at one step
//! each and never call one another, so nesting uses no stack.

mod fan;
mod items;
mod recorder;
mod recovery;
mod runner;
mod scheduler;
mod step;
mod task;

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use crate::failure::{Failure, Fault};
use crate::scope::{Context, Globals};
use crate::value::Value;
use crate::{Environment, MAX_TRANSITIONS, Payload, StateMachine, TaskId, TaskOutcome};
use recorder::Recorder;
use runner::Runner;
use scheduler::Scheduler;
use step::Run;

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
}

impl Execution {
    /// An execution that has yet to enter its first state.
    pub fn new(machine: Rc<StateMachine>, context: Context, input: Payload) -> Self {
        let mut scheduler = Scheduler::default();
        let input = Value::raw(input, None).unwrap_or_else(|error| {
            scheduler.outcome = Some(Fault::from(error).into());
            Value::Null
        });
        scheduler.spawn(|id| Runner::root(id, machine.start, input.clone()));
        Self {
            recorder: Recorder::new(context.records_data),
            globals: Globals::new(context, input, machine.timeout()),
            machine,
            scheduler,
        }
    }

    /// Runs until every branch waits, or until a limit on steps or time is reached, in which case
    /// `until` is the current time. After the execution has ended, it returns the same outcome
    /// again.
    pub fn advance(&mut self, env: &mut dyn Environment) -> Progress {
        let timeout = self.globals.timeout;
        let began = env.elapsed();
        let mut run = self.run(env);
        for steps in 0.. {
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

    /// Takes a call's outcome, which has its effect at the next advance.
    pub fn finish_task(&mut self, id: TaskId, outcome: TaskOutcome) {
        self.scheduler.finish_task(id, outcome);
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
            env: RefCell::new(env),
        }
    }
}
