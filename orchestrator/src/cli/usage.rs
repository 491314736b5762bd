//! `fcfaas usage`.

use anyhow::Result;
use indicatif::BinaryBytes;

use super::{Client, output};
use fcfaas_api::wire::TenantUsage;

pub fn run(client: &Client, json: bool) -> Result<()> {
    let tenants: Vec<TenantUsage> = client.get("/fcfaas/v1/usage")?;
    if json {
        return output::json(&tenants);
    }
    let by_name = tenants.iter().flat_map(|tenant| {
        let functions = tenant.functions.iter().map(|it| ("function", it));
        let all = functions.chain(tenant.workflows.iter().map(|it| ("workflow", it)));
        all.map(|(kind, it)| {
            let (requests, time) = (it.requests.to_string(), format!("{:.3}", it.gb_seconds));
            [
                tenant.tenant.clone(),
                it.name.clone(),
                kind.to_owned(),
                requests,
                time,
            ]
        })
    });
    output::table(
        ["TENANT", "NAME", "KIND", "REQUESTS", "GB-SECONDS"],
        by_name,
    )?;
    output::result("")?;
    let header = [
        "TENANT",
        "REQUESTS",
        "GB-SECONDS",
        "CONCURRENCY",
        "MEMORY",
        "STORED",
    ];
    output::table(header, tenants.iter().map(totals))
}

fn totals(tenant: &TenantUsage) -> [String; 6] {
    let all = || tenant.functions.iter().chain(&tenant.workflows);
    let (standing, quota) = (tenant.standing, tenant.standing.quota);
    let of = |used: String, most: Option<String>| match most {
        Some(most) => format!("{used} of {most}"),
        None => used,
    };
    let size = |bytes| BinaryBytes(bytes).to_string();
    let mib = |count: u64| size(count.saturating_mul(1 << 20));
    [
        tenant.tenant.clone(),
        all().map(|it| it.requests).sum::<u64>().to_string(),
        format!("{:.3}", all().fold(0.0, |sum, it| sum + it.gb_seconds)),
        of(
            standing.in_flight.requests.to_string(),
            quota.concurrency.map(|it| it.to_string()),
        ),
        of(
            mib(standing.in_flight.memory_mib),
            quota.memory_mib.map(mib),
        ),
        of(size(standing.stored_bytes), quota.stored_mib.map(mib)),
    ]
}
