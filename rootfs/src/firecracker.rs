//! Downloads the pinned Firecracker release.

use std::io;
use std::path::{Path, PathBuf};

use flate2::read::GzDecoder;

use crate::cache::{Cache, Digest, Entry, Slot};
use crate::error::Error;
use crate::{Progress, download, files};

/// The Firecracker release that fcfaas is tested with.
pub const FIRECRACKER_VERSION: &str = "1.16.1";
/// Where Firecracker is published. A mirror has the same layout:
/// `download/vVERSION/firecracker-vVERSION-x86_64.tgz`, and that plus `.sha256.txt`.
pub const FIRECRACKER_RELEASES: &str =
    "https://github.com/firecracker-microvm/firecracker/releases";

const FIRECRACKER: &str = "firecracker";
const JAILER: &str = "jailer";
const REMEDY: &str = "put `firecracker` and `jailer` on PATH";

/// The programs of one Firecracker release.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FirecrackerBinaries {
    /// The VMM.
    pub firecracker: PathBuf,
    /// The program that confines it.
    pub jailer: PathBuf,
}

impl From<Entry> for FirecrackerBinaries {
    fn from(Entry { dir, .. }: Entry) -> Self {
        Self {
            firecracker: dir.join(FIRECRACKER),
            jailer: dir.join(JAILER),
        }
    }
}

fn slot(cache: &Cache) -> Slot {
    cache.slot("firecracker", Digest::default().with(FIRECRACKER_VERSION))
}

pub(crate) fn cached(cache: &Cache) -> Option<FirecrackerBinaries> {
    slot(cache).get().map(FirecrackerBinaries::from)
}

pub(crate) fn get(
    cache: &Cache,
    release_url: &str,
    progress: &dyn Progress,
) -> Result<FirecrackerBinaries, Error> {
    let entry = slot(cache).get_or_build(progress, |dirs| {
        progress.step(&format!("downloading Firecracker {FIRECRACKER_VERSION}"));
        let base = release_url.trim_end_matches('/');
        let tag = format!("v{FIRECRACKER_VERSION}");
        let url = format!("{base}/download/{tag}/firecracker-{tag}-x86_64.tgz");
        let archive = download_verified(&url)?;

        let install = |name: &str| {
            let member = format!("release-{tag}-x86_64/{name}-{tag}-x86_64");
            let bytes = extract(&archive, member.as_ref()).map_err(|error| Error::Release {
                url: url.clone(),
                problem: format!("does not hold {member} ({error})"),
            })?;
            files::write(&dirs.out.join(name), &bytes, true)?;
            Ok(name.to_owned())
        };
        [FIRECRACKER, JAILER].into_iter().map(install).collect()
    })?;
    Ok(entry.into())
}

fn download_verified(url: &str) -> Result<Vec<u8>, Error> {
    let checksum_url = format!("{url}.sha256.txt");
    let expected =
        parse_checksum(&download::get(&checksum_url, REMEDY)?).ok_or_else(|| Error::Release {
            url: checksum_url,
            problem: "is not a SHA-256 checksum".into(),
        })?;
    download::verified(url, &expected, REMEDY)
}

/// The checksum in a line that `sha256sum` printed.
fn parse_checksum(line: &[u8]) -> Option<String> {
    let checksum = str::from_utf8(line).ok()?.split_whitespace().next()?;
    let is_sha256 = checksum.len() == 64 && checksum.bytes().all(|b| b.is_ascii_hexdigit());
    is_sha256.then(|| checksum.to_ascii_lowercase())
}

fn extract(tgz: &[u8], member: &Path) -> io::Result<Vec<u8>> {
    for entry in tar::Archive::new(GzDecoder::new(tgz)).entries()? {
        let entry = entry?;
        if entry.header().entry_type().is_file() && entry.path()? == member {
            return download::read_bounded(entry);
        }
    }
    Err(io::ErrorKind::NotFound.into())
}
