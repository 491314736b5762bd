//! `setup`: builds the guest assets ahead of need, or takes the operator's own.

mod trial;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use fcfaas_protocol::{Runtime, RuntimeName};
use fcfaas_rootfs::{Assets, Choice};
use fcfaas_vmm::backend::{self, BackendChoice, BackendKind};
use fcfaas_vmm::host::cpu;

use super::args::SetupArgs;
use super::output::{self, Steps};
use fcfaas_config::Config;

pub fn run(args: &SetupArgs) -> Result<()> {
    let mut config = args.host.config()?;
    let assets = config.assets()?;
    if args.stock {
        assets.adopt(&Choice::default())?;
    }
    let (mut choice, mut runtimes) = (assets.choice()?, args.runtimes.clone());
    let has_news = take_own(args, &assets, &mut choice)?;
    let chosen = choice.runtimes().into_iter();
    runtimes.extend(chosen.filter(|it| !args.runtimes.contains(it)));
    if has_news || args.check {
        config.candidates = Some(choice.clone());
        let mut tried = runtimes.clone();
        tried.retain(|it| it.runtime() != Runtime::Provided);
        if tried.is_empty() {
            tried.push(Runtime::Python3.into());
        }
        let rows = trial::run(&config, &tried, &Steps::new())?;
        output::table(["RUNTIME", "BOOT", "TOUCHED", "TRACKER", "LACKS"], rows)?;
        output::result("")?;
    }
    if has_news {
        assets.adopt(&choice)?;
        output::remark("daemons use these from their next start; `fcfaas setup --stock` undoes it");
    }
    build_and_list(&config, &runtimes)
}

/// Adds the operator's own kernel, root image and agent to `choice`. True if any was given.
fn take_own(args: &SetupArgs, assets: &Assets, choice: &mut Choice) -> Result<bool> {
    let images = args.buildroot.as_ref().map(|dir| {
        let below = ["output/images", "images"].map(|it| dir.join(it));
        below
            .into_iter()
            .find(|it| it.is_dir())
            .unwrap_or(dir.clone())
    });
    let find = |given: &Option<PathBuf>, names: &[&str]| {
        let mut made = names
            .iter()
            .filter_map(|name| Some(images.as_ref()?.join(name)));
        given.clone().or_else(|| made.find(|it| it.is_file()))
    };
    let kernel = find(&args.kernel, &["vmlinux", "bzImage"]);
    let root = find(
        &args.root,
        &[
            "rootfs.tar",
            "rootfs.erofs",
            "rootfs.ext2",
            "rootfs.squashfs",
        ],
    );
    let agent = find(&args.agent, &["fcfaas-agent"]);
    if let Some(images) = &images {
        ensure!(
            kernel.is_some() || root.is_some(),
            "{} has neither a vmlinux nor a rootfs.tar; run Buildroot's `make` first",
            images.display()
        );
    }
    let steps = Steps::new();
    if let Some(kernel) = &kernel {
        for warning in assets.take_kernel(choice, kernel, &steps)? {
            output::remark(format_args!("warning: {warning}"));
        }
    }
    if let Some(agent) = &agent {
        assets.take_agent(choice, agent, &backend::agent_binary()?, &steps)?;
    }
    if let Some(root) = &root {
        assets.take_root(choice, root, &args.runtimes, &steps)?;
    }
    Ok(kernel.or(root).or(agent).is_some())
}

fn build_and_list(config: &Config, runtimes: &[RuntimeName]) -> Result<()> {
    // The operator may be building a machine image for Firecracker on a host that cannot run it.
    let best = match config.backend == BackendChoice::Firecracker || cpu::check_kvm().is_ok() {
        true => BackendKind::Firecracker,
        false => BackendKind::Qemu,
    };
    let mut built = build(config, best)?;
    for &runtime in runtimes {
        let root = config.assets()?.root(runtime, &Steps::new())?;
        built.push((runtime.lambda_name(), root.image));
    }
    let rows = built.into_iter().map(|(asset, path)| {
        let bytes = path.metadata().map_or(0, |file| file.len());
        [
            asset.to_owned(),
            output::size(bytes),
            path.display().to_string(),
        ]
    });
    output::table(["ASSET", "SIZE", "PATH"], rows)
}

/// Builds the assets that `kind` needs to run Python, and returns their names and paths.
pub fn build(config: &Config, kind: BackendKind) -> Result<Vec<(&'static str, PathBuf)>> {
    let (assets, steps) = (config.assets()?, Steps::new());
    let mut built = vec![("root image", assets.root(Runtime::Python3, &steps)?.image)];
    if kind.is_vm() {
        let kernel = assets.kernel(&steps)?;
        let initramfs = assets.initramfs(&kernel, &backend::agent_binary()?, &steps)?;
        built.extend([("kernel", kernel.vmlinux), ("initramfs", initramfs.path)]);
    }
    if kind == BackendKind::Firecracker
        && let Some(found) = backend::find_firecracker(&config.firecracker, &assets, Some(&steps))?
    {
        built.extend([("firecracker", found.firecracker), ("jailer", found.jailer)]);
    }
    Ok(built)
}
