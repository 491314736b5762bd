//! Runs a state machine.
//!
//! The machine, each branch and each iteration is a [`Strand`]. Strands take turns at one step
//! each and never call one another, so nesting uses no stack.

mod agenda;
mod fan;
mod items;
mod recorder;
mod recovery;
mod step;
mod strand;
mod task;

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use crate::failure::{Failure, Fault};
use crate::scope::{Context, Globals};
use crate::value::Value;
use crate::{Environment, MAX_TRANSITIONS, Payload, StateMachine, TaskId, TaskOutcome};
use agenda::Agenda;
use recorder::Recorder;
use step::Run;
use strand::Strand;

/// After either, `advance` lets its caller see to other things.
const STEPS_PER_ADVANCE: usize = 2_000;
const TIME_PER_ADVANCE: Duration = Duration::from_millis(10);

/// Where an execution stands.
#[derive(Clone, Debug)]
pub enum Progress {
    /// Advance it again when a task finishes, or at `until`.
    Waiting {
        /// In terms of [`Environment::elapsed`]; at most the time-out.
        until: Duration,
    },
    /// It has ended, and none of its tasks is still running.
    Done(Outcome),
}

/// How an execution ended.
#[derive(Clone, Debug)]
pub enum Outcome {
    /// With this output, which is valid JSON.
    Succeeded(Payload),
    /// With an error that nothing caught.
    Failed(Failure),
    /// At the machine's time-out.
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
    agenda: Agenda,
    recorder: Recorder,
}

impl Execution {
    /// An execution that has yet to enter its first state.
    pub fn new(machine: Rc<StateMachine>, context: Context, input: Payload) -> Self {
        let mut agenda = Agenda::default();
        let input = Value::raw(input, None).unwrap_or_else(|error| {
            agenda.outcome = Some(Fault::from(error).into());
            Value::Null
        });
        agenda.spawn(|id| Strand::root(id, machine.start, input.clone()));
        Self {
            recorder: Recorder::new(context.records_data),
            globals: Globals::new(context, input, machine.timeout()),
            machine,
            agenda,
        }
    }

    /// Runs until all that is left waits, or for a bounded number of steps, after which `until` is
    /// now. Once it is done, it gives the same outcome again.
    pub fn advance(&mut self, env: &mut dyn Environment) -> Progress {
        let timeout = self.globals.timeout;
        let began = env.elapsed();
        let mut run = self.run(env);
        for steps in 0.. {
            let now = run.elapsed();
            if now >= timeout {
                run.agenda.outcome.get_or_insert(Outcome::TimedOut);
            }
            if run.agenda.transitions > MAX_TRANSITIONS {
                let fault = Fault::runtime(format!(
                    "The execution made more than {MAX_TRANSITIONS} transitions."
                ));
                run.agenda.outcome.get_or_insert(fault.into());
            }
            if let Some(outcome) = run.agenda.outcome.clone() {
                run.cancel_all();
                return Progress::Done(outcome);
            }
            if steps == STEPS_PER_ADVANCE
                || (steps > 0 && now.saturating_sub(began) >= TIME_PER_ADVANCE)
            {
                return Progress::Waiting { until: now };
            }
            match run.agenda.next_turn(now) {
                Some((strand, signal)) => run.step(strand, signal),
                None => break,
            }
        }
        Progress::Waiting {
            until: self.agenda.next_alarm().unwrap_or(timeout).min(timeout),
        }
    }

    /// Takes a call's outcome, which has its effect at the next advance.
    pub fn finish_task(&mut self, id: TaskId, outcome: TaskOutcome) {
        self.agenda.finish_task(id, outcome);
    }

    /// Cancels every task. Unless it was done, it has then failed with `States.Aborted`.
    pub fn abort(&mut self, env: &mut dyn Environment) {
        self.agenda
            .outcome
            .get_or_insert(Outcome::Failed(Failure::new(Some("States.Aborted"), None)));
        self.run(env).cancel_all();
    }

    fn run<'a>(&'a mut self, env: &'a mut dyn Environment) -> Run<'a> {
        Run {
            states: &self.machine.states,
            globals: &self.globals,
            agenda: &mut self.agenda,
            recorder: &mut self.recorder,
            env: RefCell::new(env),
        }
    }
}
