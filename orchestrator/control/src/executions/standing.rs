//! What a Standard execution waits for, and the entries by which its journal changes. No I/O.

use std::collections::BTreeMap;
use std::time::Duration;

use fcfaas_workflow::durable::{Callback, Delivery, News, Redrive, Source, Step, Timer};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

/// One write to a journal.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Entry {
    pub time: Timestamp,
    pub change: Change,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    /// The interpreter has gone on.
    Step {
        step: Step,
        /// In AWS's form.
        events: Vec<Box<RawValue>>,
        /// The id of the last of `events`.
        last_event: Option<u64>,
        /// The failures of those new callbacks that nobody could ever answer.
        refusals: Vec<(String, News)>,
    },
    /// There is news for the callbacks with these tokens.
    News(Vec<(String, News)>),
    /// The callback with this token has had a heartbeat.
    Heartbeat(String),
    /// The callback with this token waits for the execution with this ARN.
    Child(String, String),
}

impl Entry {
    pub fn now(change: Change) -> Self {
        let time = Timestamp::now();
        Self { time, change }
    }

    /// Its approximate size on disk.
    pub fn bytes(&self) -> u64 {
        let Change::Step { step, events, .. } = &self.change else {
            return json_bytes(self);
        };
        let parts = step
            .parts
            .iter()
            .map(|(name, text)| name.len() + text.len());
        let rest = (&step.cleared, &step.opened, &step.closed, &step.timers);
        parts.sum::<usize>() as u64 + bytes_of(events) + json_bytes(&rest)
    }

    /// The tokens of the callbacks that the entry changes.
    pub fn tokens(&self) -> Vec<String> {
        match &self.change {
            Change::Step { step, .. } => {
                let opened = step.opened.iter().map(|it| &it.token);
                opened.chain(&step.closed).cloned().collect()
            }
            Change::News(all) => all.iter().map(|(token, _)| token.clone()).collect(),
            Change::Heartbeat(_) | Change::Child(..) => Vec::new(),
        }
    }
}

/// The part of a journal that the host acts on.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Standing {
    /// By token.
    pub callbacks: BTreeMap<String, OpenCallback>,
    /// The deliveries that the interpreter has yet to take, in order.
    pub inbox: Vec<Delivery>,
    /// The number of the last delivery that it has taken.
    pub taken: u64,
    pub timers: Vec<Timer>,
    /// When the interpreter must run again, as the time since the execution's start.
    pub wake: Duration,
    pub last_event: u64,
    pub redrive: Option<Redrive>,
    /// The time of the latest entry.
    pub changed: Timestamp,
    /// Whether the saved state is behind the history, so that a redrive would repeat tasks.
    pub is_unsaved: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct OpenCallback {
    pub callback: Callback,
    pub opened: Timestamp,
    /// When its time began to count. An activity's begins when a worker takes it.
    pub started: Option<Timestamp>,
    pub last_heartbeat: Option<Timestamp>,
    /// Whether it has its result, which the interpreter has yet to use.
    pub is_answered: bool,
    /// The ARN of the execution that its task has started, and waits for.
    pub child: Option<String>,
}

impl OpenCallback {
    /// When it times out, and the news that it then gets.
    pub fn deadline(&self) -> Option<(Timestamp, News)> {
        let started = self.started.filter(|_| !self.is_answered)?;
        let heard = self.last_heartbeat.unwrap_or(started);
        let limits = [
            (started, self.callback.timeout, News::TimedOut),
            (heard, self.callback.heartbeat, News::MissedHeartbeat),
        ];
        let deadline = |(from, seconds, news): (_, Option<_>, _)| {
            Some((after(from, Duration::from_secs(seconds?)), news))
        };
        limits
            .into_iter()
            .filter_map(deadline)
            .min_by_key(|it| it.0)
    }

    /// The activity's name and the task's input, if the task waits for a worker.
    pub fn offer(&self) -> Option<(&str, &str)> {
        match &self.callback.source {
            Source::Activity { name, input } if self.started.is_none() && !self.is_answered => {
                Some((name, input))
            }
            _ => None,
        }
    }

    /// The ARN of the execution whose end it still waits for.
    pub fn awaited_child(&self) -> Option<&str> {
        self.child.as_deref().filter(|_| !self.is_answered)
    }
}

impl Standing {
    /// Takes in all of `entry` but its parts and events.
    pub fn apply(&mut self, entry: &Entry) {
        self.changed = entry.time;
        match &entry.change {
            Change::Step {
                step,
                last_event,
                refusals,
                ..
            } => {
                self.last_event = last_event.unwrap_or(self.last_event);
                self.apply_step(step, entry.time);
                self.deliver(refusals, entry.time);
            }
            Change::News(all) => self.deliver(all, entry.time),
            Change::Child(token, arn) => {
                let open = self.callbacks.get_mut(token).into_iter();
                open.for_each(|it| it.child = Some(arn.clone()));
            }
            Change::Heartbeat(token) => {
                let open = self.callbacks.get_mut(token).into_iter();
                open.for_each(|it| it.last_heartbeat = Some(entry.time));
            }
        }
    }

    fn apply_step(&mut self, step: &Step, time: Timestamp) {
        for callback in &step.opened {
            let is_activity = matches!(callback.source, Source::Activity { .. });
            let open = OpenCallback {
                callback: callback.clone(),
                opened: time,
                started: (!is_activity).then_some(time),
                last_heartbeat: None,
                is_answered: false,
                child: None,
            };
            self.callbacks.insert(callback.token.clone(), open);
        }
        for token in &step.closed {
            self.callbacks.remove(token);
        }
        self.taken = step.taken.clamp(self.taken, self.last_delivery());
        self.inbox.retain(|it| it.number > step.taken);
        (self.timers, self.wake) = (step.timers.clone(), step.wake);
        self.is_unsaved |= step.is_unsaved;
        self.redrive.iter_mut().for_each(|it| it.is_new = false);
    }

    fn deliver(&mut self, all: &[(String, News)], time: Timestamp) {
        for (token, news) in all.iter().cloned() {
            let number = self.last_delivery() + 1;
            match (self.callbacks.get_mut(&token), &news) {
                (Some(open), News::Started(_)) => open.started = Some(time),
                (Some(open), _) => open.is_answered = true,
                (None, _) => continue,
            }
            self.inbox.push(Delivery {
                number,
                token,
                news,
            });
        }
    }

    /// Closes every callback. The results that were accepted stay, for a redrive to use.
    pub fn close(&mut self) {
        self.inbox
            .retain(|it| matches!(it.news, News::Succeeded(_)));
        for (delivery, number) in self.inbox.iter_mut().zip(self.taken + 1..) {
            delivery.number = number;
        }
        (self.callbacks, self.timers) = Default::default();
    }

    pub fn last_delivery(&self) -> u64 {
        self.inbox.last().map_or(self.taken, |it| it.number)
    }

    /// When the interpreter has something to do, in an execution that began at `start`.
    pub fn interpreter_due(&self, start: Timestamp) -> Timestamp {
        match self.inbox.is_empty() {
            true => after(start, self.wake),
            false => Timestamp::MIN,
        }
    }

    /// When the first callback times out.
    pub fn first_deadline(&self) -> Option<Timestamp> {
        let deadlines = self.callbacks.values().filter_map(OpenCallback::deadline);
        deadlines.map(|(time, _)| time).min()
    }
}

pub fn after(time: Timestamp, delay: Duration) -> Timestamp {
    time.checked_add(delay).unwrap_or(Timestamp::MAX)
}

/// The time from `earlier` to `later`, or zero if the clock has been set back.
pub fn between(earlier: Timestamp, later: Timestamp) -> Duration {
    later.duration_since(earlier).try_into().unwrap_or_default()
}

pub fn bytes_of(events: &[Box<RawValue>]) -> u64 {
    events.iter().map(|it| it.get().len() as u64).sum()
}

/// The size of `value` as JSON.
pub fn json_bytes(value: &impl Serialize) -> u64 {
    serde_json::to_vec(value).map_or(0, |it| it.len() as u64)
}
