//! Schedules and their groups, as EventBridge Scheduler has them.

use fcfaas_store::{Digest, Record, Table};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::tags::Tags;
use super::{ACCOUNT, Name, ResourceArn, Target};
use crate::error::Rejected;
use crate::require;

/// The group that every tenant has without creating it.
pub const DEFAULT_GROUP: &str = "default";

/// A schedule's settings and its progress, in one record so that a tick is claimed atomically.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ScheduleRecord {
    pub group: String,
    pub name: String,
    pub region: String,
    pub description: Option<String>,
    pub timing: Timing,
    pub is_enabled: bool,
    /// Each tick is put off by the same part of this window.
    pub window_minutes: Option<u32>,
    pub deletes_itself: bool,
    pub target: ScheduleTarget,
    /// Lets a client repeat the call that created the schedule.
    pub client_token: Option<String>,
    pub created: Timestamp,
    pub modified: Timestamp,
    /// When `timing` was set. A rate without a start counts from here.
    pub timed: Timestamp,
    /// No tick at or before this time fires again.
    pub done_until: Timestamp,
    /// The latest span whose ticks were passed over as too old, without its first instant. They
    /// fire after all if the clock comes back to them.
    pub skipped: Option<[Timestamp; 2]>,
    pub firing: Option<Firing>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Timing {
    /// `rate(…)`, `cron(…)` or `at(…)`.
    pub expression: String,
    pub time_zone: String,
    pub start: Option<Timestamp>,
    pub end: Option<Timestamp>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ScheduleTarget {
    /// As the client gave it.
    pub arn: String,
    /// The function or workflow that `arn` names.
    pub resolved: Target,
    pub is_workflow: bool,
    /// Its credentials send to `dead_letters`.
    pub role: String,
    pub input: Option<String>,
    pub dead_letters: Option<ResourceArn>,
    pub max_age_seconds: u32,
    pub retries: u32,
}

/// A tick that a host has claimed, and has yet to hand to its target.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Firing {
    /// Becomes the event's request id, or the execution's name.
    pub id: String,
    pub tick: Timestamp,
    /// The session of the host that fires it; `None` without a bucket.
    pub session: Option<String>,
    /// The target when the tick was claimed.
    pub target: ScheduleTarget,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct GroupRecord {
    pub name: String,
    pub region: String,
    pub tags: Tags,
    pub created: Timestamp,
}

impl ScheduleRecord {
    pub fn arn(&self) -> String {
        let (region, group, name) = (&self.region, &self.group, &self.name);
        format!("arn:aws:scheduler:{region}:{ACCOUNT}:schedule/{group}/{name}")
    }
}

impl GroupRecord {
    pub fn arn(&self) -> String {
        let (region, name) = (&self.region, &self.name);
        format!("arn:aws:scheduler:{region}:{ACCOUNT}:schedule-group/{name}")
    }
}

/// Both names may have any mark that a key can, so the key begins with the length of the first.
pub fn schedule_key(tenant: &str, group: &str, name: &str) -> Result<Name, Rejected> {
    check_name("schedule", name)?;
    let mut key = group_key(tenant, group)?;
    key.short = format!("{}-{name}", key.short);
    Ok(key)
}

pub fn group_key(tenant: &str, group: &str) -> Result<Name, Rejected> {
    check_name("group", group)?;
    Ok(Name::new(&format!("{:02}-{group}", group.len()), tenant))
}

fn check_name(kind: &str, name: &str) -> Result<(), Rejected> {
    let is_plain = |it: u8| it.is_ascii_alphanumeric() || b"-_.".contains(&it);
    require!(
        (1..=64).contains(&name.len()) && name.bytes().all(is_plain),
        "{:?} cannot name a {kind}; use at most 64 letters, digits, -, _ and dots",
        crate::text::brief(name)
    );
    Ok(())
}

impl Record for ScheduleRecord {
    const TABLE: Table = Table::Schedules;

    fn blobs(&self) -> Vec<Digest> {
        Vec::new()
    }
}

impl Record for GroupRecord {
    const TABLE: Table = Table::ScheduleGroups;

    fn blobs(&self) -> Vec<Digest> {
        Vec::new()
    }
}
