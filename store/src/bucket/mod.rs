//! An S3 bucket that several stores share.
//!
//! ```text
//! index                    FCS3, the format version, and the head of the index's history
//! changes/NUMBER           an earlier change of the index
//! checkpoints/NUMBER-ID    the whole index
//! packs/EPOCH-DIGEST       blobs, end to end
//! leases/SESSION           a member's lease
//! work/SESSION/NUMBER      a batch of a member's events and executions
//! ```

mod garbage;
mod history;
mod index;
mod objects;
mod packs;
mod s3;
mod seal;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Instant, SystemTime};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Digest, Error, lock};
pub use garbage::Garbage;
use history::Known;
pub(crate) use history::Mark;
pub use index::Member;
pub(crate) use index::{Edit, Entry, Index, PackName, Place, View};
use objects::Listed;
pub(crate) use objects::{Expected, Found};
use packs::Places;
use s3::S3;
pub(crate) use seal::random_id;
use seal::{Sealer, is_id, random};

const PACKS: &str = "packs/";
pub(crate) const LEASES: &str = "leases/";
pub(crate) const WORK: &str = "work/";
const PROBE: &str = "probe";
/// The objects and folders that fcfaas writes. Others may share its prefix.
const OWN_NAMES: [&str; 7] = [
    history::HEAD,
    PROBE,
    history::CHANGES,
    history::CHECKPOINTS,
    PACKS,
    LEASES,
    WORK,
];
const MAGIC: &[u8] = b"FCS3";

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
    pub(crate) sealer: Sealer,
    known: Mutex<Option<Known>>,
    /// Held for one attempt to change the index. It has the time of the last, if that met an outage.
    writers_turn: Mutex<Option<Instant>>,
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
            writers_turn: Mutex::default(),
            known: Mutex::default(),
            id: Mutex::default(),
            is_reachable: AtomicBool::new(false),
            places: Mutex::default(),
        })
    }

    /// Creates the index if the bucket is empty, and returns the index's id. If there is data but
    /// no index, this fails: the index must be restored, as a new one would get the data deleted.
    pub fn establish(&self) -> Result<String, Error> {
        if matches!(self.refresh(), Err(Error::NoIndex)) && self.is_unused()? {
            self.check_conditional_writes()?;
            let index = Index {
                id: Digest::of(&random::<32>().ok_or(Error::Seal)?).to_string(),
                epoch: 0,
                epoch_began: SystemTime::now(),
                entries: BTreeMap::new(),
                documents: BTreeMap::new(),
                members: BTreeMap::new(),
            };
            self.begin_history(&index, Expected::Nothing)?;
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
            Ok(Vec::from_iter(
                text.map(|it| Edit::Document(name.to_owned(), it)),
            ))
        })
    }

    pub(crate) fn require_id(&self, id: &str) {
        *lock(&self.id) = Some(id.to_owned());
    }

    /// The bucket's members by their sessions' ids, as of the last poll.
    pub fn members(&self) -> BTreeMap<String, Member> {
        self.view()
            .map(|it| it.index.members.clone())
            .unwrap_or_default()
    }

    /// Whether some member, with its session's id, passes `test`, as of the last poll.
    pub fn has_member(&self, test: impl Fn(&str, &Member) -> bool) -> bool {
        self.view()
            .is_some_and(|it| it.index.members.iter().any(|(id, member)| test(id, member)))
    }

    /// Encrypts a message between members, so that it opens only with the same `context`.
    pub fn seal_message(&self, context: &str, message: &impl Serialize) -> Result<Vec<u8>, Error> {
        self.sealer
            .seal_json(&format!("message {context}"), message)
    }

    /// `None` unless a host with the bucket's key sealed the message for `context`.
    pub fn open_message<T: DeserializeOwned>(&self, context: &str, sealed: &[u8]) -> Option<T> {
        self.sealer.open_json(&format!("message {context}"), sealed)
    }

    fn is_unused(&self) -> Result<bool, Error> {
        let is_pack = |it: &Listed| PackName::parse(&it.name).is_some();
        Ok(!self.list(PACKS)?.iter().any(is_pack))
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

    fn put(&self, name: &str, bytes: Vec<u8>, over: Expected) -> Result<Option<String>, Error> {
        let name = name.to_owned();
        self.s3
            .run(|s3| async move { s3.put(&name, bytes, over).await })
    }

    /// Returns the new ETag, or `None` if the existing object does not match `over`.
    pub(crate) fn put_sealed(
        &self,
        name: &str,
        value: &impl Serialize,
        over: Expected,
    ) -> Result<Option<String>, Error> {
        self.put(name, self.sealer.seal_json(name, value)?, over)
    }

    pub(crate) fn get(&self, name: &str, known_etag: Option<String>) -> Result<Found, Error> {
        let name = name.to_owned();
        self.s3
            .run(|s3| async move { s3.get(&name, None, known_etag).await })
    }

    /// `None` if the object is missing or damaged.
    pub(crate) fn get_sealed<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, Error> {
        Ok(self.get_all_sealed([name.to_owned()])?.next().flatten())
    }

    /// Fetches objects in parallel. Each is opened only as it is taken, and is `None` if it is
    /// missing or damaged.
    pub(crate) fn get_all_sealed<T: DeserializeOwned>(
        &self,
        names: impl IntoIterator<Item = String>,
    ) -> Result<impl Iterator<Item = Option<T>>, Error> {
        let found = self.s3.run_all(names, |s3, name| async move {
            Ok((s3.get(&name, None, None).await?, name))
        })?;
        let open = |(found, name): (Found, String)| match found {
            Found::Object { bytes, .. } => self.sealer.open_json(&name, &bytes),
            Found::Unchanged | Found::Nothing => None,
        };
        Ok(found.into_iter().map(open))
    }

    pub(crate) fn list(&self, folder: &str) -> Result<Vec<Listed>, Error> {
        let folder = folder.to_owned();
        self.s3.run(|s3| async move { s3.list(&folder).await })
    }
}
