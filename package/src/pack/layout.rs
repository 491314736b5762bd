//! Archives an OCI layout folder as a tar.

use std::path::Path;

use walkdir::WalkDir;

use crate::image::OCI_INDEX;
use crate::{Error, MAX_IMAGE_BYTES};

const MARKER: &str = "oci-layout";

pub fn is_layout(folder: &Path) -> bool {
    folder.join(MARKER).is_file() && folder.join(OCI_INDEX).is_file()
}

pub fn tar(folder: &Path) -> Result<Vec<u8>, Error> {
    let mut tar = tar::Builder::new(Vec::new());
    tar.mode(tar::HeaderMode::Deterministic);
    tar.sparse(false);
    let parts = [MARKER, OCI_INDEX, "blobs"].map(|name| WalkDir::new(folder.join(name)));
    for entry in parts.into_iter().flat_map(WalkDir::sort_by_file_name) {
        let path = entry.map_err(Error::reading(folder))?.into_path();
        let found = path.metadata().map_err(Error::reading(&path))?;
        if tar.get_ref().len() as u64 + found.len() > MAX_IMAGE_BYTES {
            return Err(Error::ImageTooLarge);
        }
        if found.is_file() {
            let name = path.strip_prefix(folder).unwrap_or(&path);
            (tar.append_path_with_name(&path, name)).map_err(Error::reading(&path))?;
        }
    }
    tar.into_inner().map_err(Error::reading(folder))
}
