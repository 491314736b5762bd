//! The Parallel and Map states, which run child runners and gather their outputs.

use std::mem;

use super::children::{Fan, Inputs, Tolerance};
use super::items::Items;
use super::runner::{Activity, Runner, Visit};
use super::saving::{SavedFan, Saver, child_path};
use super::scheduler::Ending;
use super::step::{Run, StepError, Stepped, Turn};
use crate::failure::{Failure, Fault};
use crate::history::{Kind, Stage};
use crate::kinds::StateType;
use crate::model::{Action, Map};
use crate::value::Value;
use crate::{MAX_CONCURRENCY, MAX_LIVE_BRANCHES, setting};

impl Run<'_> {
    pub fn start_parallel(&mut self, runner: &mut Runner, count: usize, input: Value) -> Turn {
        let fan = Fan::new(Inputs::Branches(input, count), count, None);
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
        self.inspect(runner, "afterItemsPath", &items.items);
        let fan = Fan::new(
            Inputs::Items(items),
            max_live,
            most_items.map(Tolerance::of),
        );
        self.start(runner, fan)
    }

    fn start(&mut self, runner: &mut Runner, fan: Fan) -> Turn {
        self.save(|saver| save_fan(saver, runner, &fan));
        self.announce(runner, fan.into())
    }

    /// Records an attempt at the state, and goes on with its children.
    pub fn announce(&mut self, runner: &mut Runner, fan: Box<Fan>) -> Turn {
        let (of_type, length) = (self.state(runner).of_type, fan.length as u64);
        self.record(runner, |_| Kind::FanStarted { of_type, length });
        self.proceed(runner, fan)
    }

    pub fn collect(&mut self, runner: &mut Runner, mut fan: Box<Fan>, ending: Ending) -> Turn {
        if let Some(index) = fan.live.remove(&ending.child) {
            runner.last_event = ending.last_event;
            let stage = match ending.result {
                Ok(_) => Stage::Succeeded,
                Err(_) => Stage::Failed,
            };
            let event = self.record_iteration(runner, index, stage);
            if let Err(error) = self.keep(runner, &mut fan, index, ending.result) {
                self.cancel_children(runner, &fan);
                return Err(error);
            }
            // As on AWS, only the Map's own success event names an iteration's event as its
            // predecessor.
            if fan.live.is_empty() && !fan.has_unstarted() {
                runner.last_event = event.unwrap_or(runner.last_event);
            }
        }
        self.proceed(runner, fan)
    }

    /// Keeps a child's output, or the error output of a failure that is tolerated.
    fn keep(
        &mut self,
        runner: &Runner,
        fan: &mut Fan,
        index: usize,
        result: Result<Value, Failure>,
    ) -> Result<(), StepError> {
        let (name, output) = match result.map_err(|failure| fan.tolerate(index, failure)) {
            Ok(output) => ("output", output),
            Err(Ok(tolerated)) => ("error", tolerated.to_output()?),
            Err(Err(failure)) => return Err(StepError::Failure(failure)),
        };
        self.save(|saver| {
            let path = child_path(&runner.path, index);
            saver.clear(&path, "");
            saver.set_data(&path, name, &output);
        });
        Ok(fan.set_output(index, output)?)
    }

    /// Starts the children that there is room for, or leaves the state when all have ended.
    pub fn proceed(&mut self, runner: &mut Runner, mut fan: Box<Fan>) -> Turn {
        // One child may always run. Otherwise nested Maps could deadlock on the limit of live
        // branches.
        while fan.has_unstarted()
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
        let index = fan.take_unstarted();
        let (visit, item) = match (&self.state(runner).action, &fan.inputs) {
            (Action::Parallel(branches), Inputs::Branches(input, _)) => {
                (Visit::new(branches[index], input.clone()), None)
            }
            (Action::Map(map), Inputs::Items(items)) => (
                Visit::new(map.start, items.input_of(map, index, &self.scope(runner))?),
                Some(index as u64),
            ),
            _ => return Err(Fault::runtime("The state has no branches")),
        };
        let started = self.record_iteration(runner, index, Stage::Started);
        let path = self.saver.as_ref().map(|_| child_path(&runner.path, index));
        let id = self.scheduler.new_runner_id();
        let mut child = runner.child(id, path.unwrap_or_default(), visit, item);
        child.last_event = started.unwrap_or(runner.last_event);
        fan.live.insert(id, index);
        self.note_change(&child);
        self.scheduler.spawn(child);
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
        self.save_now(runner);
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

/// Saves what the children's inputs are made from. Data that is the state's input is left out.
fn save_fan(saver: &mut Saver, runner: &Runner, fan: &Fan) {
    let (input, items) = match &fan.inputs {
        Inputs::Branches(input, _) => (input, None),
        Inputs::Items(items) => (&items.input, Some(items)),
    };
    let batches = items.and_then(|it| it.batches.as_ref());
    let data = [
        (
            "#input",
            Some(input).filter(|it| !it.is_same(&runner.visit.input)),
        ),
        (
            "#items",
            items.map(|it| &it.items).filter(|it| !it.is_same(input)),
        ),
        ("#shared", batches.and_then(|it| it.shared.as_ref())),
    ];
    for (name, data) in data {
        data.inspect(|data| saver.set_data(&runner.path, name, data));
    }
    let saved = SavedFan {
        max_live: fan.max_live,
        tolerated_items: fan.tolerance.as_ref().map(|it| it.most_items),
        batches: batches.map(|it| it.ranges.clone()),
    };
    saver.set(&runner.path, "#fan", &saved);
}
