//! `doctor`: what this host can run, and how to fix the rest. It changes nothing.

use anyhow::{Context, Result};
use fcfaas_protocol::Runtime;
use fcfaas_rootfs::{FIRECRACKER_VERSION, HOST_PROGRAMS, MICROMAMBA, find_program};
use fcfaas_vmm::backend::{self, BackendKind};
use fcfaas_vmm::host::cpu;
use fcfaas_vmm::host::production::{Inspection, check_only_root_can_write};
use serde::Serialize;

use super::args::HostArgs;
use super::output;
use fcfaas_config::Config;

#[derive(Serialize)]
struct Report {
    /// The backend that `serve` would use.
    backend: Option<BackendKind>,
    checks: Vec<Check>,
    /// The checks from Firecracker's guide to production hosts.
    production: Vec<Check>,
}

#[derive(Serialize)]
struct Check {
    name: String,
    ok: bool,
    /// The check's finding or, if it failed, the problem and its remedy.
    detail: String,
}

impl Check {
    fn table(heading: &str, checks: Vec<Self>) -> Result<()> {
        let verdict = |ok| if ok { "yes" } else { "no" }.to_owned();
        let row = |it: Self| [it.name, verdict(it.ok), it.detail];
        output::table([heading, "OK", "DETAIL"], checks.into_iter().map(row))
    }

    fn new(name: impl ToString, outcome: Result<String, impl std::fmt::Display>) -> Self {
        Self {
            name: name.to_string(),
            ok: outcome.is_ok(),
            detail: outcome.unwrap_or_else(|error| format!("{error:#}")),
        }
    }
}

/// Fails if `serve` would have no backend that can run here.
pub fn run(host: &HostArgs, json: bool) -> Result<()> {
    let config = host.config()?;
    let chosen = backend::choose(config.backend).map(|(kind, _)| kind);
    let report = Report {
        backend: chosen.as_ref().ok().copied(),
        checks: checks(&config),
        production: production(&config)?,
    };
    if json {
        output::json(&report)?;
    } else {
        Check::table("CHECK", report.checks)?;
        output::result("")?;
        Check::table("FOR PRODUCTION", report.production)?;
        if let Some(kind) = report.backend {
            output::result(format!("\n`fcfaas serve` will use {kind}."))?;
        }
    }
    Ok(chosen.map(drop)?)
}

fn checks(config: &Config) -> Vec<Check> {
    let backend = |kind, detail: &dyn Fn() -> Result<String>| {
        let runs = backend::check(kind).map_err(anyhow::Error::from);
        Check::new(kind, runs.and_then(|()| detail()))
    };
    let mut checks = vec![
        backend(BackendKind::Firecracker, &|| firecracker(config)),
        backend(BackendKind::Qemu, &|| {
            Ok(match cpu::check_kvm() {
                Ok(()) => "with KVM".to_owned(),
                Err(reason) => format!("emulated and slow, as {reason:#}"),
            })
        }),
        backend(BackendKind::Process, &|| {
            Ok("no VMs, so for your own code only".to_owned())
        }),
        Check::new(
            "agent",
            backend::agent_binary().map(|path| path.display().to_string()),
        ),
    ];
    let find = |program| find_program(program).map(|path| path.display().to_string());
    checks.extend(HOST_PROGRAMS.iter().map(|it| Check::new(it, find(it))));
    let for_some = find(MICROMAMBA).context("Node.js 22 and some other runtimes cannot be built");
    checks.push(Check::new(MICROMAMBA, for_some));
    checks.push(Check::new("guest assets", guest_assets(config)));
    checks
}

fn production(config: &Config) -> Result<Vec<Check>> {
    let found = backend::find_firecracker(&config.firecracker, &config.assets()?, None)
        .ok()
        .flatten();
    let programs = found.into_iter().flat_map(|it| [it.firecracker, it.jailer]);
    let inputs: Vec<_> = programs
        .chain([config.state_dir()?, config.cache_dir()?])
        .collect();
    let mut checks = Inspection("/".into()).all();
    let protected = check_only_root_can_write(inputs.iter().map(|it| it.as_path()));
    checks.push(("jailer's inputs", protected));
    let check = |(name, found)| Check::new(name, found);
    Ok(checks.into_iter().map(check).collect())
}

fn firecracker(config: &Config) -> Result<String> {
    match backend::find_firecracker(&config.firecracker, &config.assets()?, None)? {
        Some(found) => Ok(backend::firecracker_version(&found)?),
        None => Ok(format!(
            "`fcfaas setup` will download {FIRECRACKER_VERSION}"
        )),
    }
}

fn guest_assets(config: &Config) -> Result<String> {
    let assets = config.assets()?;
    let built = assets
        .cached_kernel()
        .and(assets.cached_root(Runtime::Python3));
    built.context("not built yet; `fcfaas setup` builds them, and so does the first use")?;
    let choice = assets.choice()?;
    let own = Vec::from_iter(choice.sources().iter().map(|it| it.display().to_string()));
    Ok(if own.is_empty() {
        "built".to_owned()
    } else {
        format!("built, with {}", own.join(", "))
    })
}
