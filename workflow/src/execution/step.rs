//! One turn of a runner: entering a state, attempting it, and leaving it.

use std::cell::RefCell;
use std::mem;
use std::time::Duration;

use super::Outcome;
use super::recorder::Recorder;
use super::runner::{Activity, Runner, Visit};
use super::saving::Saver;
use super::scheduler::{Ending, Scheduler, Signal};
use super::trial::Inspection;
use crate::failure::{Failure, Fault, NO_CHOICE_MATCHED};
use crate::history::Kind;
use crate::kinds::StateType;
use crate::model::{Action, Exit, ResultPath, State, StateId};
use crate::scope::{Globals, Scope};
use crate::template::apply;
use crate::value::{Value, ValueError};
use crate::{Environment, setting};

/// AWS refuses a longer wait. Without this limit, such a wait would only run into the time-out.
const MAX_WAIT: Duration = Duration::from_secs(i32::MAX as u64);

/// An execution's parts, borrowed together with its environment for one call.
pub struct Run<'a> {
    pub states: &'a [State],
    pub globals: &'a Globals,
    pub scheduler: &'a mut Scheduler,
    pub recorder: &'a mut Recorder,
    /// Set if the execution is Standard.
    pub saver: Option<&'a mut Saver>,
    pub inspection: Option<&'a mut Inspection>,
    pub env: RefCell<&'a mut dyn Environment>,
}

/// The result of one step of a runner.
pub enum Stepped {
    Waits,
    /// The output, and the next state unless this was the last.
    Leaves(Value, Option<StateId>),
}

pub type Turn = Result<Stepped, StepError>;

/// Why an attempt at a state failed.
pub enum StepError {
    Fault(Fault),
    /// A failure from a function, a Fail state or a child runner.
    Failure(Failure),
    MissedHeartbeat(Failure),
}

impl From<Fault> for StepError {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

impl From<ValueError> for StepError {
    fn from(error: ValueError) -> Self {
        Self::Fault(error.into())
    }
}

impl<'a> Run<'a> {
    pub fn step(&mut self, mut runner: Box<Runner>, signal: Signal) {
        let turn = self.react(&mut runner, signal);
        let turn = turn.or_else(|error| self.recover(&mut runner, error));
        if self.end_trial(&runner, &turn) {
            return;
        }
        self.note_change(&runner);
        match turn {
            Ok(Stepped::Waits) => self.scheduler.put_back(runner),
            Ok(Stepped::Leaves(output, Some(next))) => {
                self.forget_children(&runner);
                runner.visit = Visit::new(next, output);
                self.scheduler.send(runner.id, Signal::Enter);
                self.scheduler.put_back(runner);
            }
            Ok(Stepped::Leaves(output, None)) => self.end(&mut runner, Ok(output)),
            Err(failure) => self.end(&mut runner, Err(failure)),
        }
    }

    /// Passes the results of children that have ended to their parents, so that a save has them.
    pub fn hand_over(&mut self) {
        while let Some((runner, signal)) = self.scheduler.next_handover() {
            self.step(runner, signal);
        }
    }

    fn react(&mut self, runner: &mut Runner, signal: Signal) -> Turn {
        let is_due = matches!(signal, Signal::Alarm(at) if runner.alarm == Some(at));
        if is_due {
            self.scheduler.set_alarm(runner, None);
        }
        match (mem::take(&mut runner.activity), signal) {
            (Activity::Ready, Signal::Enter) => self.enter(runner),
            (Activity::BackingOff, _) if is_due => self.attempt(runner),
            (Activity::Waiting(input), _) if is_due => {
                Ok(self.leave(runner, &self.state(runner).exit, input)?)
            }
            (Activity::Calling(calling), _) if is_due => self.check_time(runner, calling),
            (Activity::Calling(calling), Signal::TaskFinished(id, outcome))
                if calling.call.is_some_and(|it| it.0 == id) =>
            {
                self.finish_call(runner, calling, outcome)
            }
            (Activity::Calling(calling), Signal::News(news)) => {
                self.take_news(runner, calling, news)
            }
            // News may have ended the restored attempt, and begun another.
            (Activity::Calling(calling), Signal::Resume(_)) if calling.call.is_none() => {
                self.resume_task(runner, calling)
            }
            (Activity::Fanning(fan), Signal::Resume(true)) => self.announce(runner, fan),
            (Activity::Fanning(fan), Signal::Resume(false)) => self.proceed(runner, fan),
            (Activity::Fanning(fan), Signal::ChildEnded(ending)) => {
                self.collect(runner, fan, ending)
            }
            (activity, _) => {
                runner.activity = activity;
                Ok(Stepped::Waits)
            }
        }
    }

    fn enter(&mut self, runner: &mut Runner) -> Turn {
        let state = self.state(runner);
        runner.visit.entered = self.elapsed();
        runner.visit.entered_event = self.recorder.next_id();
        let failure = match &state.action {
            Action::Fail { .. } => Some(self.failure_of_fail_state(runner)),
            _ => None,
        };
        let (depth, item, input) = (runner.depth, runner.item, runner.visit.input.clone());
        self.record(runner, |recorder| Kind::Entered {
            of_type: state.of_type,
            name: state.name.clone(),
            depth,
            item,
            input: recorder.data(&input),
            error: failure.iter().flatten().find_map(|it| it.error.clone()),
        });
        match failure {
            Some(failure) => {
                self.scheduler.transitions += 1;
                Err(StepError::Failure(failure?))
            }
            None => self.attempt(runner),
        }
    }

    fn failure_of_fail_state(&self, runner: &Runner) -> Result<Failure, Fault> {
        let Action::Fail { error, cause } = &self.state(runner).action else {
            return Ok(Failure::new(None, None));
        };
        let text = |setting| setting::optional(setting, &runner.visit.input, &self.scope(runner));
        let (error, cause) = (text(error)?, text(cause)?);
        Ok(Failure::new(error.as_deref(), cause.as_deref()))
    }

    fn attempt(&mut self, runner: &mut Runner) -> Turn {
        let state = self.state(runner);
        let token = match &state.action {
            Action::Task(_) if !self.env.get_mut().may_start_task() => return Ok(self.hold(runner)),
            Action::Task(task) => self.new_token(task),
            _ => None,
        };
        self.scheduler.transitions += 1;
        let scope = Scope {
            token: token.as_deref(),
            ..self.scope(runner)
        };
        let input = apply(&state.input_path, runner.visit.input.clone(), &scope)?;
        let arguments = apply(&state.arguments, input.clone(), &scope)?;
        if state.is_jsonata {
            self.inspect(runner, "afterArguments", &arguments);
        } else {
            self.inspect(runner, "afterInputPath", &input);
            self.inspect(runner, "afterParameters", &arguments);
        }
        if let Some(turn) = self.mock(runner) {
            return turn;
        }
        let scope = self.scope(runner);
        match &state.action {
            Action::Pass => Ok(self.leave(runner, &state.exit, arguments)?),
            Action::Fail { .. } => Err(StepError::Failure(self.failure_of_fail_state(runner)?)),
            Action::Task(_) => self.begin_task(runner, (&input, arguments), token),
            Action::Parallel(branches) => {
                self.start_parallel(runner, branches.len(), arguments.within_limits()?)
            }
            Action::Map(map) => self.start_map(runner, map, input),
            Action::Choice(choices) => {
                for (rule, exit) in choices {
                    if rule.holds(&input, &scope)? {
                        return Ok(self.leave(runner, exit, input)?);
                    }
                }
                if state.exit.next.is_none() {
                    let cause = "No rule matched, and there is no Default";
                    return Err(Fault::new(NO_CHOICE_MATCHED, cause).into());
                }
                Ok(self.leave(runner, &state.exit, input)?)
            }
            Action::WaitFor(seconds) => {
                let delay = Duration::from_secs(seconds.evaluate(&input, &scope)?);
                self.wait(runner, delay, input)
            }
            Action::WaitUntil(time) => {
                let delay = time.evaluate(&input, &scope)?.duration_since(scope.now());
                self.wait(runner, delay.try_into().unwrap_or_default(), input)
            }
        }
    }

    /// Leaves a task to be attempted once the execution is resumed: its alarm is saved, but not set.
    fn hold(&mut self, runner: &mut Runner) -> Stepped {
        self.save(|saver| saver.has_held_task = true);
        (runner.alarm, runner.activity) = (Some(self.elapsed()), Activity::BackingOff);
        Stepped::Waits
    }

    fn wait(&mut self, runner: &mut Runner, delay: Duration, input: Value) -> Turn {
        if delay > MAX_WAIT {
            return Err(Fault::runtime("The wait is too long").into());
        }
        Ok(self.sleep(runner, Some(delay), Activity::Waiting(input)))
    }

    /// Leaves the runner in `activity`, with an alarm after `delay`.
    pub fn sleep(
        &mut self,
        runner: &mut Runner,
        delay: Option<Duration>,
        activity: Activity,
    ) -> Stepped {
        let alarm = delay.map(|delay| self.elapsed().saturating_add(delay));
        self.scheduler.set_alarm(runner, alarm);
        runner.activity = activity;
        Stepped::Waits
    }

    /// Computes the output and assigns the variables. Every expression sees the variables' old
    /// values.
    pub fn leave(
        &mut self,
        runner: &mut Runner,
        exit: &Exit,
        result: Value,
    ) -> Result<Stepped, Fault> {
        let scope = Scope {
            outcome: Some(&result),
            ..self.scope(runner)
        };
        let mut assigned = Vec::with_capacity(exit.assign.len());
        for (name, template) in &exit.assign {
            let value = template.evaluate(&result, &scope)?.within_limits()?;
            assigned.push((name.clone(), value));
        }
        let selected = apply(&exit.result_selector, result.clone(), &scope)?;
        let merged = match &exit.result_path {
            ResultPath::Replace => selected.clone(),
            ResultPath::Discard => runner.visit.input.clone(),
            ResultPath::At(place) => place.put(&runner.visit.input, selected.clone())?,
        };
        let output = apply(&exit.output, merged.clone(), &scope)?.within_limits()?;
        runner.variables.assign(&assigned)?;
        for (name, value) in &assigned {
            self.save(|saver| saver.set_data(&runner.path, &format!("${}", &**name), value));
        }

        let state = self.state(runner);
        self.inspect(runner, "result", &result);
        if !state.is_jsonata {
            self.inspect(runner, "afterResultSelector", &selected);
            self.inspect(runner, "afterResultPath", &merged);
        }
        self.record(runner, |recorder| Kind::Exited {
            of_type: state.of_type,
            name: state.name.clone(),
            output: recorder.data(&output),
            assigned: recorder.variables(&assigned),
        });
        Ok(Stepped::Leaves(output, exit.next))
    }

    fn end(&mut self, runner: &mut Runner, result: Result<Value, Failure>) {
        if result.is_err() {
            self.save_now(runner);
        }
        if let Some(parent) = runner.parent {
            let ending = Ending {
                child: runner.id,
                result,
                last_event: runner.last_event,
            };
            return self.scheduler.send(parent, Signal::ChildEnded(ending));
        }
        self.scheduler.outcome = Some(match result.map(|output| output.to_valid_payload()) {
            Ok(Ok(output)) => Outcome::Succeeded(output),
            Ok(Err(error)) => Outcome::Failed(self.locate(runner, &error.into())),
            // The execution's time-out interrupted an expression.
            Err(_) if self.elapsed() >= self.globals.timeout => Outcome::TimedOut,
            Err(failure) => Outcome::Failed(failure),
        });
    }

    /// Runs `change` if the execution is Standard.
    pub fn save(&mut self, change: impl FnOnce(&mut Saver)) {
        if let Some(saver) = &mut self.saver {
            change(saver);
        }
    }

    /// Has the next step save the runner.
    pub fn note_change(&mut self, runner: &Runner) {
        self.save(|saver| saver.changed_runners.extend([runner.id]));
    }

    /// Saves a runner that will be gone by the next step, for a redrive to start from.
    pub fn save_now(&mut self, runner: &mut Runner) {
        let state = self.state(runner);
        self.save(|saver| saver.save_runner(runner, state));
    }

    /// Removes the saved parts of a Parallel's or Map's attempt that is over.
    pub fn forget_children(&mut self, runner: &Runner) {
        if matches!(
            self.state(runner).of_type,
            StateType::Parallel | StateType::Map
        ) {
            self.save(|saver| saver.clear(&runner.path, "#"));
        }
    }

    pub fn state(&self, runner: &Runner) -> &'a State {
        &self.states[runner.visit.state.0]
    }

    pub fn elapsed(&self) -> Duration {
        self.env.borrow().elapsed()
    }

    pub fn scope<'s>(&'s self, runner: &'s Runner) -> Scope<'s> {
        let state = self.state(runner);
        let retries = runner.visit.retries.iter();
        Scope {
            env: &self.env,
            globals: self.globals,
            variables: &runner.variables,
            state: &state.name,
            entered: runner.visit.entered,
            retry_count: state.of_type.does_work().then(|| retries.sum()),
            input: &runner.visit.input,
            outcome: None,
            item: None,
            token: None,
        }
    }

    /// Records an event, and makes it the predecessor of the runner's next event.
    pub fn record(&mut self, runner: &mut Runner, kind: impl FnOnce(&Recorder) -> Kind) {
        runner.last_event = self.record_aside(runner, kind);
    }

    /// Records an event without making it a predecessor, and returns its id.
    pub fn record_aside(&mut self, runner: &Runner, kind: impl FnOnce(&Recorder) -> Kind) -> u64 {
        self.recorder.record(*self.env.get_mut(), runner, kind)
    }
}
