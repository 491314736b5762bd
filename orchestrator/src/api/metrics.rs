//! `/metrics`, for Prometheus. Counters start again when a function is deployed.

use axum::extract::State;
use axum::response::{IntoResponse, Response};
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::registry::Registry;

use super::Context;
use super::error::ApiError;
use crate::access::Principal;

const OPENMETRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type Counters = Family<Vec<(&'static str, String)>, Counter>;

pub(super) async fn metrics(
    State(context): State<Context>,
    principal: Principal,
) -> Result<Response, ApiError> {
    let mut registry = Registry::with_prefix("fcfaas");
    let [requests, rewinds, taints] = [
        (
            "requests",
            "Requests answered, by what they paid for their instance",
        ),
        ("rewinds", "Requests undone"),
        (
            "taints",
            "Instances replaced because a request could not be undone",
        ),
    ]
    .map(|(name, help)| {
        let family = Counters::default();
        registry.register(name, help, family.clone());
        family
    });
    let entries = context.service.functions(&principal);
    for pool in entries.iter().flat_map(|entry| entry.pools.values()) {
        let deployment = &pool.deployment;
        let health = deployment.health.lock().clone();
        let function = || ("function", deployment.workload.name().to_string());
        rewinds
            .get_or_create(&vec![function()])
            .inc_by(health.rewinds);
        for (start, count) in health.starts {
            requests
                .get_or_create(&vec![function(), ("start", start.to_string())])
                .inc_by(count);
        }
        for (cause, count) in health.taints {
            // The encoder does not escape, and a guest worded this.
            let cause = cause.replace('\\', r"\\").replace('"', "\\\"");
            taints
                .get_or_create(&vec![function(), ("cause", cause)])
                .inc_by(count);
        }
    }
    let mut text = String::new();
    encode(&mut text, &registry).map_err(anyhow::Error::from)?;
    Ok(([("content-type", OPENMETRICS)], text).into_response())
}
