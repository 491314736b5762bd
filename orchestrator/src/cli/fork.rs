use std::num::NonZeroUsize;

use anyhow::Result;
use fcfaas_model::catalog::check_name_of;
use reqwest::Method;

use super::{Client, output};
use fcfaas_api::wire::ForkResponse;

/// Prints the id of each new instance on its own line.
pub fn run(client: &Client, instance: &str, count: NonZeroUsize) -> Result<()> {
    check_name_of("live instance", instance)?;
    let path = format!("/fcfaas/v1/instances/{instance}/fork?count={count}");
    let forked: ForkResponse = client.json(client.request(Method::POST, &path))?;
    output::result(forked.instances.join("\n"))
}
