//! Finding Firecracker and its jailer.

use std::path::{Path, PathBuf};

use fcfaas_model::{Context, Result, ensure};
use fcfaas_rootfs::{Assets, FIRECRACKER_VERSION, FirecrackerBinaries, Progress, find_program};
use serde::Deserialize;

use crate::backend::program_version;

/// Version 1.16.0's jailer refuses our path to a network namespace, which is a link in `/proc`.
/// Earlier versions can deliver vsock data before the vsock reset that follows a restore.
const OLDEST_VERSION: [u32; 3] = [1, 16, 1];

#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct FirecrackerConfig {
    pub binary: Option<PathBuf>,
    pub jailer: Option<PathBuf>,
    pub release_url: String,
}

impl Default for FirecrackerConfig {
    fn default() -> Self {
        Self {
            binary: None,
            jailer: None,
            release_url: fcfaas_rootfs::FIRECRACKER_RELEASES.to_owned(),
        }
    }
}

/// The configured binaries, or those on PATH, or the pinned release from the
/// cache. With `download`, that release is fetched if it is missing.
pub fn find_binaries(
    config: &FirecrackerConfig,
    assets: &Assets,
    download: Option<&dyn Progress>,
) -> Result<Option<FirecrackerBinaries>> {
    let firecracker = find(config.binary.as_deref(), "firecracker")?;
    let jailer = find(config.jailer.as_deref(), "jailer")?;
    if let (Some(firecracker), Some(jailer)) = (firecracker, jailer) {
        return Ok(Some(FirecrackerBinaries {
            firecracker,
            jailer,
        }));
    }
    ensure!(
        config.binary.is_none() && config.jailer.is_none(),
        "set both `binary` and `jailer` under [firecracker], or put the other on PATH"
    );
    match download {
        Some(progress) => Ok(Some(assets.firecracker(&config.release_url, progress)?)),
        None => Ok(assets.cached_firecracker()),
    }
}

fn find(configured: Option<&Path>, name: &str) -> Result<Option<PathBuf>> {
    let Some(path) = configured.map(Path::to_owned).or(find_program(name).ok()) else {
        return Ok(None);
    };
    // Resolve symbolic links, because the jailer names the jail after the real file.
    let real = path.canonicalize();
    real.map(Some)
        .with_context(|| format!("cannot find {name} at {}", path.display()))
}

/// Returns Firecracker's version line, or an error if it or its jailer is too old.
pub fn check_version(binaries: &FirecrackerBinaries) -> Result<String> {
    let check = |program: &Path| {
        let stated = program_version(program)?;
        ensure!(
            parse_version(&stated).is_some_and(|version| version >= OLDEST_VERSION),
            "{} is {stated:?}; install Firecracker {FIRECRACKER_VERSION}, or take it off PATH \
             so that fcfaas downloads that",
            program.display()
        );
        Ok(stated)
    };
    check(&binaries.jailer).and_then(|_| check(&binaries.firecracker))
}

fn parse_version(stated: &str) -> Option<[u32; 3]> {
    let mut parts = stated.split_once(" v")?.1.split(['.', '-']);
    let mut next = || parts.next()?.parse().ok();
    Some([next()?, next()?, next()?])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_patch_level_counts() {
        let is_fit = |stated| parse_version(stated).is_some_and(|it| it >= OLDEST_VERSION);
        assert!(is_fit("Jailer v1.16.1") && is_fit("Firecracker v1.17.0-dev"));
        assert!(!is_fit("Jailer v1.16.0") && !is_fit("Firecracker v1.9.2") && !is_fit("v2"));
    }
}
