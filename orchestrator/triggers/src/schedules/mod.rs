//! Schedules, which start a function or a workflow at set times.

mod firing;
mod payload;
mod progress;
mod ticks;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use fcfaas_control::Control;
use fcfaas_model::catalog::tags::check_plain;
use fcfaas_model::catalog::{DEFAULT_GROUP, GroupRecord, Name, ScheduleRecord, group_key};
use fcfaas_model::checks::in_range;
use fcfaas_model::error::{Conflict, NotFound, Rejected};
use fcfaas_model::{Context, Error, ErrorKind, Result, ensure, require};
pub use firing::Status;
use firing::{Statuses, Ticker};
use jiff::Timestamp;
use parking_lot::Mutex;
pub use progress::next_tick;
use ticks::Ticks;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

/// The limits for one tenant. Every host keeps the records in memory.
const MAX_SCHEDULES: usize = 10_000;
const MAX_INPUTS_BYTES: usize = 16 << 20;
const MAX_GROUPS: usize = 500;
/// How many of one tenant's ticks are stored at once. In a bucket, deploys wait behind them.
const AT_ONCE: usize = 16;
const AT_ONCE_IN_A_BUCKET: usize = 2;

pub struct Schedules {
    control: Arc<Control>,
    statuses: Statuses,
}

impl Schedules {
    pub(crate) fn new(control: Arc<Control>) -> Self {
        let statuses = Statuses::default();
        Self { control, statuses }
    }

    pub(crate) fn start(&self, tasks: &TaskTracker, stopping: &CancellationToken) {
        let (control, statuses, token) = (
            self.control.clone(),
            self.statuses.clone(),
            stopping.clone(),
        );
        let catalog = &self.control.catalogs.schedules;
        let turns = Mutex::<HashMap<String, Arc<Semaphore>>>::default();
        let places = match control.records.store.bucket() {
            Some(_) => AT_ONCE_IN_A_BUCKET,
            None => AT_ONCE,
        };
        crate::follow_each(catalog, (tasks, stopping), move |key, record| {
            let mut turns = turns.lock();
            let turns = turns
                .entry(key.tenant.clone())
                .or_insert_with(|| Semaphore::new(places).into());
            Ticker::new(control.clone(), statuses.clone(), turns.clone(), key)
                .run(record, token.clone())
        });
    }

    /// How the schedules that have fired on this host have fared.
    pub fn statuses(&self) -> BTreeMap<Name, Status> {
        self.statuses.lock().clone()
    }

    pub fn get(&self, key: &Name) -> Result<Arc<ScheduleRecord>, NotFound> {
        self.control.catalogs.schedules.get(key).ok_or_else(missing)
    }

    /// The progress in `record` is ignored. Not to be cancelled.
    pub async fn create(&self, key: &Name, record: ScheduleRecord) -> Result<Arc<ScheduleRecord>> {
        self.store(key, record, |old, new| match old {
            None => Ok(true),
            Some(old) if new.client_token.is_some() && old.client_token == new.client_token => {
                Ok(false)
            }
            Some(_) => Err(Conflict(format!("Schedule {} already exists", new.name)).into()),
        })
        .await
    }

    /// Replaces every setting. No tick fires again. Not to be cancelled.
    pub async fn update(&self, key: &Name, record: ScheduleRecord) -> Result<Arc<ScheduleRecord>> {
        (self.store(key, record, |old, _| {
            Ok(old.map(|_| true).ok_or_else(missing)?)
        }))
        .await
    }

    /// Not to be cancelled.
    pub async fn delete(&self, key: &Name) -> Result<()> {
        let catalog = &self.control.catalogs.schedules;
        let remove = |old: Option<_>| Ok(old.map(|_| None).ok_or_else(missing)?);
        self.control
            .installer
            .revise(catalog, key, remove)
            .await
            .map(drop)
    }

    async fn store(
        &self,
        key: &Name,
        record: ScheduleRecord,
        replaces: impl Fn(Option<&ScheduleRecord>, &ScheduleRecord) -> Result<bool>,
    ) -> Result<Arc<ScheduleRecord>> {
        check(&record)?;
        self.control.quotas.count_deploy(&key.tenant)?;
        let catalog = &self.control.catalogs.schedules;
        let stored = self.control.installer.revise(catalog, key, |old| {
            if !replaces(old.as_ref(), &record)? {
                return Ok(old);
            }
            self.group(&key.tenant, &record.group)?;
            let others = catalog.select(|other, _| other.tenant == key.tenant && other != key);
            let all = others.iter().map(|(_, it)| &**it).chain([&record]);
            let bytes: usize = all
                .filter_map(|it| it.target.input.as_ref())
                .map(String::len)
                .sum();
            let limit = format!(
                "a tenant can have at most {MAX_SCHEDULES} schedules, with {} MiB of inputs",
                MAX_INPUTS_BYTES >> 20
            );
            ensure!(
                others.len() < MAX_SCHEDULES && bytes <= MAX_INPUTS_BYTES,
                Error::new(ErrorKind::StorageFull, limit)
            );
            progress::carry_on(old, record.clone(), Timestamp::now()).map(Some)
        });
        stored.await?.context("the schedule was not stored")
    }

    /// `None` for the default group, until it is given tags.
    pub fn group(&self, tenant: &str, name: &str) -> Result<Option<Arc<GroupRecord>>> {
        let group = self.control.catalogs.groups.get(&group_key(tenant, name)?);
        let missing = NotFound(format!("Schedule group {name} does not exist"));
        ensure!(group.is_some() || name == DEFAULT_GROUP, missing);
        Ok(group)
    }

    /// Stores the group that `make` returns. Not to be cancelled.
    pub async fn change_group(
        &self,
        (tenant, name): (&str, &str),
        make: impl Fn(Option<GroupRecord>) -> Result<GroupRecord>,
    ) -> Result<Arc<GroupRecord>> {
        let (catalog, key) = (&self.control.catalogs.groups, group_key(tenant, name)?);
        self.control.quotas.count_deploy(tenant)?;
        let stored = self.control.installer.revise(catalog, &key, |old| {
            let limit = format!("a tenant can have at most {MAX_GROUPS} schedule groups");
            ensure!(
                old.is_some() || catalog.select(|it, _| it.tenant == tenant).len() < MAX_GROUPS,
                Error::new(ErrorKind::StorageFull, limit)
            );
            let group = make(old)?;
            check_plain(&group.tags)?;
            Ok(Some(group))
        });
        stored.await?.context("the group was not stored")
    }

    /// Deletes a group and its schedules. Not to be cancelled.
    pub async fn delete_group(&self, tenant: &str, name: &str) -> Result<()> {
        require!(name != DEFAULT_GROUP, "the default group cannot be deleted");
        self.group(tenant, name)?;
        let (installer, catalogs) = (&self.control.installer, &self.control.catalogs);
        for (key, _) in
            (catalogs.schedules).select(|key, it| key.tenant == tenant && it.group == name)
        {
            installer
                .revise(&catalogs.schedules, &key, |_| Ok(None))
                .await?;
        }
        let key = group_key(tenant, name)?;
        installer
            .revise(&catalogs.groups, &key, |_| Ok(None))
            .await
            .map(drop)
    }
}

fn missing() -> NotFound {
    NotFound("there is no such schedule; `fcfaas schedule list` shows what there is".to_owned())
}

fn check(record: &ScheduleRecord) -> Result<(), Rejected> {
    Ticks::parse(&record.timing, record.timed)?;
    let (target, description) = (&record.target, record.description.as_deref());
    in_range(
        "MaximumEventAgeInSeconds",
        target.max_age_seconds,
        60..=86_400,
    )?;
    in_range("MaximumRetryAttempts", target.retries, 0..=185)?;
    (record.window_minutes).map_or(Ok(()), |it| {
        in_range("MaximumWindowInMinutes", it, 1..=1440)
    })?;
    let token = record.client_token.as_deref();
    for (field, text, most) in [
        ("Description", description.unwrap_or_default(), 512),
        ("ClientToken", token.unwrap_or_default(), 64),
        ("RoleArn", &target.role, 1600),
        ("Arn", &target.arn, 1600),
    ] {
        require!(
            text.chars().count() <= most,
            "{field} has at most {most} characters"
        );
    }
    payload::check(record)
}
