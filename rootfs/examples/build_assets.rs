//! Builds the guest assets in the default cache, and prints where each one is
//! and how long it took to get.
//!
//! `cargo run -p fcfaas-rootfs --example build_assets -- AGENT [RUNTIME...]`

use std::error::Error;
use std::fmt::Debug;
use std::path::PathBuf;
use std::time::Instant;

use fcfaas_protocol::{Runtime, RuntimeName};
use fcfaas_rootfs::{Assets, default_cache_dir};

fn main() -> Result<(), Box<dyn Error>> {
    let agent = std::env::args_os().nth(1).map(PathBuf::from);
    let agent = agent.ok_or("name the program to run as the guest's init")?;
    let assets = Assets::new(default_cache_dir()?);
    let progress = |step: &str| eprintln!("{step}");

    let kernel = timed(|| assets.kernel(&progress))?;
    timed(|| assets.initramfs(&kernel, &agent, &progress))?;
    timed(|| assets.launchers())?;
    let named = std::env::args().skip(2).map(|name| name.parse());
    let mut runtimes: Vec<RuntimeName> = named.collect::<Result<_, _>>()?;
    if runtimes.is_empty() {
        runtimes = vec![Runtime::Python3.into(), Runtime::Nodejs.into()];
    }
    for runtime in runtimes {
        timed(|| assets.root(runtime, &progress))?;
    }
    Ok(())
}

fn timed<T: Debug, E>(get: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
    let start = Instant::now();
    let asset = get()?;
    println!("{:.1?}: {asset:#?}", start.elapsed());
    Ok(asset)
}
