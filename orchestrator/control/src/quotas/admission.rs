//! Counts requests in flight against reserved concurrency and a tenant's quotas.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use fcfaas_engine::hooks;
use fcfaas_model::catalog::Name;
use fcfaas_model::error::Throttled;
use fcfaas_model::{Result, ensure};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::shares::{Scope, Share, Shortfall};
use super::{Load, Quotas, Tenant, UNRESERVED_DIVISOR};

/// Events leave this fraction of a quota to synchronous requests.
const CLIENTS_DIVISOR: u64 = 4;

/// Counts one function's requests in flight on this host, over all of its versions.
#[derive(Debug, Clone, Default)]
pub struct Concurrency {
    in_flight: Arc<AtomicU32>,
    /// Includes the requests that have answered, and count again if they work on.
    permits: Arc<AtomicU32>,
    /// This host's part of the function's reserved concurrency.
    share: Arc<Share>,
}

/// Counts a request as in flight until it is dropped.
pub struct Permit {
    tenant: Arc<Mutex<Tenant>>,
    function: Concurrency,
    load: Load,
    is_reserved: bool,
    is_counted: bool,
}

/// A request, as quotas see it.
#[derive(Debug, Clone, Copy)]
pub struct Demand {
    pub memory_mib: u32,
    /// The function's reserved concurrency.
    pub reserved: Option<u32>,
    pub is_event: bool,
}

/// One limit that applies to a request.
struct Bound<'t> {
    scope: fn(&Name) -> Scope,
    share: &'t Arc<Share>,
    limit: u64,
    used: u64,
    need: u64,
    /// The part of the limit that the request must leave to others.
    margin: u64,
}

impl Bound<'_> {
    fn wanted(&self) -> u64 {
        self.used + self.need + self.margin
    }
}

impl Scope {
    fn refusal(&self) -> Throttled {
        match self {
            Self::Reserved(_) => Throttled::AtReservedConcurrency,
            Self::Requests(_) => Throttled::AtConcurrencyQuota,
            Self::Memory(_) => Throttled::AtMemoryQuota,
        }
    }
}

impl Quotas {
    /// Requests are counted even with no limit, since one may be set while they run.
    pub async fn admit(
        &self,
        name: &Name,
        function: &Concurrency,
        demand: Demand,
    ) -> Result<Permit> {
        let arrived = Instant::now();
        loop {
            let shortfall = match self.try_admit(name, function, demand)? {
                Ok(permit) => return Ok(permit),
                Err(shortfall) => shortfall,
            };
            // Boxed, as most requests never come here.
            let may_have_room = Box::pin(shortfall.make_up(&self.peers, arrived)).await?;
            ensure!(may_have_room, shortfall.scope.refusal());
        }
    }

    /// Whether this host's own requests leave room for one more of a function with no reservation.
    pub fn has_room_here(&self, name: &Name, demand: Demand) -> bool {
        self.try_admit(name, &Concurrency::default(), demand)
            .is_ok()
    }

    fn try_admit(
        &self,
        name: &Name,
        function: &Concurrency,
        demand: Demand,
    ) -> Result<Result<Permit, Shortfall>, Throttled> {
        let (shared, load) = (self.tenant(&name.tenant), Load::of(1, demand.memory_mib));
        let mut tenant = shared.lock();
        let bounds = tenant.bounds(function, demand);
        if let Some(bound) = bounds.iter().flatten().find(|it| it.wanted() > it.limit) {
            return Err((bound.scope)(name).refusal());
        }
        // Requests may still run under a reservation that has since moved to another function.
        tenant.check_total(load)?;
        if self.peers.has_bucket() && bounds.iter().any(Option::is_some) {
            // Without a lease, quotas count this host alone, and a reservation admits nothing.
            let (session, lacking) = (self.peers.leased_session(), demand.reserved.map(|_| 0));
            let is_short = |bound: &&Bound| {
                let held = session.as_ref().map(|it| bound.share.held(it, bound.limit));
                held.or(lacking).is_some_and(|held| bound.wanted() > held)
            };
            if let Some(bound) = bounds.iter().flatten().find(is_short) {
                return Ok(Err(Shortfall {
                    scope: (bound.scope)(name),
                    share: bound.share.clone(),
                    limit: bound.limit,
                    wanted: bound.wanted(),
                    need: bound.need,
                }));
            }
        }
        let permit = Permit {
            tenant: shared.clone(),
            function: function.clone(),
            is_reserved: demand.reserved.is_some(),
            is_counted: true,
            load,
        };
        permit.count_in(&mut tenant);
        function.permits.fetch_add(1, Relaxed);
        Ok(Ok(permit))
    }

    /// Calls `look` with a share, the amount in use and the amount that may yet be, while no request is admitted under it.
    pub(super) fn with_share<T>(
        &self,
        scope: &Scope,
        look: impl FnOnce(&Share, u64, u64) -> T,
    ) -> Option<T> {
        let (Scope::Reserved(Name { tenant, .. })
        | Scope::Requests(tenant)
        | Scope::Memory(tenant)) = scope;
        let tenant = self.tenant(tenant);
        let tenant = tenant.lock();
        Some(match scope {
            Scope::Reserved(name) => {
                let function = (self.concurrency_of)(name)?;
                look(
                    &function.share,
                    function.in_flight() as u64,
                    function.permits.load(Relaxed).into(),
                )
            }
            Scope::Requests(_) => look(&tenant.requests_share, tenant.unreserved.requests, 0),
            Scope::Memory(_) => look(&tenant.memory_share, tenant.unreserved.memory_mib, 0),
        })
    }
}

impl Tenant {
    fn bounds<'t>(&'t self, function: &'t Concurrency, demand: Demand) -> [Option<Bound<'t>>; 2] {
        if let Some(reserved) = demand.reserved {
            let bound = Bound {
                scope: |name| Scope::Reserved(name.clone()),
                share: &function.share,
                limit: reserved.into(),
                used: function.in_flight() as u64,
                need: 1,
                margin: 0,
            };
            return [Some(bound), None];
        }
        let leaves_room = demand.is_event && self.unreserved.requests > 0;
        let bound = |quota: Option<u64>, part: fn(Load) -> u64, scope, share| {
            let open = quota?.saturating_sub(part(self.stakes.totals.reserved));
            let limit = open.max(quota?.div_ceil(UNRESERVED_DIVISOR));
            Some(Bound {
                used: part(self.unreserved),
                need: part(Load::of(1, demand.memory_mib)),
                margin: u64::from(leaves_room) * limit.div_ceil(CLIENTS_DIVISOR),
                scope,
                share,
                limit,
            })
        };
        let requests: fn(&Name) -> Scope = |it| Scope::Requests(it.tenant.clone());
        let memory: fn(&Name) -> Scope = |it| Scope::Memory(it.tenant.clone());
        [
            bound(
                self.quota.concurrency,
                |it| it.requests,
                requests,
                &self.requests_share,
            ),
            bound(
                self.quota.memory_mib,
                |it| it.memory_mib,
                memory,
                &self.memory_share,
            ),
        ]
    }

    fn check_total(&self, load: Load) -> Result<(), Throttled> {
        let total = self.in_flight.plus(load);
        if self.quota.concurrency.is_some_and(|it| total.requests > it) {
            return Err(Throttled::AtConcurrencyQuota);
        }
        match self
            .quota
            .memory_mib
            .is_some_and(|it| total.memory_mib > it)
        {
            true => Err(Throttled::AtMemoryQuota),
            false => Ok(()),
        }
    }
}

impl Concurrency {
    pub fn in_flight(&self) -> usize {
        self.in_flight.load(Relaxed) as usize
    }
}

impl hooks::Permit for Permit {
    fn set_counted(&mut self, is_counted: bool) {
        if std::mem::replace(&mut self.is_counted, is_counted) != is_counted {
            self.count_in(&mut self.tenant.lock());
        }
    }
}

impl Permit {
    /// Adds the request to the counts, or takes it out, as `is_counted` now says.
    fn count_in(&self, tenant: &mut Tenant) {
        let apply = if self.is_counted {
            Load::plus
        } else {
            Load::minus
        };
        tenant.in_flight = apply(tenant.in_flight, self.load);
        if !self.is_reserved {
            tenant.unreserved = apply(tenant.unreserved, self.load);
        }
        match self.is_counted {
            true => self.function.in_flight.fetch_add(1, Relaxed),
            false => self.function.in_flight.fetch_sub(1, Relaxed),
        };
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        hooks::Permit::set_counted(self, false);
        self.function.permits.fetch_sub(1, Relaxed);
    }
}
