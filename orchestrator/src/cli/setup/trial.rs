//! Boots the guest assets, and runs a probe function that reports what they lack.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use fcfaas_engine::guest::Settled;
use fcfaas_engine::launcher::{Archives, Launcher};
use fcfaas_engine::logs::FunctionLog;
use fcfaas_engine::program::Program;
use fcfaas_engine::request::Request;
use fcfaas_model::catalog::{Settings, VersionId, new_id};
use fcfaas_model::error::InitFailed;
use fcfaas_model::text::brief;
use fcfaas_package::{PackOptions, pack};
use fcfaas_protocol::{Afterwards, Checkpoint, Runtime, RuntimeName, Tracker};
use fcfaas_rootfs::Progress;
use serde::Deserialize;

use crate::cli::client::failed_init;
use crate::cli::output;
use crate::cli::standalone::{Standalone, boot};
use fcfaas_config::Config;

#[derive(Deserialize)]
struct Findings {
    version: String,
    calls: u32,
    lacks: Vec<String>,
}

struct Trial {
    findings: Findings,
    boot: Duration,
    tracker: Tracker,
    touched_bytes: u64,
}

/// Fails unless each runtime has the version in its name, and can be rewound.
pub fn run(
    config: &Config,
    runtimes: &[RuntimeName],
    progress: &dyn Progress,
) -> Result<Vec<[String; 5]>> {
    let mut standalone = Standalone::start(config, progress)?;
    let kind = standalone.launcher.backend.kind();
    let has_own_boot_files = config.assets()?.choice()?.has_boot_files();
    ensure!(
        kind.is_vm() || !has_own_boot_files,
        "the {kind} backend boots no kernel; try yours with firecracker or qemu"
    );
    let try_one = |&runtime: &RuntimeName| {
        let is_java = runtime.runtime() == Runtime::Java;
        let settings = Settings {
            runtime: Some(runtime),
            handler: is_java.then(|| "fcfaas.launcher.Probe::handle".to_owned()),
            ..Settings::default()
        };
        let program = probe(&standalone.launcher, &settings, runtime, progress)?;
        progress.step(&format!("trying {runtime} on {kind}"));
        let trial =
            standalone.run(async |launcher| call_twice(launcher, &settings, &program).await);
        let Trial {
            findings,
            boot,
            tracker,
            touched_bytes,
        } = trial
            .map_err(with_output)
            .with_context(|| format!("{runtime} does not run with these assets"))?;
        ensure!(
            findings.version == runtime.version(),
            "the image for {runtime} has version {}; name its runtime with --runtime",
            brief(&findings.version)
        );
        let lacks = if findings.lacks.is_empty() {
            "-".to_owned()
        } else {
            findings.lacks.join(", ")
        };
        Ok([
            runtime.lambda_name().to_owned(),
            format!("{} ms", boot.as_millis()),
            output::size(touched_bytes),
            tracker.to_string(),
            lacks,
        ])
    };
    runtimes.iter().map(try_one).collect()
}

fn with_output(error: anyhow::Error) -> anyhow::Error {
    match failed_init(&error) {
        Some(InitFailed { error, log_tail }) => anyhow!(
            "{}\n{}",
            String::from_utf8_lossy(error),
            String::from_utf8_lossy(log_tail).trim_end()
        ),
        None => error,
    }
}

fn probe(
    launcher: &Launcher,
    settings: &Settings,
    runtime: RuntimeName,
    progress: &dyn Progress,
) -> Result<Program> {
    let (name, source) = match runtime.runtime() {
        Runtime::Nodejs => ("probe.js", include_str!("probe.js")),
        // The handler is a class of the launcher's, but a package cannot be empty.
        Runtime::Java => ("empty", ""),
        _ => ("probe.py", include_str!("probe.py")),
    };
    let folder = launcher.host.scratch.stage("probe");
    fs::create_dir(&folder)?;
    fs::write(folder.join(name), source)?;
    let options = PackOptions {
        runtime: Some(runtime),
        handler: None,
        earlier: None,
        install: false,
    };
    let archives = Archives {
        code: pack(&folder.join(name), &options, &|_| {})?,
        layers: Vec::new(),
        earlier: None,
    };
    let unpacked = launcher.unpack("probe", VersionId::Latest, settings, &archives)?;
    Ok(launcher.stage(unpacked, progress)?)
}

async fn call_twice(launcher: &Launcher, settings: &Settings, program: &Program) -> Result<Trial> {
    let (mut booted, origin) = boot(launcher, settings, program, FunctionLog::default()).await?;
    if let Checkpoint::Refused(why) = &booted.loaded.checkpoint {
        return Err(anyhow!("it cannot be rewound: {}", brief(why)));
    }
    let (guest, mut answer) = (&mut booted.guest, Vec::new());
    for _ in 0..2 {
        let mut request = Request::new(new_id(), "{}");
        let (afterwards, timeout) = (Afterwards::Rewind, settings.timeout());
        let invoke = guest.invoke(&mut request, afterwards, timeout, &origin);
        (_, answer) = invoke.await?;
        if let Settled::Tainted(cause) = guest.settle().await? {
            return Err(anyhow!("its rewind failed: {cause}"));
        }
    }
    let findings: Findings = serde_json::from_slice(&answer)
        .with_context(|| format!("it answered {}", brief(&String::from_utf8_lossy(&answer))))?;
    ensure!(findings.calls == 1, "its rewind left a request's changes");
    let touched_bytes = guest.private_bytes().await;
    booted.guest.end().await;
    Ok(Trial {
        boot: booted.timings.boot,
        tracker: booted.loaded.tracker,
        findings,
        touched_bytes,
    })
}
