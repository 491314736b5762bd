//! Rebuilds a Standard execution's runners from their saved parts.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::rc::Rc;

use serde::de::DeserializeOwned;

use super::children::{Fan, Inputs, Tolerance};
use super::items::Items;
use super::runner::{Activity, Calling, Runner, Visit};
use super::saving::{Doing, SavedFan, SavedRunner, child_path};
use super::scheduler::Signal;
use super::step::Run;
use crate::durable::{News, Resumption, prefixed};
use crate::failure::Fault;
use crate::model::{Action, State, StateId};
use crate::value::Value;

pub struct Saved<'p> {
    parts: &'p BTreeMap<String, String>,
    states: HashMap<&'p str, StateId>,
    /// If set, every runner without children enters its state again, unless its callback has succeeded.
    pub is_redrive: bool,
    /// The tokens for which a delivery has a result.
    succeeded: HashSet<&'p str>,
}

impl<'p> Saved<'p> {
    pub fn new(from: &'p Resumption, states: &'p [State]) -> Self {
        let results = from
            .deliveries
            .iter()
            .filter(|it| matches!(it.news, News::Succeeded(_)));
        let named = states.iter().enumerate();
        Self {
            states: named.map(|(id, it)| (&*it.name, StateId(id))).collect(),
            parts: &from.parts,
            is_redrive: from.redrive.is_some_and(|it| it.is_new),
            succeeded: results.map(|it| &*it.token).collect(),
        }
    }

    fn must_enter(&self, doing: &Doing) -> bool {
        match doing {
            Doing::Entering => true,
            Doing::Calling(it) if matches!(it.early_news, Some(News::Succeeded(_))) => false,
            Doing::Calling(it)
                if it
                    .token
                    .as_deref()
                    .is_some_and(|it| self.succeeded.contains(it)) =>
            {
                false
            }
            _ => self.is_redrive,
        }
    }

    pub fn part<T: DeserializeOwned>(&self, path: &str, name: &str) -> Result<Option<T>, Fault> {
        let text = self.parts.get(&format!("{path}{name}"));
        let read = |text: &String| serde_json::from_str(text).map_err(|_| damaged(path, name));
        text.map(read).transpose()
    }

    fn data(&self, path: &str, name: &str) -> Result<Option<Value>, Fault> {
        let text = self.parts.get(&format!("{path}{name}"));
        text.map(|text| data_of(text)).transpose()
    }

    /// The indexes of a runner's children that have any part.
    fn children(&self, path: &str) -> BTreeSet<usize> {
        let prefix = format!("{path}#");
        let index = |name: &String| name[prefix.len()..].split_once('/')?.0.parse().ok();
        (prefixed(self.parts, &prefix).filter_map(|(name, _)| index(name))).collect()
    }
}

/// Reads a value that is known to be valid JSON.
pub fn data_of(text: &str) -> Result<Value, Fault> {
    Ok(Value::raw(Rc::new(text.as_bytes().to_vec()), None)?.savable()?)
}

pub fn damaged(path: &str, name: &str) -> Fault {
    Fault::runtime(format!("The journal is damaged, at '{path}{name}'."))
}

impl Run<'_> {
    /// Gives `runner` its saved state and children, and schedules them. The recursion is bounded by
    /// the nesting of states.
    pub fn restore(&mut self, mut runner: Runner, saved: &Saved<'_>) -> Result<(), Fault> {
        let path = runner.path.clone();
        let at = saved.part::<SavedRunner>(&path, "at")?;
        let at = at.ok_or_else(|| damaged(&path, "at"))?;
        let state = saved.states.get(&*at.state);
        let state = *state.ok_or_else(|| damaged(&path, "at"))?;
        let input = saved.data(&path, "input")?;
        let input = input.ok_or_else(|| damaged(&path, "input"))?;
        let prefix = format!("{path}$");
        for (name, text) in prefixed(saved.parts, &prefix) {
            let variable = (name[prefix.len()..].into(), data_of(text)?);
            runner.variables.assign(&[variable])?;
        }
        let data = saved.data(&path, "data")?.unwrap_or_else(|| input.clone());
        runner.visit = Visit {
            entered: at.entered,
            entered_event: at.entered_event,
            is_input_saved: true,
            ..Visit::new(state, input)
        };
        if saved.is_redrive {
            runner.last_event = self.recorder.next_id() - 1;
            self.note_change(&runner);
        } else {
            (runner.last_event, runner.visit.retries) = (at.last_event, at.retries);
        }

        let mut signal = None;
        runner.activity = match (saved.part(&path, "#fan")?, at.doing) {
            (Some(fan), _) => {
                signal = Some(Signal::Resume(saved.is_redrive));
                Activity::Fanning(self.restore_fan(&runner, fan, saved)?.into())
            }
            (None, doing) if saved.must_enter(&doing) => {
                signal = Some(Signal::Enter);
                Activity::Ready
            }
            (None, Doing::Calling(attempt)) => {
                signal = Some(Signal::Resume(false));
                if let Some(token) = &attempt.token {
                    self.scheduler.callbacks.insert(token.clone(), runner.id);
                }
                Activity::Calling(Calling::new(attempt, data).into())
            }
            (None, Doing::Waiting) => Activity::Waiting(data),
            (None, _) => Activity::BackingOff,
        };
        match signal {
            Some(signal) => self.scheduler.send(runner.id, signal),
            None => self.scheduler.set_alarm(&mut runner, at.alarm),
        }
        self.scheduler.put_back(runner.into());
        Ok(())
    }

    fn restore_fan(
        &mut self,
        runner: &Runner,
        fan: SavedFan,
        saved: &Saved<'_>,
    ) -> Result<Fan, Fault> {
        let path = &runner.path;
        let input = saved.data(path, "#input")?;
        let input = input.unwrap_or_else(|| runner.visit.input.clone());
        let (inputs, is_map) = match &self.state(runner).action {
            Action::Parallel(branches) => (Inputs::Branches(input, branches.len()), false),
            Action::Map(_) => {
                let items = saved.data(path, "#items")?.unwrap_or_else(|| input.clone());
                let batches = fan.batches.map(|it| (it, saved.data(path, "#shared")));
                let batches = batches.map(|(ranges, shared)| shared.map(|it| (ranges, it)));
                let items = Items::restored(input, items.parsed()?.clone(), batches.transpose()?);
                (
                    Inputs::Items(items.ok_or_else(|| damaged(path, "#items"))?),
                    true,
                )
            }
            _ => return Err(damaged(path, "#fan")),
        };
        let mut fan = Fan::new(inputs, fan.max_live, fan.tolerated_items.map(Tolerance::of));
        let last = saved.children(path).pop_last();
        for index in 0..last.map_or(0, |it| it + 1).min(fan.length) {
            let path = child_path(path, index);
            fan.outputs.push(Value::Null);
            let error = saved.data(&path, "error")?.filter(|_| !saved.is_redrive);
            if let Some(output) = saved.data(&path, "output")? {
                fan.set_output(index, output)?;
            } else if let Some(output) = error {
                fan.count_failure(index);
                fan.set_output(index, output)?;
            } else if saved.parts.contains_key(&format!("{path}at")) {
                let visit = Visit::new(StateId::default(), Value::Null);
                let item = is_map.then_some(index as u64);
                let child = runner.child(self.scheduler.new_runner_id(), path, visit, item);
                fan.live.insert(child.id, index);
                self.restore(child, saved)?;
            } else {
                self.save(|saver| saver.clear(&path, ""));
                fan.unstarted.push_back(index);
            }
        }
        Ok(fan)
    }
}
