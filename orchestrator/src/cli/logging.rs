//! The daemon's own log, on standard error.

use anyhow::{Context, Result};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use fcfaas_config::LogFormat;

pub fn start(format: LogFormat) -> Result<()> {
    let level = match std::env::var("FCFAAS_LOG") {
        Ok(level) => level
            .parse()
            .ok()
            .context("FCFAAS_LOG must be error, warn, info or debug")?,
        Err(_) => Level::INFO,
    };
    // Internal errors are off: reporting that standard error is full or closed would itself panic.
    let lines = tracing_subscriber::fmt::layer()
        .with_target(false)
        .log_internal_errors(false)
        .with_writer(std::io::stderr);
    let lines = match format {
        LogFormat::Text => lines.boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    let ours = Targets::new().with_target(env!("CARGO_CRATE_NAME"), level);
    Ok(tracing_subscriber::registry()
        .with(lines)
        .with(ours)
        .try_init()?)
}
