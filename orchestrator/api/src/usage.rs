//! Reports what tenants have used, and where they stand against their quotas.

use std::collections::{BTreeMap, BTreeSet};

use axum::Json;
use fcfaas_engine::usage::Usage;
use fcfaas_model::principal::Principal;

use super::Context;
use super::wire::{TenantUsage, UsageInfo};

pub(super) async fn usage(context: Context, principal: Principal) -> Json<Vec<TenantUsage>> {
    let mut records = context.scheduler.usage.of(|tenant| principal.sees(tenant));
    let mut tenants = BTreeSet::from_iter(context.quotas.tenants());
    tenants.extend(
        records
            .keys()
            .cloned()
            .chain([principal.tenant().to_owned()]),
    );
    let describe = |all: BTreeMap<String, Usage>| {
        let describe = |(name, usage): (String, Usage)| UsageInfo {
            requests: usage.requests,
            gb_seconds: usage.gb_seconds(),
            name,
        };
        all.into_iter().map(describe).collect()
    };
    let of_tenant = |tenant: String| {
        let record = records.remove(&tenant).unwrap_or_default();
        TenantUsage {
            standing: context.quotas.standing(&tenant),
            functions: describe(record.functions),
            workflows: describe(record.workflows),
            tenant,
        }
    };
    Json(
        tenants
            .into_iter()
            .filter(|it| principal.sees(it))
            .map(of_tenant)
            .collect(),
    )
}
