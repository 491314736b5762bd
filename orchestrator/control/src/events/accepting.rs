//! Stores new events, from clients and from schedules. Nothing here may be cancelled.

use std::sync::Arc;

use fcfaas_engine::request::Request;
use fcfaas_model::catalog::{Firing, Name, Target, Version};
use fcfaas_model::error::{Rejected, Throttled};
use fcfaas_model::{Error, Result, ensure, require};
use fcfaas_store::Error as StoreError;
use jiff::Timestamp;

use super::{EventRecord, Events};

pub fn check_caller_id(version: &Version, request: &Request) -> Result<(), Rejected> {
    require!(
        request.caller_id.is_some() || !version.needs_caller_id(),
        "the function has a TenancyConfig, so each request needs a tenant id"
    );
    Ok(())
}

/// Keys sort by time.
fn key_of(time: Timestamp, request_id: &str) -> String {
    format!("{:020}-{request_id}", time.as_microsecond())
}

impl Events {
    /// Once this returns, the event survives a crash.
    pub async fn accept(&self, target: Target, request: Request) -> Result<()> {
        let record = self.record_of(target, request)?;
        self.peers.wait_for_lease().await?;
        let _tenure = self.tenure().await;
        (self.admit(key_of(record.received, &record.request_id), record)).await
    }

    /// Like [`Self::accept`], for a caller that holds the [tenure](Self::tenure).
    pub(crate) async fn accept_in_tenure(&self, target: Target, request: Request) -> Result<()> {
        let record = self.record_of(target, request)?;
        (self.admit(key_of(record.received, &record.request_id), record)).await
    }

    /// Stores the event of a tick that this host has claimed. It runs once the claim is cleared, so
    /// until then [`Self::has_tick`] can tell whether it was stored.
    pub async fn accept_tick(
        &self,
        schedule: &Name,
        firing: &Firing,
        request: Request,
    ) -> Result<()> {
        let record = EventRecord {
            schedule: Some(schedule.clone()),
            ..self.record_of(firing.target.resolved.clone(), request)?
        };
        let _tenure = self.tenure().await;
        // Another host may have taken over a claim that was made in an earlier session.
        let session = self.peers.leased_session().map(|it| it.id.clone());
        ensure!(session == firing.session, StoreError::Ousted);
        self.admit(key_of(firing.tick, &firing.id), record).await
    }

    /// Whether any host has the event of a tick that is still claimed.
    pub async fn has_tick(self: &Arc<Self>, firing: &Firing) -> Result<bool> {
        let function = &firing.target.resolved.name;
        let found = self.find(function, key_of(firing.tick, &firing.id)).await?;
        // A write that was reported as failed may have left a file that nothing would run.
        let is_scheduled = || self.with(function, |it| it.has(&key_of(firing.tick, &firing.id)));
        Ok(found.is_some() && (self.peers.has_bucket() || is_scheduled()))
    }

    fn record_of(&self, target: Target, request: Request) -> Result<EventRecord> {
        let entry = self.registry.function(&target.name)?;
        entry.check_depth(request.depth)?;
        let id = entry.record.resolve(target.qualifier.as_deref())?;
        check_caller_id(entry.record.version(id)?, &request)?;
        let received = Timestamp::now();
        Ok(EventRecord {
            request_id: request.id,
            function: target.name,
            function_id: entry.record.id.clone(),
            qualifier: target.qualifier,
            event: String::from_utf8(request.event.into()).map_err(Error::host)?,
            tenant_id: request.caller_id,
            trace_id: request.trace_id,
            // A loop that is allowed begins a new chain, so that it can still call other functions.
            depth: request.depth * u32::from(!entry.record.allows_recursion),
            received,
            attempts: 0,
            due: Some(received),
            last_error: None,
            schedule: None,
            ending: None,
        })
    }

    /// Counts and stores an event, unless it would pass a limit on storage.
    async fn admit(&self, key: String, record: EventRecord) -> Result<()> {
        self.check_disk_space()?;
        let function = record.function.clone();
        self.with(&function, |schedule| {
            ensure!(
                schedule.bytes() < self.backlog_bytes,
                Throttled::TooManyEvents
            );
            (self.quotas).check_room_for_event(&function.tenant, record.bytes())?;
            schedule.count(key.clone(), record.bytes());
            Ok::<_, Error>(())
        })?;
        let stored = self.store(key.clone(), record).await;
        stored.inspect_err(|_| self.with(&function, |it| it.forget(&key)))
    }
}
