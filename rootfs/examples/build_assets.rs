//! Builds the guest assets in the default cache, and prints where each one is
//! and how long it took to get.
//!
//! `cargo run -p fcfaas-rootfs --example build_assets -- AGENT`

use std::error::Error;
use std::fmt::Debug;
use std::path::PathBuf;
use std::time::Instant;

use fcfaas_protocol::Runtime;
use fcfaas_rootfs::{Assets, default_cache_dir};

fn main() -> Result<(), Box<dyn Error>> {
    let agent = std::env::args_os().nth(1).map(PathBuf::from);
    let agent = agent.ok_or("name the program to run as the guest's init")?;
    let assets = Assets::new(default_cache_dir()?);
    let progress = |step: &str| eprintln!("{step}");

    let kernel = timed(|| assets.kernel(&progress))?;
    timed(|| assets.initramfs(&kernel, &agent, &progress))?;
    timed(|| assets.launchers())?;
    timed(|| assets.root(Runtime::Python3, &progress))?;
    timed(|| assets.root(Runtime::Nodejs, &progress))?;
    Ok(())
}

fn timed<T: Debug, E>(get: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
    let start = Instant::now();
    let asset = get()?;
    println!("{:.1?}: {asset:#?}", start.elapsed());
    Ok(asset)
}
