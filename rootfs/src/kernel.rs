//! The guest kernel, taken from Debian's package.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use crate::bzimage::{payload, without_size};
use crate::cache::{BuildDirs, Cache, Digest, Entry, Slot};
use crate::error::{Error, IoContext};
use crate::{Progress, debian, files, modules, program};

/// Part of the cache key. Raise it when a code change gives another result from the same inputs.
const REVISION: &str = "1";
/// Debian 12's default kernel is 6.1, which lacks `PAGEMAP_SCAN`.
const METAPACKAGE: &str = "linux-image-6.12-cloud-amd64";
/// The modules that the agent needs to reach its drives, the network and the host.
const MODULES: &[&str] = &[
    "virtio_mmio",
    "virtio_blk",
    "virtio_net",
    "macvlan",
    "vmw_vsock_virtio_transport",
    "erofs",
];

pub(crate) const VMLINUX: &str = "vmlinux";
pub(crate) const MODULES_DIR: &str = "modules";

/// A guest kernel.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Kernel {
    /// Changes whenever the kernel or its modules do.
    pub id: String,
    /// The uncompressed ELF kernel, with a PVH entry point.
    pub vmlinux: PathBuf,
    /// A folder of the modules that a guest loads, in order of name.
    pub modules: PathBuf,
}

impl From<Entry> for Kernel {
    fn from(Entry { id, dir }: Entry) -> Self {
        Self {
            id,
            vmlinux: dir.join(VMLINUX),
            modules: dir.join(MODULES_DIR),
        }
    }
}

fn slot(cache: &Cache) -> Slot {
    let recipe = Digest::default().with(REVISION).with(METAPACKAGE);
    cache.slot("kernel", recipe.with_all(MODULES))
}

pub(crate) fn cached(cache: &Cache) -> Option<Kernel> {
    slot(cache).get().map(Kernel::from)
}

pub(crate) fn get(cache: &Cache, progress: &dyn Progress) -> Result<Kernel, Error> {
    let entry = slot(cache).get_or_build(progress, |dirs| build(dirs, progress))?;
    Ok(entry.into())
}

fn build(
    BuildDirs { out, scratch }: &BuildDirs,
    progress: &dyn Progress,
) -> Result<Vec<String>, Error> {
    program::find_program("xz")?;
    progress.step("downloading the guest kernel");
    let deb = debian::fetch_kernel(scratch, METAPACKAGE)?;

    progress.step("unpacking the guest kernel");
    let release = deb.name().trim_start_matches("linux-image-");
    let vmlinuz = Path::new("boot").join(format!("vmlinuz-{release}"));
    let library = Path::new("lib/modules").join(release);
    deb.unpack(scratch, |path| {
        path == vmlinuz || path.starts_with(&library)
    })?;

    let vmlinuz = scratch.join(vmlinuz);
    let bzimage = fs::read(&vmlinuz).context("read", &vmlinuz)?;
    let elf = decompress(&bzimage).context("find a zstd-compressed kernel in", &vmlinuz)?;
    files::write(&out.join(VMLINUX), &elf, false)?;

    let mut names = vec![VMLINUX.to_owned()];
    let modules = modules::in_load_order(&scratch.join(library), MODULES)?;
    for (position, module) in modules.iter().enumerate() {
        let name = format!("{MODULES_DIR}/{position:02}-{}.ko", module.name);
        files::write(&out.join(&name), &module.elf, false)?;
        names.push(name);
    }
    Ok(names)
}

/// Extracts the ELF kernel from a bzImage, so that the guest need not decompress itself at boot.
fn decompress(bzimage: &[u8]) -> io::Result<Vec<u8>> {
    let payload = payload(bzimage).filter(|it| it.len() > 4);
    zstd::decode_all(without_size(payload.ok_or(io::ErrorKind::InvalidData)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_not_a_bzimage_is_refused() {
        for bytes in [&[][..], &[0; 0x24e], &[0; 4096], &[0xff; 4096]] {
            assert!(decompress(bytes).is_err());
        }
    }
}
