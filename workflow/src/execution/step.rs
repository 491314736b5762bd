//! One turn of a strand: entering a state, attempting it, and leaving it.

use std::cell::RefCell;
use std::mem;
use std::time::Duration;

use super::Outcome;
use super::agenda::{Agenda, Ending, Signal};
use super::recorder::Recorder;
use super::strand::{Activity, Strand, Visit};
use crate::failure::{Failure, Fault, NO_CHOICE_MATCHED};
use crate::history::Kind;
use crate::model::{Action, Exit, ResultPath, State, StateId};
use crate::scope::{Globals, Scope};
use crate::template::apply;
use crate::value::{Value, ValueError};
use crate::{Environment, setting};

/// AWS refuses a longer wait, which would otherwise only meet the time-out.
const MAX_WAIT: Duration = Duration::from_secs(i32::MAX as u64);

/// An execution, while it has its environment.
pub struct Run<'a> {
    pub states: &'a [State],
    pub globals: &'a Globals,
    pub agenda: &'a mut Agenda,
    pub recorder: &'a mut Recorder,
    pub env: RefCell<&'a mut dyn Environment>,
}

/// What a strand does after a step.
pub enum Then {
    Waits,
    Leaves {
        output: Value,
        next: Option<StateId>,
    },
}

/// Why an attempt at a state failed.
pub enum Setback {
    Fault(Fault),
    /// A function's, a Fail state's or a child's.
    Failure(Failure),
    MissedHeartbeat(Failure),
}

impl From<Fault> for Setback {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

impl From<ValueError> for Setback {
    fn from(error: ValueError) -> Self {
        Self::Fault(error.into())
    }
}

impl<'a> Run<'a> {
    pub fn step(&mut self, mut strand: Box<Strand>, signal: Signal) {
        let stepped = self
            .react(&mut strand, signal)
            .or_else(|setback| self.recover(&mut strand, setback));
        match stepped {
            Ok(Then::Waits) => self.agenda.put_back(strand),
            Ok(Then::Leaves {
                output,
                next: Some(next),
            }) => {
                strand.visit = Visit::new(next, output);
                self.agenda.send(strand.id, Signal::Enter);
                self.agenda.put_back(strand);
            }
            Ok(Then::Leaves { output, next: None }) => self.end(&strand, Ok(output)),
            Err(failure) => self.end(&strand, Err(failure)),
        }
    }

    fn react(&mut self, strand: &mut Strand, signal: Signal) -> Result<Then, Setback> {
        let is_due = matches!(signal, Signal::Alarm(at) if strand.alarm == Some(at));
        if is_due {
            self.agenda.set_alarm(strand, None);
        }
        match (mem::take(&mut strand.activity), signal) {
            (Activity::Ready, Signal::Enter) => self.enter(strand),
            (Activity::BackingOff, _) if is_due => self.attempt(strand),
            (Activity::Waiting(input), _) if is_due => {
                Ok(self.leave(strand, &self.state(strand).exit, input)?)
            }
            (Activity::Calling(calling), _) if is_due => self.check_time(strand, calling),
            (Activity::Calling(calling), Signal::TaskFinished(id, outcome)) if id == calling.id => {
                self.finish_call(strand, &calling, outcome)
            }
            (Activity::Fanning(fan), Signal::ChildEnded(ending)) => {
                self.collect(strand, fan, ending)
            }
            (activity, _) => {
                strand.activity = activity;
                Ok(Then::Waits)
            }
        }
    }

    fn enter(&mut self, strand: &mut Strand) -> Result<Then, Setback> {
        let state = self.state(strand);
        strand.visit.entered = self.elapsed();
        strand.visit.entered_event = self.recorder.next_id();
        let failure = match &state.action {
            Action::Fail { .. } => Some(self.failure_of_fail_state(strand)),
            _ => None,
        };
        let (depth, item, input) = (strand.depth, strand.item, strand.visit.input.clone());
        self.record(strand, |recorder| Kind::Entered {
            of_type: state.of_type,
            name: state.name.clone(),
            depth,
            item,
            input: recorder.data(&input),
            error: failure
                .as_ref()
                .and_then(|failure| failure.as_ref().ok()?.error.clone()),
        });
        match failure {
            Some(failure) => {
                self.agenda.transitions += 1;
                Err(Setback::Failure(failure?))
            }
            None => self.attempt(strand),
        }
    }

    fn failure_of_fail_state(&self, strand: &Strand) -> Result<Failure, Fault> {
        let Action::Fail { error, cause } = &self.state(strand).action else {
            return Ok(Failure::new(None, None));
        };
        let text = |setting| setting::optional(setting, &strand.visit.input, &self.scope(strand));
        Ok(Failure::new(
            text(error)?.as_deref(),
            text(cause)?.as_deref(),
        ))
    }

    fn attempt(&mut self, strand: &mut Strand) -> Result<Then, Setback> {
        self.agenda.transitions += 1;
        let state = self.state(strand);
        let scope = self.scope(strand);
        let input = apply(
            state.input_path.as_ref(),
            strand.visit.input.clone(),
            &scope,
        )?;
        let arguments = apply(state.arguments.as_ref(), input.clone(), &scope)?;
        match &state.action {
            Action::Pass => Ok(self.leave(strand, &state.exit, arguments)?),
            Action::Fail { .. } => Err(Setback::Failure(self.failure_of_fail_state(strand)?)),
            Action::Task(task) => Ok(self.call(strand, task, &input, arguments)?),
            Action::Parallel(branches) => {
                self.start_parallel(strand, branches, arguments.within_limits()?)
            }
            Action::Map(map) => self.start_map(strand, map, input),
            Action::Choice(choices) => {
                for (rule, exit) in choices {
                    if rule.holds(&input, &scope)? {
                        return Ok(self.leave(strand, exit, input)?);
                    }
                }
                if state.exit.next.is_none() {
                    return Err(Fault::new(
                        NO_CHOICE_MATCHED,
                        "No rule matched, and there is no Default",
                    )
                    .into());
                }
                Ok(self.leave(strand, &state.exit, input)?)
            }
            Action::WaitFor(seconds) => {
                let delay = Duration::from_secs(seconds.evaluate(&input, &scope)?);
                Ok(self.wait(strand, delay, input)?)
            }
            Action::WaitUntil(time) => {
                let delay = time.evaluate(&input, &scope)?.duration_since(scope.now());
                Ok(self.wait(strand, delay.try_into().unwrap_or_default(), input)?)
            }
        }
    }

    fn wait(&mut self, strand: &mut Strand, delay: Duration, input: Value) -> Result<Then, Fault> {
        if delay > MAX_WAIT {
            return Err(Fault::runtime("The wait is too long"));
        }
        Ok(self.sleep(strand, Some(delay), Activity::Waiting(input)))
    }

    /// Leaves the strand in `activity`, with an alarm after `delay`.
    pub fn sleep(
        &mut self,
        strand: &mut Strand,
        delay: Option<Duration>,
        activity: Activity,
    ) -> Then {
        let alarm = delay.map(|delay| self.elapsed().saturating_add(delay));
        self.agenda.set_alarm(strand, alarm);
        strand.activity = activity;
        Then::Waits
    }

    /// Makes the output and assigns the variables. All of it sees their old values.
    pub fn leave(
        &mut self,
        strand: &mut Strand,
        exit: &Exit,
        result: Value,
    ) -> Result<Then, Fault> {
        let scope = Scope {
            outcome: Some(&result),
            ..self.scope(strand)
        };
        let mut assigned = Vec::with_capacity(exit.assign.len());
        for (name, template) in &exit.assign {
            assigned.push((
                name.clone(),
                template.evaluate(&result, &scope)?.within_limits()?,
            ));
        }
        let selected = apply(exit.result_selector.as_ref(), result.clone(), &scope)?;
        let merged = match &exit.result_path {
            ResultPath::Replace => selected,
            ResultPath::Discard => strand.visit.input.clone(),
            ResultPath::At(place) => place.put(&strand.visit.input, selected)?,
        };
        let output = apply(exit.output.as_ref(), merged, &scope)?.within_limits()?;
        strand.variables.assign(&assigned)?;

        let state = self.state(strand);
        self.record(strand, |recorder| Kind::Exited {
            of_type: state.of_type,
            name: state.name.clone(),
            output: recorder.data(&output),
            assigned: recorder.variables(&assigned),
        });
        Ok(Then::Leaves {
            output,
            next: exit.next,
        })
    }

    fn end(&mut self, strand: &Strand, result: Result<Value, Failure>) {
        if let Some(parent) = strand.parent {
            let ending = Ending {
                child: strand.id,
                result,
                last_event: strand.last_event,
            };
            return self.agenda.send(parent, Signal::ChildEnded(ending));
        }
        self.agenda.outcome = Some(match result.map(|output| output.to_valid_payload()) {
            Ok(Ok(output)) => Outcome::Succeeded(output),
            Ok(Err(error)) => Outcome::Failed(self.locate(strand, &error.into())),
            // An expression that the time-out cut short.
            Err(_) if self.elapsed() >= self.globals.timeout => Outcome::TimedOut,
            Err(failure) => Outcome::Failed(failure),
        });
    }

    pub fn state(&self, strand: &Strand) -> &'a State {
        &self.states[strand.visit.state.0]
    }

    pub fn elapsed(&self) -> Duration {
        self.env.borrow().elapsed()
    }

    pub fn scope<'s>(&'s self, strand: &'s Strand) -> Scope<'s> {
        let state = self.state(strand);
        Scope {
            world: &self.env,
            globals: self.globals,
            variables: &strand.variables,
            state: &state.name,
            entered: strand.visit.entered,
            retry_count: state
                .of_type
                .does_work()
                .then(|| strand.visit.retries.iter().sum()),
            input: &strand.visit.input,
            outcome: None,
            item: None,
        }
    }

    /// Records an event that the strand's next one follows from.
    pub fn record(&mut self, strand: &mut Strand, kind: impl FnOnce(&Recorder) -> Kind) {
        strand.last_event = self.record_aside(strand, kind);
    }

    /// Records an event that nothing follows from, and gives its id.
    pub fn record_aside(&mut self, strand: &Strand, kind: impl FnOnce(&Recorder) -> Kind) -> u64 {
        self.recorder.record(
            *self.env.get_mut(),
            strand.visit.entered_event,
            strand.last_event,
            kind,
        )
    }
}
