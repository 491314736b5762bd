//! The Parallel and Map states, which run child strands and gather their outputs.

use std::collections::BTreeMap;
use std::mem;

use super::agenda::Ending;
use super::items::Items;
use super::step::{Run, Setback, Then};
use super::strand::{Activity, Strand, StrandId, Visit};
use crate::failure::{Failure, Fault, TOO_MANY_FAILURES};
use crate::history::{Kind, Stage};
use crate::kinds::StateType;
use crate::model::{Action, Map, StateId};
use crate::value::{Value, ValueError};
use crate::{MAX_CONCURRENCY, MAX_LIVE_BRANCHES, MAX_PAYLOAD_BYTES, setting};

pub struct Fan {
    inputs: Inputs,
    length: usize,
    max_live: usize,
    /// The index of each running child.
    live: BTreeMap<StrandId, usize>,
    /// One for each child that has been started.
    outputs: Vec<Value>,
    outputs_size: usize,
    /// Without one, the first failure is the state's own.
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
    fn new(
        inputs: Inputs,
        length: usize,
        max_live: usize,
        tolerance: Option<Tolerance>,
    ) -> Box<Self> {
        Box::new(Self {
            inputs,
            length,
            max_live,
            live: BTreeMap::new(),
            outputs: Vec::new(),
            outputs_size: 0,
            tolerance,
        })
    }

    /// Keeps a child's output, or the error output of a failure that is tolerated.
    fn keep(&mut self, index: usize, result: Result<Value, Failure>) -> Result<(), Setback> {
        let output = match (result, &mut self.tolerance, &self.inputs) {
            (Ok(output), ..) => output,
            (Err(failure), Some(tolerance), Inputs::Items(items)) => {
                tolerance.failed_items += items.items_in(index);
                if tolerance.failed_items as f64 > tolerance.most_items {
                    let error = failure
                        .error
                        .as_deref()
                        .unwrap_or("an error without a name");
                    let cause = format!(
                        "More items failed than are tolerated. The last was item {index}, with {error}."
                    );
                    return Err(Setback::Failure(Failure::new(
                        Some(TOO_MANY_FAILURES),
                        Some(&cause),
                    )));
                }
                failure.to_output()?
            }
            (Err(failure), ..) => return Err(Setback::Failure(failure)),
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
    pub fn start_parallel(
        &mut self,
        strand: &mut Strand,
        branches: &[StateId],
        input: Value,
    ) -> Result<Then, Setback> {
        self.start(
            strand,
            Fan::new(
                Inputs::Branches(input),
                branches.len(),
                branches.len(),
                None,
            ),
        )
    }

    pub fn start_map(
        &mut self,
        strand: &mut Strand,
        map: &Map,
        input: Value,
    ) -> Result<Then, Setback> {
        let scope = self.scope(strand);
        let concurrency =
            setting::optional(&map.max_concurrency, &input, &scope)?.filter(|limit| *limit > 0);
        let max_live = concurrency
            .and_then(|limit| limit.try_into().ok())
            .unwrap_or(usize::MAX)
            .min(MAX_CONCURRENCY);
        let count = setting::optional(&map.tolerated_count, &input, &scope)?;
        let percentage = setting::optional(&map.tolerated_percentage, &input, &scope)?;
        let items = Items::new(map, input, &scope)?;

        let limits = [
            count.map(|count| count as f64),
            percentage.map(|share| share * items.item_count() as f64 / 100.0),
        ];
        let most_items = limits
            .into_iter()
            .flatten()
            .reduce(f64::min)
            .or(map.is_distributed.then_some(0.0));
        let tolerance = most_items.map(|most_items| Tolerance {
            most_items,
            failed_items: 0,
        });
        let length = items.iterations();
        self.start(
            strand,
            Fan::new(Inputs::Items(items), length, max_live, tolerance),
        )
    }

    fn start(&mut self, strand: &mut Strand, fan: Box<Fan>) -> Result<Then, Setback> {
        let of_type = self.state(strand).of_type;
        self.record(strand, |_| Kind::FanStarted {
            of_type,
            length: fan.length as u64,
        });
        self.proceed(strand, fan)
    }

    pub fn collect(
        &mut self,
        strand: &mut Strand,
        mut fan: Box<Fan>,
        ending: Ending,
    ) -> Result<Then, Setback> {
        if let Some(index) = fan.live.remove(&ending.child) {
            strand.last_event = ending.last_event;
            let stage = if ending.result.is_ok() {
                Stage::Succeeded
            } else {
                Stage::Failed
            };
            let event = self.record_iteration(strand, index, stage);
            if let Err(setback) = fan.keep(index, ending.result) {
                self.cancel_children(strand, &fan);
                return Err(setback);
            }
            // As on AWS, only the Map's own success follows from an iteration's.
            if fan.live.is_empty() && fan.outputs.len() == fan.length {
                strand.last_event = event.unwrap_or(strand.last_event);
            }
        }
        self.proceed(strand, fan)
    }

    /// Starts the children that there is room for, or leaves the state when all have ended.
    fn proceed(&mut self, strand: &mut Strand, mut fan: Box<Fan>) -> Result<Then, Setback> {
        // One child may always run, or nested Maps could wait for each other's room.
        while fan.outputs.len() < fan.length
            && fan.live.len() < fan.max_live
            && (fan.live.is_empty() || self.agenda.live_strands() < MAX_LIVE_BRANCHES)
        {
            if let Err(fault) = self.start_child(strand, &mut fan) {
                self.cancel_children(strand, &fan);
                return Err(fault.into());
            }
        }
        if !fan.live.is_empty() {
            strand.activity = Activity::Fanning(fan);
            return Ok(Then::Waits);
        }
        let state = self.state(strand);
        self.record_aside(strand, |_| Kind::FanSucceeded {
            of_type: state.of_type,
        });
        Ok(self.leave(strand, &state.exit, Value::array(fan.outputs)?)?)
    }

    fn start_child(&mut self, strand: &Strand, fan: &mut Fan) -> Result<(), Fault> {
        let index = fan.outputs.len();
        let (visit, item) = match (&self.state(strand).action, &fan.inputs) {
            (Action::Parallel(branches), Inputs::Branches(input)) => {
                (Visit::new(branches[index], input.clone()), None)
            }
            (Action::Map(map), Inputs::Items(items)) => (
                Visit::new(map.start, items.input_of(map, index, &self.scope(strand))?),
                Some(index as u64),
            ),
            _ => return Err(Fault::runtime("The state has no branches")),
        };
        let last_event = self
            .record_iteration(strand, index, Stage::Started)
            .unwrap_or(strand.last_event);
        fan.live.insert(
            self.agenda
                .spawn(|id| strand.child(id, visit, item, last_event)),
            index,
        );
        fan.outputs.push(Value::Null);
        Ok(())
    }

    /// A Parallel's branches have no events of their own.
    fn record_iteration(&mut self, strand: &Strand, index: usize, stage: Stage) -> Option<u64> {
        let state = self.state(strand);
        let kind = |_: &_| Kind::Iteration {
            name: state.name.clone(),
            index: index as u64,
            stage,
        };
        (state.of_type == StateType::Map).then(|| self.record_aside(strand, kind))
    }

    fn cancel_children(&mut self, strand: &Strand, fan: &Fan) {
        for (&id, &index) in &fan.live {
            self.record_iteration(strand, index, Stage::Aborted);
            if let Some(mut child) = self.agenda.take(id) {
                self.cancel(&mut child);
            }
        }
    }

    /// Recurses as deeply as states nest.
    fn cancel(&mut self, strand: &mut Strand) {
        self.agenda.set_alarm(strand, None);
        match mem::take(&mut strand.activity) {
            Activity::Ready => return,
            Activity::Waiting(_) | Activity::BackingOff => {}
            Activity::Calling(calling) => self.cancel_call(&calling),
            Activity::Fanning(fan) => self.cancel_children(strand, &fan),
        }
        let of_type = self.state(strand).of_type;
        self.record(strand, |_| Kind::Aborted { of_type });
    }

    pub fn cancel_all(&mut self) {
        while let Some(mut strand) = self.agenda.take_oldest() {
            self.cancel(&mut strand);
        }
        self.agenda.drop_signals();
    }
}
