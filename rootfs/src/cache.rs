//! A cache of immutable folders, shared between processes.
//!
//! ```text
//! KIND/KEY.json   which asset a recipe made, and the sizes of its files
//! KIND/ID/        the asset, named by its content
//! KIND/.lock      held while building
//! KIND/.tmp*/     a build in progress, or the remains of an interrupted one
//! ```
//!
//! A record is written last, so an asset without one does not count. Readers
//! take no lock and need no write access.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::error::{Error, IoContext};
use crate::{Progress, files};

/// How many versions of each kind of asset are kept.
const VERSIONS_KEPT: usize = 8;
const LOCK: &str = ".lock";

/// Hashes a sequence of byte strings into a short name.
#[derive(Default)]
pub(crate) struct Digest(blake3::Hasher);

impl Digest {
    pub(crate) fn with(mut self, part: impl AsRef<[u8]>) -> Self {
        let part = part.as_ref();
        self.0.update(&(part.len() as u64).to_le_bytes());
        self.0.update(part);
        self
    }

    pub(crate) fn with_all(self, parts: impl IntoIterator<Item: AsRef<[u8]>>) -> Self {
        parts.into_iter().fold(self, Self::with).with("")
    }

    pub(crate) fn finish(self) -> String {
        self.0.finalize().to_hex()[..32].to_owned()
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Cache {
    dir: PathBuf,
}

impl Cache {
    pub(crate) fn new(dir: PathBuf) -> Self {
        // Absolute, because the paths are passed to programs with other working directories.
        let dir = std::path::absolute(&dir).unwrap_or(dir);
        Self { dir }
    }

    pub(crate) fn dir(&self) -> &Path {
        &self.dir
    }

    /// The slot of the asset that is built from `recipe`, a digest of all its inputs.
    pub(crate) fn slot(&self, kind: &str, recipe: Digest) -> Slot {
        let dir = self.dir.join(kind);
        let record = dir.join(recipe.finish()).with_extension("json");
        Slot { dir, record }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Entry {
    pub(crate) id: String,
    pub(crate) dir: PathBuf,
}

/// The folders of a build in progress.
pub(crate) struct BuildDirs {
    /// The folder that becomes the asset.
    pub(crate) out: PathBuf,
    /// A folder for temporary files, which is deleted afterwards.
    pub(crate) scratch: PathBuf,
}

#[derive(Serialize, Deserialize)]
struct Record {
    id: String,
    sizes: BTreeMap<String, u64>,
}

impl Record {
    fn read(path: &Path) -> Option<Self> {
        serde_json::from_slice(&fs::read(path).ok()?).ok()
    }

    /// Syncs the named files to disk, and derives the asset's id from them.
    fn seal(dir: &Path, names: Vec<String>) -> Result<Self, Error> {
        let mut digest = Digest::default();
        let mut sizes = BTreeMap::new();
        for name in names {
            let path = dir.join(&name);
            let metadata = File::open(&path)
                .and_then(|file| file.sync_all().and_then(|()| file.metadata()))
                .context("save", &path)?;

            digest = digest
                .with(&name)
                .with(metadata.mode().to_le_bytes())
                .with(files::hash(&path)?.as_bytes());
            sizes.insert(name, metadata.len());
        }
        let id = digest.finish();
        Ok(Self { id, sizes })
    }

    fn matches(&self, dir: &Path) -> bool {
        self.sizes
            .iter()
            .all(|(name, &size)| fs::metadata(dir.join(name)).is_ok_and(|file| file.len() == size))
    }
}

/// Where one recipe's asset is, or will be.
pub(crate) struct Slot {
    dir: PathBuf,
    record: PathBuf,
}

impl Slot {
    /// The asset, if it is there and whole.
    pub(crate) fn get(&self) -> Option<Entry> {
        let record = Record::read(&self.record)?;
        let dir = self.dir.join(&record.id);
        if !record.matches(&dir) {
            return None;
        }
        // Marks the asset as recently used. A reader without write access still gets the asset.
        let _ = File::open(&self.record).and_then(|file| file.set_modified(SystemTime::now()));
        Some(Entry { id: record.id, dir })
    }

    /// The asset, built first if need be.
    ///
    /// `build` returns the files, relative to [`BuildDirs::out`], that determine
    /// the asset's id and whose sizes are checked at each use.
    pub(crate) fn get_or_build(
        &self,
        progress: &dyn Progress,
        build: impl FnOnce(&BuildDirs) -> Result<Vec<String>, Error>,
    ) -> Result<Entry, Error> {
        if let Some(entry) = self.get() {
            return Ok(entry);
        }
        let not_writable = |source| Error::CacheNotWritable {
            dir: self.dir.clone(),
            source,
        };
        let _lock = self.lock(progress).map_err(not_writable)?;
        if let Some(entry) = self.get() {
            return Ok(entry);
        }
        self.prune();

        // Files unpacked here may be secret or setuid until their modes are reset.
        let private = fs::Permissions::from_mode(0o700);
        let staging = tempfile::Builder::new()
            .permissions(private)
            .tempdir_in(&self.dir)
            .map_err(not_writable)?;
        let dirs = BuildDirs {
            out: staging.path().join("out"),
            scratch: staging.path().join("scratch"),
        };
        for dir in [&dirs.out, &dirs.scratch] {
            files::create_dirs(dir).context("create", dir)?;
        }
        let names = build(&dirs)?;
        files::make_public(&dirs.out)?;
        self.publish(&dirs, Record::seal(&dirs.out, names)?)
    }

    fn lock(&self, progress: &dyn Progress) -> io::Result<File> {
        files::create_dirs(&self.dir)?;
        let path = self.dir.join(LOCK);
        let file = File::options().create(true).append(true).open(path)?;
        match file.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => {
                progress.step("waiting for another build of the same asset");
                file.lock()?;
            }
            Err(TryLockError::Error(error)) => return Err(error),
        }
        Ok(file)
    }

    fn publish(&self, dirs: &BuildDirs, record: Record) -> Result<Entry, Error> {
        let dir = self.dir.join(&record.id);
        // Keep an intact folder: another recipe may have built the same bytes, and they may be in
        // use.
        if !record.matches(&dir) {
            if dir.exists() {
                fs::rename(&dir, dirs.scratch.join("damaged")).context("replace", &dir)?;
            }
            fs::rename(&dirs.out, &dir).context("create", &dir)?;
        }
        let draft = dirs.scratch.join("record");
        let json = serde_json::to_vec_pretty(&record).context("write", &draft)?;
        files::write(&draft, &json, false)?;
        fs::rename(&draft, &self.record).context("write", &self.record)?;
        Ok(Entry { id: record.id, dir })
    }

    /// Makes room for one more version, by removing the least recently used and the remains of
    /// interrupted builds. Anything that cannot be removed is tried again next time.
    fn prune(&self) {
        let paths: Vec<PathBuf> = fs::read_dir(&self.dir)
            .into_iter()
            .flatten()
            .filter_map(|entry| Some(entry.ok()?.path()))
            .collect();
        let mut records: Vec<_> = paths
            .iter()
            .filter_map(|path| {
                let id = Record::read(path)?.id;
                Some((Reverse(fs::metadata(path).ok()?.modified().ok()?), path, id))
            })
            .collect();
        records.sort();
        let kept: Vec<PathBuf> = records
            .into_iter()
            .take(VERSIONS_KEPT - 1)
            .flat_map(|(_, path, id)| [path.clone(), self.dir.join(id)])
            .collect();
        for path in paths.iter().filter(|path| is_ours(path)) {
            if !kept.contains(path) {
                let _ = fs::remove_file(path).or_else(|_| fs::remove_dir_all(path));
            }
        }
    }
}

/// Whether the name is one that the cache creates. The user's cache folder may hold other files
/// too.
fn is_ours(path: &Path) -> bool {
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    stem.starts_with(".tmp") || (stem.len() == 32 && stem.bytes().all(|b| b.is_ascii_hexdigit()))
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};
    use std::thread;
    use std::time::Duration;

    use tempfile::{TempDir, tempdir};

    use super::*;

    fn slot(cache: &TempDir, recipe: &str) -> Slot {
        Cache::new(cache.path().to_owned()).slot("kind", Digest::default().with(recipe))
    }

    fn put(dirs: &BuildDirs, content: &str) -> Result<Vec<String>, Error> {
        files::write(&dirs.out.join("file"), content.as_bytes(), false)?;
        Ok(vec!["file".into()])
    }

    fn build(slot: &Slot, content: &str) -> Entry {
        slot.get_or_build(&|_: &str| {}, |dirs| put(dirs, content))
            .unwrap()
    }

    #[test]
    fn the_id_follows_the_content_and_not_the_recipe() {
        let cache = tempdir().unwrap();
        let first = build(&slot(&cache, "a"), "same");
        assert_eq!(build(&slot(&cache, "a"), "never built"), first);
        assert_eq!(build(&slot(&cache, "b"), "same"), first);
        assert_ne!(build(&slot(&cache, "c"), "other").id, first.id);
    }

    #[test]
    fn damage_is_repaired() {
        let cache = tempdir().unwrap();
        let slot = slot(&cache, "a");
        let file = build(&slot, "content").dir.join("file");
        let damages: [&dyn Fn() -> io::Result<()>; 3] = [
            &|| fs::write(&file, "con"),
            &|| fs::remove_file(&file),
            &|| fs::write(&slot.record, "{"),
        ];
        for damage in damages {
            damage().unwrap();
            assert_eq!(slot.get(), None);
            build(&slot, "content");
            assert_eq!(fs::read_to_string(&file).unwrap(), "content");
        }
    }

    #[test]
    fn a_failed_build_leaves_only_the_lock() {
        let cache = tempdir().unwrap();
        let slot = slot(&cache, "a");
        let failing = |dirs: &BuildDirs| put(dirs, "half").and(Err(Error::NoCacheDir));
        slot.get_or_build(&|_: &str| {}, failing).unwrap_err();
        assert_eq!(slot.get(), None);
        assert_eq!(fs::read_dir(&slot.dir).unwrap().count(), 1);
    }

    #[test]
    fn concurrent_callers_share_one_build() {
        let cache = tempdir().unwrap();
        let (builds, waiters) = (AtomicUsize::new(0), AtomicUsize::new(0));
        let waiting = |_: &str| {
            waiters.fetch_add(1, Ordering::SeqCst);
        };
        let once_all_wait = |dirs: &BuildDirs| {
            let alone = || builds.load(Ordering::SeqCst) == 1;
            builds.fetch_add(1, Ordering::SeqCst);
            while alone() && waiters.load(Ordering::SeqCst) < 3 {
                thread::yield_now();
            }
            put(dirs, "content")
        };
        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    slot(&cache, "a")
                        .get_or_build(&waiting, once_all_wait)
                        .unwrap()
                });
            }
        });
        assert_eq!(builds.into_inner(), 1);
    }

    #[test]
    fn pruning_keeps_what_is_in_use_and_what_is_not_ours() {
        let cache = tempdir().unwrap();
        let (in_use, idle) = (slot(&cache, "in use"), slot(&cache, "idle"));
        build(&in_use, "in use");
        let superseded = build(&idle, "idle");
        let (remains, foreign) = (idle.dir.join(".tmpAbCdEf"), idle.dir.join("notes"));
        fs::create_dir(&remains).unwrap();
        fs::create_dir(&foreign).unwrap();

        let age = |slot: &Slot, seconds| {
            let time = SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
            File::open(&slot.record)
                .unwrap()
                .set_modified(time)
                .unwrap();
        };
        age(&in_use, 0);
        age(&idle, 1);
        in_use.get().unwrap();
        for version in 2..20 {
            let name = version.to_string();
            build(&slot(&cache, &name), &name);
            age(&slot(&cache, &name), version);
        }

        assert!(in_use.get().is_some() && foreign.exists());
        assert!(!superseded.dir.exists() && !remains.exists());
        let entries = fs::read_dir(&idle.dir).unwrap().count();
        assert_eq!(entries, 2 * VERSIONS_KEPT + [LOCK, "notes"].len());
    }
}
