//! The metrics of asynchronous events, mappings and schedules.

use std::fmt;

use fcfaas_control::events::EventTally;
use fcfaas_model::catalog::Name;
use fcfaas_model::principal::Principal;
use fcfaas_triggers::{mappings, schedules};

use super::page::{Labels, Page};
use crate::Daemon;

#[derive(Debug)]
pub(super) struct TriggerReading {
    events: Vec<(Labels, EventTally)>,
    mappings: Vec<(Labels, mappings::Status)>,
    schedules: Vec<(Labels, schedules::Status)>,
}

/// A series for each of `all` and each value of the label `by`.
fn split<T, const COUNT: usize>(
    all: &[(Labels, T)],
    by: &'static str,
    values: fn(&T) -> [(&'static str, u64); COUNT],
) -> impl Iterator<Item = (Labels, u64)> {
    all.iter()
        .flat_map(move |(labels, it)| values(it).map(|(kind, value)| (labels.and(by, kind), value)))
}

fn each<T>(all: &[(Labels, T)], value: fn(&T) -> u64) -> impl Iterator<Item = (Labels, u64)> {
    all.iter()
        .map(move |(labels, it)| (labels.clone(), value(it)))
}

impl TriggerReading {
    pub fn of(daemon: &Daemon, principal: &Principal) -> Self {
        let mut events = daemon.events.tallies();
        events.retain(|name, _| principal.sees(&name.tenant));
        let mappings = daemon
            .triggers
            .mappings
            .list(principal)
            .into_iter()
            .map(|(key, it)| {
                let labels = Labels::of("function", &it.function.name).and("queue", &it.queue.name);
                (
                    labels.and("mapping", &key.short),
                    daemon.triggers.mappings.status(&key),
                )
            });
        let schedules =
            daemon
                .triggers
                .schedules
                .statuses()
                .into_iter()
                .filter_map(|(key, status)| {
                    let record = daemon
                        .catalogs
                        .schedules
                        .get(&key)
                        .filter(|_| principal.sees(&key.tenant))?;
                    let name = Name::new(&record.name, &key.tenant);
                    Some((
                        Labels::of("schedule", name).and("group", &record.group),
                        status,
                    ))
                });
        Self {
            events: (events
                .into_iter()
                .map(|(name, it)| (Labels::of("function", name), it)))
            .collect(),
            mappings: mappings.collect(),
            schedules: schedules.collect(),
        }
    }

    pub fn encode(&self, page: &mut Page) -> fmt::Result {
        let stored = split(&self.events, "state", |it| {
            [("waiting", it.waiting), ("failed", it.kept)]
        });
        page.gauge("events", "Asynchronous events that are stored", stored)?;
        let failures = each(&self.events, |it| it.failures);
        page.counter(
            "failed_events",
            "Events that their function failed for good",
            failures,
        )?;
        let undelivered = each(&self.events, |it| it.failed_deliveries);
        page.counter(
            "failed_deliveries",
            "Failed attempts to send an event's outcome",
            undelivered,
        )?;
        let messages = split(&self.mappings, "outcome", |it| {
            [
                ("taken", it.taken),
                ("failed", it.failed),
                ("filtered", it.filtered),
            ]
        });
        page.counter(
            "queue_messages",
            "Messages that mappings received",
            messages,
        )?;
        let stopped = each(&self.mappings, |it| it.is_stopped().into());
        page.gauge(
            "queue_stopped",
            "1 if a mapping cannot use its queue or its function",
            stopped,
        )?;
        let ticks = split(&self.schedules, "outcome", |it| {
            [("fired", it.fired), ("missed", it.missed)]
        });
        page.counter("schedule_ticks", "Ticks that this host claimed", ticks)?;
        let failing = each(&self.schedules, |it| it.problem().is_some().into());
        page.gauge(
            "schedule_failing",
            "1 if the last tick has not reached its target",
            failing,
        )
    }
}
