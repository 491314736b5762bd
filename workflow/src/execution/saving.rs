//! Saves a Standard execution's state as parts, and tracks which have changed.
//!
//! The root runner's path is empty, and its child 3 has the path `#3/`. A part's name is a path
//! and then one of these:
//!
//! | Name | Holds |
//! |---|---|
//! | `at` | A [`SavedRunner`] |
//! | `input` | The state's input |
//! | `data` | A task's arguments or a Wait's effective input, unless they are the state's input |
//! | `$NAME` | A variable that the runner has assigned |
//! | `#fan` | A Parallel's or Map's [`SavedFan`], which shows that the runner has children |
//! | `#input`, `#items`, `#shared` | What the children's inputs are made from |
//! | `output`, `error` | All that is left of a child that succeeded, or whose failure is tolerated |
//! | `counts` | The execution's [`Counts`] |
//!
//! A runner that fails or is cancelled keeps its parts until some state handles the failure. So
//! after a failure that nothing handled, the parts show where to redrive from.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::runner::{Activity, Attempt, Runner, RunnerId};
use crate::MAX_SAVED_BYTES;
use crate::durable::{Step, prefixed, take_prefixed};
use crate::failure::{DATA_LIMIT_EXCEEDED, Fault};
use crate::model::State;
use crate::value::Value;

#[derive(Serialize, Deserialize)]
pub struct SavedRunner {
    pub state: String,
    pub last_event: u64,
    pub entered: Duration,
    pub entered_event: u64,
    pub retries: Vec<usize>,
    pub alarm: Option<Duration>,
    pub doing: Doing,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Doing {
    /// Entering its state, unless the runner has children.
    Entering,
    Waiting,
    BackingOff,
    Calling(Attempt),
}

#[derive(Serialize, Deserialize)]
pub struct SavedFan {
    pub max_live: usize,
    pub tolerated_items: Option<f64>,
    pub batches: Option<Vec<Range<usize>>>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Counts {
    pub transitions: u64,
    pub last_event: u64,
    pub events: usize,
    pub event_bytes: usize,
}

impl Counts {
    /// False if one is so large that adding to it could overflow.
    pub fn are_plausible(&self) -> bool {
        let sizes = [self.events, self.event_bytes].map(|it| it as u64);
        let counts = [self.transitions, self.last_event];
        sizes.iter().chain(&counts).all(|it| *it < u64::MAX / 2)
    }
}

/// A part that has yet to be reported. Data is written out only then, as most is replaced sooner.
enum Unsaved {
    Text(String),
    Data(Value),
}

#[derive(Default)]
pub struct Saver {
    pub token_prefix: String,
    /// The next step, but for its parts.
    pub step: Step,
    /// The runners that have taken a turn since the last step.
    pub changed_runners: BTreeSet<RunnerId>,
    /// Whether some runner's task was not allowed to start.
    pub has_held_task: bool,
    unsaved: BTreeMap<String, Unsaved>,
    /// The size of each part that the journal has.
    sizes: BTreeMap<String, usize>,
    bytes: usize,
    /// Set once the state could not be saved. The journal then keeps the last state that could.
    has_failed: bool,
}

impl Saver {
    pub fn after(parts: &BTreeMap<String, String>, token_prefix: String, taken: u64) -> Self {
        let size = |(name, text): (&String, &String)| (name.clone(), name.len() + text.len());
        let sizes = BTreeMap::from_iter(parts.iter().map(size));
        Self {
            step: Step {
                taken,
                ..Step::default()
            },
            bytes: sizes.values().sum(),
            token_prefix,
            sizes,
            ..Self::default()
        }
    }

    pub fn set(&mut self, path: &str, name: &str, part: &impl Serialize) {
        let text = serde_json::to_string(part).unwrap_or_default();
        (self.unsaved).insert(format!("{path}{name}"), Unsaved::Text(text));
    }

    pub fn set_data(&mut self, path: &str, name: &str, data: &Value) {
        (self.unsaved).insert(format!("{path}{name}"), Unsaved::Data(data.clone()));
    }

    /// Removes the parts whose names begin with `path` and then `name`.
    pub fn clear(&mut self, path: &str, name: &str) {
        let prefix = format!("{path}{name}");
        take_prefixed(&mut self.unsaved, &prefix);
        if prefixed(&self.sizes, &prefix).next().is_some() {
            self.bytes -= take_prefixed(&mut self.sizes, &prefix)
                .iter()
                .sum::<usize>();
            self.step.cleared.push(prefix);
        }
    }

    pub fn save_runner(&mut self, runner: &mut Runner, state: &State) {
        let (path, visit) = (&runner.path, &mut runner.visit);
        let (doing, data) = match &runner.activity {
            Activity::Ready | Activity::Fanning(_) => (Doing::Entering, None),
            Activity::Waiting(input) => (Doing::Waiting, Some(input)),
            Activity::BackingOff => (Doing::BackingOff, None),
            Activity::Calling(it) => (Doing::Calling(it.attempt.clone()), Some(&it.arguments)),
        };
        match data.filter(|data| !data.is_same(&visit.input)) {
            Some(data) => self.set_data(path, "data", data),
            None => self.clear(path, "data"),
        }
        if !std::mem::replace(&mut visit.is_input_saved, true) {
            self.set_data(path, "input", &visit.input);
        }
        let saved = SavedRunner {
            state: state.name.clone(),
            last_event: runner.last_event,
            entered: visit.entered,
            entered_event: visit.entered_event,
            retries: visit.retries.clone(),
            alarm: runner.alarm,
            doing,
        };
        self.set(path, "at", &saved);
    }

    /// Takes the changes since the last step. After a fault, every step leaves the state unchanged.
    pub fn take_step(&mut self) -> (Step, Option<Fault>) {
        let blank = Step {
            taken: self.step.taken,
            ..Step::default()
        };
        let mut step = std::mem::replace(&mut self.step, blank.clone());
        let unsaved = Step {
            is_unsaved: true,
            ..blank
        };
        if self.has_failed {
            return (unsaved, None);
        }
        match self.write_unsaved(&mut step) {
            Ok(()) => (step, None),
            Err(fault) => {
                self.has_failed = true;
                (unsaved, Some(fault))
            }
        }
    }

    fn write_unsaved(&mut self, step: &mut Step) -> Result<(), Fault> {
        let unsaved = std::mem::take(&mut self.unsaved);
        let replaced = unsaved.keys().filter_map(|name| self.sizes.get(name));
        self.bytes -= replaced.sum::<usize>();
        for (name, part) in unsaved {
            let text = match part {
                Unsaved::Text(text) => text,
                Unsaved::Data(data) => data.to_text()?,
            };
            self.bytes += name.len() + text.len();
            if self.bytes > MAX_SAVED_BYTES {
                let most = MAX_SAVED_BYTES >> 20;
                let cause = format!("A Standard execution can hold at most {most} MiB of data.");
                return Err(Fault::new(DATA_LIMIT_EXCEEDED, cause));
            }
            self.sizes.insert(name.clone(), name.len() + text.len());
            step.parts.insert(name, text);
        }
        Ok(())
    }
}

pub fn child_path(parent: &str, index: usize) -> String {
    format!("{parent}#{index}/")
}
