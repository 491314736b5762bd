//! One instance of a function through its life: warm, deduplicated, warm again.
//!
//! A step that can lose the instance takes it by value. So an instance that is
//! tainted, broken or used up cannot be offered another request.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use fcfaas_protocol::Invocation;

use crate::deployment::{Deployment, Fresh, StartKind};
use crate::function::Isolation;
use crate::guest::{Guest, Settled};
use crate::launcher::new_instance_id;
use crate::roster::{Activity, InstanceInfo, InstanceState, Roster, Row, RowData};
use crate::snapshot::InstanceSnapshot;

/// A request, as a caller gave it.
#[derive(Debug, Default)]
pub struct Request {
    pub id: String,
    pub event: Bytes,
    pub tenant: Option<String>,
    pub trace_id: Option<String>,
    pub client_context: Option<String>,
    pub wants_log_tail: bool,
}

impl Request {
    pub fn invocation(&self, rewind_after: bool) -> Invocation {
        Invocation {
            request_id: self.id.clone(),
            trace_id: self.trace_id.clone(),
            client_context: self.client_context.clone(),
            tenant_id: self.tenant.clone(),
            rewind_after,
        }
    }
}

/// A function's result or error.
#[derive(Debug)]
pub struct Answer {
    pub payload: Vec<u8>,
    pub failed: bool,
    pub log_tail: Option<Vec<u8>>,
    pub start: StartKind,
    pub instance: String,
}

/// What stays the same across deduplication.
struct Identity {
    id: String,
    deployment: Arc<Deployment>,
    isolation: Isolation,
    row: Row,
    /// Under `caller`, whose requests have not been undone.
    holds_state_of: Option<String>,
    /// What the latest request imported.
    imported: Option<String>,
}

/// An instance whose guest runs.
pub struct Warm {
    identity: Identity,
    guest: Guest,
}

/// An instance that has answered, and is not yet fit for another request.
pub struct Answered {
    warm: Warm,
    must_rewind: bool,
}

/// An instance with no VMM.
pub struct Deduplicated {
    identity: Identity,
    snapshot: InstanceSnapshot,
}

impl Warm {
    pub async fn start(deployment: &Arc<Deployment>, roster: &Roster) -> Result<(Self, StartKind)> {
        let id = new_instance_id();
        let Fresh {
            guest,
            loaded,
            start,
        } = deployment.start(&id).await?;
        let isolation = deployment.isolation(Some(&loaded));
        let info = InstanceInfo {
            id: id.clone(),
            function: deployment.function.name.clone(),
            state: InstanceState::Warm,
            activity: Activity::Busy,
            backend: deployment.workshop.launcher.backend.kind(),
            isolation,
            tracker: loaded.tracker,
            requests: 0,
            rewinds: 0,
            last_rewind_us: 0,
            last_rewind_pages: 0,
            private_bytes: 0,
            stored_bytes: 0,
            function_taints: BTreeMap::new(),
        };
        let identity = Identity {
            row: roster.add(RowData {
                info,
                gauge: Some(guest.gauge()),
            }),
            deployment: deployment.clone(),
            holds_state_of: None,
            imported: None,
            id,
            isolation,
        };
        Ok((Self { identity, guest }, start))
    }

    /// Undoes another caller's requests, if any are left, before `request` runs.
    pub async fn clear_for(mut self, request: &Request) -> Result<Self> {
        let holder = &self.identity.holds_state_of;
        if holder.is_some() && *holder != request.tenant {
            self.identity.holds_state_of = None;
            let settled = self.guest.rewind().await?;
            self.record(settled, true)?;
        }
        Ok(self)
    }

    pub async fn invoke(
        mut self,
        request: &Request,
        start: StartKind,
    ) -> Result<(Answer, Answered)> {
        let identity = &mut self.identity;
        if identity.isolation == Isolation::Caller {
            identity.holds_state_of.clone_from(&request.tenant);
        }
        let must_rewind = identity.isolation.rewinds() && identity.holds_state_of.is_none();
        identity.row.set_activity(Activity::Busy);
        let function = &identity.deployment.function;
        let invocation = request.invocation(must_rewind);
        let outcome = self
            .guest
            .invoke(invocation, &request.event, function.timeout())
            .await;
        let (response, payload) = outcome.with_context(|| format!("lost {}", identity.id))?;
        self.guest
            .log
            .report(response.duration, function.settings.memory_mb);
        identity.imported = response.imported;
        identity.deployment.health.lock().count_request(start);
        identity.row.update(|row| {
            row.info.requests += 1;
            row.info.activity = Activity::Settling;
        });
        let answer = Answer {
            payload,
            failed: response.failed,
            log_tail: request.wants_log_tail.then(|| self.guest.log.tail()),
            start,
            instance: identity.id.clone(),
        };
        Ok((
            answer,
            Answered {
                warm: self,
                must_rewind,
            },
        ))
    }

    /// Returns, with the reason, only if the idle guest is lost.
    pub async fn watch(&mut self) -> String {
        self.guest.watch().await
    }

    /// Whether it remembers requests, which a fresh clone would not.
    pub fn has_state(&self) -> bool {
        self.identity.isolation == Isolation::None || self.identity.holds_state_of.is_some()
    }

    /// Whether there is a snapshot to hold it against.
    pub fn can_deduplicate(&self) -> bool {
        self.identity.deployment.snapshot().is_some()
    }

    pub async fn deduplicate(self) -> Result<Deduplicated> {
        let Self { identity, guest } = self;
        let function = identity
            .deployment
            .snapshot()
            .context("there is no snapshot")?;
        identity.row.set_activity(Activity::Deduplicating);
        let snapshot = InstanceSnapshot::take(function.clone(), guest).await?;
        identity.row.update(|row| {
            row.gauge = None;
            row.info.state = InstanceState::Deduplicated;
            row.info.activity = Activity::Ready;
            row.info.private_bytes = snapshot.private_bytes;
            row.info.stored_bytes = snapshot.stored_bytes();
        });
        Ok(Deduplicated { identity, snapshot })
    }

    /// Ends the guest, and waits until nothing of it is left.
    pub async fn end(self) {
        self.guest.end().await;
    }

    fn record(&mut self, settled: Settled, must_rewind: bool) -> Result<()> {
        let report = match settled {
            Settled::Ready(None) if must_rewind => bail!("the agent did not rewind"),
            Settled::Ready(report) => report,
            Settled::Tainted(cause) => {
                self.guest.log.note(&format!("TAINTED {cause}"));
                self.identity.deployment.health.lock().count_taint(&cause);
                bail!("tainted: {cause}")
            }
        };
        if let Some(report) = report {
            let Identity {
                deployment,
                imported,
                ..
            } = &self.identity;
            let mut health = deployment.health.lock();
            if let Some(advice) = health.count_rewind(imported.as_deref(), report.discarded_pages) {
                tracing::warn!(function = deployment.function.name, "{advice}");
                self.guest.log.note(&format!("ADVICE {advice}"));
            }
        }
        self.identity.row.update(|RowData { info, .. }| {
            info.activity = Activity::Ready;
            if let Some(report) = report {
                info.rewinds += 1;
                info.last_rewind_us = report.duration.as_micros().try_into().unwrap_or(u64::MAX);
                info.last_rewind_pages = report.pages;
                info.tracker = report.tracker;
            }
        });
        Ok(())
    }
}

impl Answered {
    /// Waits for the rewind, if any. `None` if the instance was for one request only.
    pub async fn settle(self) -> Result<Option<Warm>> {
        let Self {
            mut warm,
            must_rewind,
        } = self;
        let settled = warm.guest.settle().await?;
        if warm.identity.isolation == Isolation::Vm {
            return Ok(None);
        }
        warm.record(settled, must_rewind)?;
        Ok(Some(warm))
    }
}

impl Deduplicated {
    pub async fn wake(self) -> Result<Warm> {
        let Self { identity, snapshot } = self;
        identity.row.set_activity(Activity::Waking);
        let mut guest = snapshot
            .wake(&identity.id, &identity.deployment.log)
            .await?;
        // Until the guest has shown life, its request can still go to a clone.
        guest.welcome().await?;
        identity.row.update(|row| {
            row.gauge = Some(guest.gauge());
            row.info.state = InstanceState::Warm;
            row.info.stored_bytes = 0;
        });
        Ok(Warm { identity, guest })
    }
}
