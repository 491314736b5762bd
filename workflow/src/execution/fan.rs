//! The Parallel and Map states, which run child runners and gather their outputs.

use std::collections::BTreeMap;
use std::mem;

use super::items::Items;
use super::runner::{Activity, Runner, RunnerId, Visit};
use super::scheduler::Ending;
use super::step::{Run, StepError, Stepped, Turn};
use crate::failure::{Failure, Fault, TOO_MANY_FAILURES};
use crate::history::{Kind, Stage};
use crate::kinds::StateType;
use crate::model::{Action, Map};
use crate::value::{Value, ValueError};
use crate::{MAX_CONCURRENCY, MAX_LIVE_BRANCHES, MAX_PAYLOAD_BYTES, setting};

pub struct Fan {
    inputs: Inputs,
    length: usize,
    max_live: usize,
    /// The index of each running child.
    live: BTreeMap<RunnerId, usize>,
    /// One output for each started child. It is null until the child ends.
    outputs: Vec<Value>,
    outputs_size: usize,
    /// How many failures are tolerated. If `None`, the first failure fails the state.
    tolerance: Option<Tolerance>,
}

enum Inputs {
    Branches(Value),
    Items(Items),
}

struct Tolerance {
    most_items: f64,
    failed_items: usize,
}

impl Fan {
    fn new(inputs: Inputs, length: usize, max_live: usize, tolerance: Option<Tolerance>) -> Self {
        Self {
            inputs,
            length,
            max_live,
            live: BTreeMap::new(),
            outputs: Vec::new(),
            outputs_size: 0,
            tolerance,
        }
    }

    /// Keeps a child's output, or the error output of a failure that is tolerated.
    fn keep(&mut self, index: usize, result: Result<Value, Failure>) -> Result<(), StepError> {
        let output = match (result, &mut self.tolerance, &self.inputs) {
            (Ok(output), ..) => output,
            (Err(failure), Some(tolerance), Inputs::Items(items)) => {
                tolerance.failed_items += items.items_in(index);
                if tolerance.failed_items as f64 > tolerance.most_items {
                    let error = failure.error.as_deref();
                    let error = error.unwrap_or("an error without a name");
                    let cause = format!(
                        "More items failed than are tolerated. The last was item {index}, with {error}."
                    );
                    let too_many = Failure::new(Some(TOO_MANY_FAILURES), Some(&cause));
                    return Err(StepError::Failure(too_many));
                }
                failure.to_output()?
            }
            (Err(failure), ..) => return Err(StepError::Failure(failure)),
        };
        self.outputs_size += output.size() + 1;
        if self.outputs_size > MAX_PAYLOAD_BYTES {
            return Err(ValueError::TooLarge.into());
        }
        self.outputs[index] = output;
        Ok(())
    }
}

impl Run<'_> {
    pub fn start_parallel(&mut self, runner: &mut Runner, count: usize, input: Value) -> Turn {
        let fan = Fan::new(Inputs::Branches(input), count, count, None);
        self.start(runner, fan)
    }

    pub fn start_map(&mut self, runner: &mut Runner, map: &Map, input: Value) -> Turn {
        let scope = self.scope(runner);
        let max_live = match setting::limit(&map.max_concurrency, &input, &scope)? {
            0 => MAX_CONCURRENCY,
            limit => limit.min(MAX_CONCURRENCY),
        };
        let count = setting::optional(&map.tolerated_count, &input, &scope)?;
        let percentage = setting::optional(&map.tolerated_percentage, &input, &scope)?;
        let items = Items::new(map, input, &scope)?;

        let limits = [
            count.map(|count| count as f64),
            percentage.map(|share| share * items.item_count() as f64 / 100.0),
        ];
        let strictest = limits.into_iter().flatten().reduce(f64::min);
        let most_items = strictest.or(map.is_distributed.then_some(0.0));
        let tolerance = most_items.map(|most_items| Tolerance {
            most_items,
            failed_items: 0,
        });
        let length = items.iterations();
        let fan = Fan::new(Inputs::Items(items), length, max_live, tolerance);
        self.start(runner, fan)
    }

    fn start(&mut self, runner: &mut Runner, fan: Fan) -> Turn {
        let (of_type, length) = (self.state(runner).of_type, fan.length as u64);
        self.record(runner, |_| Kind::FanStarted { of_type, length });
        self.proceed(runner, Box::new(fan))
    }

    pub fn collect(&mut self, runner: &mut Runner, mut fan: Box<Fan>, ending: Ending) -> Turn {
        if let Some(index) = fan.live.remove(&ending.child) {
            runner.last_event = ending.last_event;
            let stage = match ending.result {
                Ok(_) => Stage::Succeeded,
                Err(_) => Stage::Failed,
            };
            let event = self.record_iteration(runner, index, stage);
            if let Err(error) = fan.keep(index, ending.result) {
                self.cancel_children(runner, &fan);
                return Err(error);
            }
            // As on AWS, only the Map's own success event names an iteration's event as its
            // predecessor.
            if fan.live.is_empty() && fan.outputs.len() == fan.length {
                runner.last_event = event.unwrap_or(runner.last_event);
            }
        }
        self.proceed(runner, fan)
    }

    /// Starts the children that there is room for, or leaves the state when all have ended.
    fn proceed(&mut self, runner: &mut Runner, mut fan: Box<Fan>) -> Turn {
        // One child may always run. Otherwise nested Maps could deadlock on the limit of live
        // branches.
        while fan.outputs.len() < fan.length
            && fan.live.len() < fan.max_live
            && (fan.live.is_empty() || self.scheduler.live_runners() < MAX_LIVE_BRANCHES)
        {
            if let Err(fault) = self.start_child(runner, &mut fan) {
                self.cancel_children(runner, &fan);
                return Err(fault.into());
            }
        }
        if !fan.live.is_empty() {
            runner.activity = Activity::Fanning(fan);
            return Ok(Stepped::Waits);
        }
        let state = self.state(runner);
        let of_type = state.of_type;
        self.record_aside(runner, |_| Kind::FanSucceeded { of_type });
        Ok(self.leave(runner, &state.exit, Value::array(fan.outputs)?)?)
    }

    fn start_child(&mut self, runner: &Runner, fan: &mut Fan) -> Result<(), Fault> {
        let index = fan.outputs.len();
        let (visit, item) = match (&self.state(runner).action, &fan.inputs) {
            (Action::Parallel(branches), Inputs::Branches(input)) => {
                (Visit::new(branches[index], input.clone()), None)
            }
            (Action::Map(map), Inputs::Items(items)) => (
                Visit::new(map.start, items.input_of(map, index, &self.scope(runner))?),
                Some(index as u64),
            ),
            _ => return Err(Fault::runtime("The state has no branches")),
        };
        let started = self.record_iteration(runner, index, Stage::Started);
        let last_event = started.unwrap_or(runner.last_event);
        let child = |id| runner.child(id, visit, item, last_event);
        fan.live.insert(self.scheduler.spawn(child), index);
        fan.outputs.push(Value::Null);
        Ok(())
    }

    /// Records an iteration's event, and returns its id. A Parallel's branches have no such events.
    fn record_iteration(&mut self, runner: &Runner, index: usize, stage: Stage) -> Option<u64> {
        let state = self.state(runner);
        let kind = |_: &_| Kind::Iteration {
            name: state.name.clone(),
            index: index as u64,
            stage,
        };
        (state.of_type == StateType::Map).then(|| self.record_aside(runner, kind))
    }

    fn cancel_children(&mut self, runner: &Runner, fan: &Fan) {
        for (&id, &index) in &fan.live {
            self.record_iteration(runner, index, Stage::Aborted);
            if let Some(mut child) = self.scheduler.take(id) {
                self.cancel(&mut child);
            }
        }
    }

    /// Cancels a runner and its descendants. The recursion is bounded by the nesting of states.
    fn cancel(&mut self, runner: &mut Runner) {
        self.scheduler.set_alarm(runner, None);
        match mem::take(&mut runner.activity) {
            Activity::Ready => return,
            Activity::Waiting(_) | Activity::BackingOff => {}
            Activity::Calling(calling) => self.cancel_call(&calling),
            Activity::Fanning(fan) => self.cancel_children(runner, &fan),
        }
        let of_type = self.state(runner).of_type;
        self.record(runner, |_| Kind::Aborted { of_type });
    }

    pub fn cancel_all(&mut self) {
        while let Some(mut runner) = self.scheduler.take_oldest() {
            self.cancel(&mut runner);
        }
        self.scheduler.drop_signals();
    }
}
