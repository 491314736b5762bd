//! An S3 bucket that several stores share.
//!
//! ```text
//! index                FCS3, the format version, and the sealed index in JSON
//! packs/EPOCH-DIGEST   sealed blobs, end to end; never changed
//! ```

mod garbage;
mod index;
mod objects;
mod packs;
mod s3;
mod seal;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant, SystemTime};

use crate::{Digest, Error, lock};
pub use garbage::Garbage;
pub(crate) use index::{Entry, Index, PackName, Place, View};
use objects::{Expected, Found};
use packs::Places;
use s3::S3;
use seal::{Sealer, random};

const INDEX: &str = "index";
const PACKS: &str = "packs/";
const PROBE: &str = "probe";
const MAGIC: &[u8] = b"FCS3";
const FORMAT_VERSION: u8 = 1;
/// How often a change of the index is tried while other hosts keep changing it first.
const ATTEMPTS: u32 = 50;

/// Which bucket, and how to use it.
#[derive(Clone, Default)]
pub struct BucketSettings {
    /// The bucket's name.
    pub bucket: String,
    /// The key prefix within the bucket. It may be empty.
    pub prefix: String,
    /// The URL of a server that is not AWS's.
    pub endpoint: Option<String>,
    /// The region. If `None`, it is found as AWS's SDKs find it.
    pub region: Option<String>,
    /// An access key's id and secret. If `None`, they are found as AWS's SDKs find them.
    pub credentials: Option<(String, String)>,
    /// The secret from which all encryption keys are derived.
    pub key: Vec<u8>,
}

/// The bytes that have crossed the network since a bucket was opened.
#[derive(Debug, Clone, Copy)]
pub struct Traffic {
    /// Bytes downloaded from the bucket.
    pub fetched_bytes: u64,
    /// Bytes uploaded to the bucket.
    pub uploaded_bytes: u64,
}

/// One host's client for the shared bucket. Its calls block.
pub struct Bucket {
    s3: S3,
    sealer: Sealer,
    /// Held while the index is read or written, so that `view` never goes back to an older index.
    /// It holds the time of the last read, if that found the bucket unreachable.
    index_lock: Mutex<Option<Instant>>,
    view: Mutex<Option<Arc<View>>>,
    /// If set, an index with any other id is refused.
    id: Mutex<Option<String>>,
    is_reachable: AtomicBool,
    places: Mutex<Places>,
}

impl fmt::Debug for Bucket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Bucket").finish_non_exhaustive()
    }
}

impl Bucket {
    /// Creates the client, without sending anything to the bucket.
    pub fn open(settings: &BucketSettings) -> Result<Self, Error> {
        Ok(Self {
            sealer: Sealer::new(&settings.key)?,
            s3: S3::new(settings)?,
            index_lock: Mutex::default(),
            view: Mutex::default(),
            id: Mutex::default(),
            is_reachable: AtomicBool::new(false),
            places: Mutex::default(),
        })
    }

    /// Creates the index if the bucket is empty, and returns the index's id. If there are packs but
    /// no index, this fails: the index must be restored, as a new one would get the packs deleted.
    pub fn establish(&self) -> Result<String, Error> {
        if matches!(self.refresh(), Err(Error::NoIndex)) && self.packs()?.is_empty() {
            self.check_conditional_writes()?;
            let index = Index {
                id: Digest::of(&random::<32>().ok_or(Error::Seal)?).to_string(),
                epoch: 0,
                epoch_began: SystemTime::now(),
                entries: BTreeMap::new(),
                documents: BTreeMap::new(),
            };
            let _another_host_may_be_first =
                self.put(INDEX, self.encode(&index)?, Expected::Nothing)?;
        }
        Ok(self.refresh()?.index.id.clone())
    }

    /// Reads the index, if it has changed.
    pub fn poll(&self) -> Result<(), Error> {
        self.refresh().map(drop)
    }

    /// Whether the last attempt to read the index succeeded.
    pub fn is_reachable(&self) -> bool {
        self.is_reachable.load(Relaxed)
    }

    /// The bytes downloaded and uploaded since the bucket was opened.
    pub fn traffic(&self) -> Traffic {
        Traffic {
            fetched_bytes: self.s3.objects().fetched_bytes.load(Relaxed),
            uploaded_bytes: self.s3.objects().uploaded_bytes.load(Relaxed),
        }
    }

    /// A small text that is kept in the index itself, as of the last poll.
    pub fn document(&self, name: &str) -> Option<String> {
        self.view()?.index.documents.get(name).cloned()
    }

    /// Replaces a document with the text that `edit` returns, if any. `edit` runs again if another
    /// host changes the index first.
    pub fn change_document(
        &self,
        name: &str,
        mut edit: impl FnMut(Option<&str>) -> Option<String>,
    ) -> Result<(), Error> {
        self.change(|view| {
            let text = edit(view.index.documents.get(name).map(String::as_str));
            Ok(text.map(|text| {
                let mut index = view.index.clone();
                index.documents.insert(name.to_owned(), text);
                index
            }))
        })
    }

    pub(crate) fn require_id(&self, id: &str) {
        *lock(&self.id) = Some(id.to_owned());
    }

    /// The index as of the last poll or change.
    pub(crate) fn view(&self) -> Option<Arc<View>> {
        lock(&self.view).clone()
    }

    pub(crate) fn refresh(&self) -> Result<Arc<View>, Error> {
        let mut index_lock = self.lock_index()?;
        self.read_index(&mut index_lock)
    }

    /// Takes `index_lock`. Callers that waited behind a failed read fail at once, instead of each
    /// waiting for its own time-out.
    fn lock_index(&self) -> Result<MutexGuard<'_, Option<Instant>>, Error> {
        let (asked, index_lock) = (Instant::now(), lock(&self.index_lock));
        if index_lock.is_some_and(|failed| failed > asked) {
            return Err(Error::unavailable("read from", "it is out of reach"));
        }
        Ok(index_lock)
    }

    /// Calls `edit` on the latest index, and writes the result, if any. If the answer to a write is
    /// lost, `edit` is called again on an index that already has its change.
    pub(crate) fn change(
        &self,
        mut edit: impl FnMut(&View) -> Result<Option<Index>, Error>,
    ) -> Result<(), Error> {
        let mut index_lock = self.lock_index()?;
        for attempt in 1..=ATTEMPTS {
            let view = self.read_index(&mut index_lock)?;
            let Some(index) = edit(&view)? else {
                return Ok(());
            };
            let over = Expected::Etag(view.etag.clone());
            if let Some(etag) = self.put(INDEX, self.encode(&index)?, over)? {
                *lock(&self.view) = Some(Arc::new(View::new(index, etag)));
                return Ok(());
            }
            let [jitter] = random().unwrap_or_default();
            std::thread::sleep(Duration::from_micros(100) * attempt.min(10) * jitter.into());
        }
        let reason = "other hosts keep changing it";
        Err(Error::unavailable("write to", reason))
    }

    fn read_index(&self, failed: &mut Option<Instant>) -> Result<Arc<View>, Error> {
        let read = || {
            let known = self.view();
            let etag = known.as_ref().map(|it| it.etag.clone());
            match self
                .s3
                .run(|s3| async move { s3.get(INDEX, None, etag).await })?
            {
                Found::Object { bytes, etag } => {
                    Ok(Arc::new(View::new(self.decode(&bytes)?, etag)))
                }
                Found::Unchanged => known.ok_or(Error::NoIndex),
                Found::Nothing => Err(Error::NoIndex),
            }
        };
        let outcome = read();
        *failed = matches!(outcome, Err(Error::Unavailable { .. })).then(Instant::now);
        self.is_reachable.store(outcome.is_ok(), Relaxed);
        outcome.inspect(|view| *lock(&self.view) = Some(view.clone()))
    }

    fn encode(&self, index: &Index) -> Result<Vec<u8>, Error> {
        let json = serde_json::to_vec(index).map_err(|_| Error::Seal)?;
        Ok([MAGIC, &[FORMAT_VERSION], &self.sealer.seal(INDEX, &json)?].concat())
    }

    fn decode(&self, bytes: &[u8]) -> Result<Index, Error> {
        let json = match bytes.strip_prefix(MAGIC) {
            Some([FORMAT_VERSION, sealed @ ..]) => self.sealer.open(INDEX, sealed),
            Some([found, ..]) => return Err(Error::BucketFormat(*found)),
            _ => None,
        };
        let index = json.and_then(|json| serde_json::from_slice::<Index>(&json).ok());
        let index = index.ok_or(Error::WrongKey)?;
        match &*lock(&self.id) {
            Some(id) if *id != index.id => Err(Error::OtherBucket),
            _ => Ok(index),
        }
    }

    /// Some servers accept conditional headers but ignore them, which would silently lose deploys.
    fn check_conditional_writes(&self) -> Result<(), Error> {
        let write = |over| self.put(PROBE, MAGIC.to_vec(), over);
        write(Expected::Anything)?;
        let wrong_etag = Expected::Etag(format!("\"{:032}\"", 0));
        match write(Expected::Nothing)?.or(write(wrong_etag)?) {
            Some(_) => Err(Error::NoConditionalWrites),
            None => Ok(()),
        }
    }

    fn put(
        &self,
        name: &'static str,
        bytes: Vec<u8>,
        over: Expected,
    ) -> Result<Option<String>, Error> {
        self.s3
            .run(|s3| async move { s3.put(name, bytes, over).await })
    }
}
