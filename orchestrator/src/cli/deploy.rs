use std::path::Path;

use anyhow::{Context, Result};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use fcfaas_model::catalog::{DEFAULT_TENANT, InitInfo, Name, Settings};
use fcfaas_model::error::InitFailed;
use fcfaas_package::{Earlier, PackOptions, pack, pack_layer};
use fcfaas_rootfs::Progress;
use reqwest::Method;
use serde::Deserialize;

use super::args::DeployArgs;
use super::inspect::FUNCTIONS;
use super::output::{self, Steps};
use super::{Client, Outcome};
use fcfaas_api::wire::{
    DeployRequest, DeployResponse, FunctionInfo, HostInfo, LayerSource, RAW_DEPLOY,
};

pub fn run(client: &Client, args: DeployArgs) -> Result<Outcome> {
    let request = client.function(Method::PUT, &args.name, "")?;
    let settings = args.changes();
    Settings::default()
        .changed_by(settings.clone())?
        .validate()?;
    // Packaging can take minutes, so first check that the path exists and the daemon answers.
    (args.path.metadata()).with_context(|| format!("cannot package {}", args.path.display()))?;

    let host: HostInfo = client.get("/fcfaas/v1/host")?;
    let steps = Steps::new();
    let layer = |layer: &String| match Path::new(layer).exists() || !layer.contains(':') {
        true => anyhow::Ok(LayerSource::Zip(
            BASE64.encode(pack_layer(Path::new(layer))?),
        )),
        false => Ok(LayerSource::Arn(layer.clone())),
    };
    let layers = args.package.layers.iter().map(layer);
    let layers = Some(layers.collect::<Result<Vec<_>>>()?).filter(|it| !it.is_empty());
    let options = PackOptions {
        earlier: (!args.reset).then(|| earlier(client, &args)).flatten(),
        ..args.package.pack_options()
    };
    let code = pack(&args.path, &options, &|it| steps.step(it))?;
    let mut head = serde_json::to_vec(&DeployRequest {
        zip: None,
        layers,
        settings,
        snap_start: args.snap_start,
        logging: args.logging_changes(),
        reset: args.reset,
    })?;
    head.push(b'\n');
    head.extend(code);
    steps.step(&format!("deploying {} on {}", args.name, host.backend));
    let deployed =
        client.json::<DeployResponse>(request.header("content-type", RAW_DEPLOY).body(head));
    drop(steps);
    let deployed = match deployed {
        Ok(deployed) => deployed,
        Err(error) => return report_failed_init(error),
    };
    for warning in &deployed.warnings {
        output::remark(format_args!("warning: {warning}"));
    }
    let init = deployed.function.init.as_ref();
    if let Some(text) = init.and_then(InitInfo::explanation) {
        output::remark(format_args!("note: {text}"));
    }
    if args.json {
        output::json(&deployed)?;
    } else {
        output::result(summary(&deployed, &host))?;
    }
    Ok(Outcome::Success)
}

/// The deployed runtime and handler, so that dependencies are installed for the same version.
fn earlier(client: &Client, args: &DeployArgs) -> Option<Earlier> {
    let all: Vec<FunctionInfo> = client.get(FUNCTIONS).ok()?;
    let is_meant = |it: &FunctionInfo| {
        let whole = Name::new(&it.name, &it.tenant).to_string();
        let is_tenants = args
            .tenant
            .as_ref()
            .is_none_or(|tenant| *tenant == it.tenant);
        is_tenants && [&it.name, &whole].contains(&&args.name)
    };
    let meant = all.into_iter().filter(is_meant);
    let FunctionInfo {
        runtime, handler, ..
    } = meant.min_by_key(|it| it.tenant != DEFAULT_TENANT)?;
    Some(Earlier { runtime, handler })
}

pub fn delete(client: &Client, name: &str) -> Result<()> {
    client.send(client.function(Method::DELETE, name, "")?)?;
    output::result(format!("deleted {name}"))?;
    super::queue::remark_on_mappings_of(client, name);
    Ok(())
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
    if let Some(init) = &function.init {
        summary += &format!(", init shared: {}", init.shared);
    }
    if deployed.warmups > 0 {
        summary += &format!(", warm-ups {}", deployed.warmups);
    }
    if function.snapshot_bytes > 0 {
        summary += &format!(", snapshot {}", output::size(function.snapshot_bytes));
    }
    summary
}

/// The fields of Lambda's error JSON that are shown to the user.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct LambdaError {
    error_type: String,
    error_message: String,
    #[serde(alias = "trace")]
    stack_trace: Vec<String>,
}

/// For a failed init, shows the traceback and prints the error JSON. Other errors are returned.
pub fn report_failed_init(error: anyhow::Error) -> Result<Outcome> {
    let Some(failed) = super::client::failed_init(&error) else {
        return Err(error);
    };
    output::remark(format_args!("error: {}", show_failed_init(failed)));
    output::failure(&failed.error)
}

/// Shows the log and the traceback, and returns a one-line summary.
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
