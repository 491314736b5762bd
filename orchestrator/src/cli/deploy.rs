//! `deploy` and `delete`.

use std::path::Path;

use anyhow::{Context, Result};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use fcfaas_package::{pack, pack_layer};
use fcfaas_rootfs::Progress;
use reqwest::Method;

use serde::Deserialize;

use super::args::DeployArgs;
use super::output::{self, Steps};
use super::{Client, Outcome};
use crate::api::wire::{DeployRequest, DeployResponse, HostInfo, LayerSource, RAW_DEPLOY};
use crate::function::Settings;
use crate::guest::InitFailed;

pub fn run(client: &Client, args: DeployArgs) -> Result<Outcome> {
    let request = client.function(Method::PUT, &args.name, "")?;
    let settings = Settings {
        isolation: args.isolation,
        warmup: args.warmup,
        warmup_count: args.warmup_count,
        max_age_seconds: args.max_age,
        min_warm: args.min_warm,
        latency_target_ms: args.latency_target,
        tenant: args.tenant,
        ..args.package.settings()
    };
    settings.validate()?;
    // Packaging can take minutes, so both are found wrong before it.
    (args.path.metadata()).with_context(|| format!("cannot package {}", args.path.display()))?;

    let host: HostInfo = client.json(client.request(Method::GET, "/fcfaas/v1/host"))?;
    let steps = Steps::new();
    let layer = |layer: &String| match Path::new(layer).exists() || !layer.contains(':') {
        true => anyhow::Ok(LayerSource::Zip(
            BASE64.encode(pack_layer(Path::new(layer))?),
        )),
        false => Ok(LayerSource::Arn(layer.clone())),
    };
    let layers = args
        .package
        .layers
        .iter()
        .map(layer)
        .collect::<Result<_>>()?;
    let code = pack(&args.path, &args.package.pack_options(), &|it| {
        steps.step(it)
    })?;
    let mut head = serde_json::to_vec(&DeployRequest {
        zip: None,
        layers,
        settings,
    })?;
    head.push(b'\n');
    head.extend(code);
    steps.step(&format!("deploying {} on {}", args.name, host.backend));
    let deployed =
        client.json::<DeployResponse>(request.header("content-type", RAW_DEPLOY).body(head));
    drop(steps);
    let deployed = match deployed {
        Ok(deployed) => deployed,
        Err(error) => return report_failed_init(&error.downcast()?),
    };
    for warning in &deployed.warnings {
        output::remark(format_args!("warning: {warning}"));
    }
    if args.json {
        output::json(&deployed)?;
    } else {
        output::result(summary(&deployed, &host))?;
    }
    Ok(Outcome::Success)
}

pub fn delete(client: &Client, name: &str) -> Result<()> {
    client.send(client.function(Method::DELETE, name, "")?)?;
    output::result(format!("deleted {name}"))
}

fn summary(deployed: &DeployResponse, host: &HostInfo) -> String {
    let function = &deployed.function;
    let mut summary = format!(
        "deployed {}: {} {}, isolation {}, init {:.0} ms",
        function.name,
        function.runtime,
        function.shown_handler(),
        function.isolation,
        deployed.init_ms
    );
    if host.emulated {
        summary += " (emulated)";
    }
    if deployed.warmups > 0 {
        summary += &format!(", warm-ups {}", deployed.warmups);
    }
    if function.snapshot_bytes > 0 {
        summary += &format!(", snapshot {}", output::size(function.snapshot_bytes));
    }
    summary
}

/// Lambda's error JSON, as far as a person needs it.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct LambdaError {
    error_type: String,
    error_message: String,
    #[serde(alias = "trace")]
    stack_trace: Vec<String>,
}

/// Shows the traceback; the error JSON is the result.
pub fn report_failed_init(failed: &InitFailed) -> Result<Outcome> {
    output::remark(format_args!("error: {}", show_failed_init(failed)));
    output::failure(&failed.error)
}

/// Shows the traceback, and gives a line that sums it up.
pub fn show_failed_init(failed: &InitFailed) -> String {
    let error: LambdaError = serde_json::from_slice(&failed.error).unwrap_or_default();
    let log = String::from_utf8_lossy(&failed.log_tail);
    if !log.is_empty() {
        output::remark(log.trim_end());
    }
    let frames = error.stack_trace.iter().map(|frame| frame.trim_end());
    let unseen: Vec<_> = frames.filter(|frame| !log.contains(frame.trim())).collect();
    if !unseen.is_empty() {
        output::remark(unseen.join("\n"));
    }
    format!("{failed}: {}: {}", error.error_type, error.error_message)
}
