//! Builds the file system images that guests mount.

use std::path::Path;

use fcfaas_protocol::RuntimeName;
use fcfaas_rootfs::{Assets, Error, Progress, Root};

/// All of its methods block.
pub trait Images: Send + Sync {
    /// The root image for `runtime`, built if it is missing.
    fn root(&self, runtime: RuntimeName, progress: &dyn Progress) -> Result<Root, Error>;

    /// Fails if this host cannot build a root image for `runtime`.
    fn check_supply(&self, runtime: RuntimeName) -> Result<(), Error>;

    /// Writes the files in `tree` as an image that a VM can mount.
    fn write_code_image(&self, tree: &Path, image: &Path) -> Result<(), Error>;
}

impl Images for Assets {
    fn root(&self, runtime: RuntimeName, progress: &dyn Progress) -> Result<Root, Error> {
        Assets::root(self, runtime, progress)
    }

    fn check_supply(&self, runtime: RuntimeName) -> Result<(), Error> {
        Assets::check_supply(self, runtime)
    }

    fn write_code_image(&self, tree: &Path, image: &Path) -> Result<(), Error> {
        fcfaas_rootfs::code_image(tree, image)
    }
}
