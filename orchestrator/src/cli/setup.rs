//! `setup`: builds the guest assets ahead of need.

use anyhow::Result;
use fcfaas_protocol::Runtime;

use super::output::{self, Steps};
use crate::backend;
use crate::config::Config;
use crate::host::cpu;

pub fn run(config: &Config) -> Result<()> {
    let (assets, steps) = (config.assets()?, Steps::new());
    let kernel = assets.kernel(&steps)?;
    let initramfs = assets.initramfs(&kernel, &backend::agent_binary()?, &steps)?;
    let root = assets.root(Runtime::Python3, &steps)?;
    let mut built = vec![
        ("kernel", kernel.vmlinux),
        ("initramfs", initramfs.path),
        ("root image", root.image),
    ];
    if cpu::check_kvm().is_ok()
        && let Some(found) = backend::find_firecracker(&config.firecracker, &assets, Some(&steps))?
    {
        built.extend([("firecracker", found.firecracker), ("jailer", found.jailer)]);
    }
    drop(steps);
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
