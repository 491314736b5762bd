//! `setup`: builds the guest assets ahead of need.

use std::path::PathBuf;

use anyhow::Result;
use fcfaas_protocol::{Runtime, RuntimeName};

use super::output::{self, Steps};
use crate::backend::{self, BackendKind};
use crate::config::Config;
use crate::host::cpu;

pub fn run(config: &Config, runtimes: &[RuntimeName]) -> Result<()> {
    let best = match cpu::check_kvm() {
        Ok(()) => BackendKind::Firecracker,
        Err(_) => BackendKind::Qemu,
    };
    let mut built = build(config, best)?;
    for &runtime in runtimes {
        built.push((
            runtime.lambda_name(),
            config.assets()?.root(runtime, &Steps::new())?.image,
        ));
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

/// Builds what `kind` needs to run Python, and lists it.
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
