//! Access keys. They are a file in the state folder, so whoever can write there manages them,
//! with or without a daemon.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, chown, fchown};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use fcfaas_engine::watched_file::WatchedFile;
use fcfaas_model::principal::{Principal, Tenancy};
use fcfaas_model::{Context, Result, ensure, host_error};
use fcfaas_store::{Bucket, KEYS_FOLDER, create_private_dir};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// Tells our keys' ids from AWS's, and from dummies.
pub const KEY_PREFIX: &str = "FCFK";
/// The name of the bucket's document that holds the keys.
const DOCUMENT: &str = "keys";
const DRAFT: &str = "draft";

/// Has no `Debug`, so that a secret cannot slip into a log.
#[derive(Clone, Serialize, Deserialize)]
pub struct AccessKey {
    /// `None` for an operator's key.
    pub tenant: Option<String>,
    /// `None` once revoked. The entry stays, so that the API still requires signatures.
    pub secret: Option<String>,
    pub created: Timestamp,
}

impl AccessKey {
    pub fn principal(&self) -> Principal {
        self.tenant
            .clone()
            .map_or(Principal::Operator, Principal::Tenant)
    }
}

type ById = BTreeMap<String, AccessKey>;

/// The file of keys, for reading and changing it directly.
pub struct KeyFile(PathBuf);

impl KeyFile {
    pub fn of(state_dir: &Path) -> Self {
        Self(state_dir.join(KEYS_FOLDER).join("keys.json"))
    }

    pub fn list(&self) -> Result<ById> {
        Ok(read(&self.0)?.unwrap_or_default())
    }

    /// Gives the new key's id and secret.
    pub fn create(&self, tenant: Option<String>) -> Result<(String, String)> {
        let mut random = [0; 38];
        getrandom::fill(&mut random).map_err(|error| host_error!("no randomness: {error}"))?;
        let (id, secret) = random.split_at(8);
        let id = id
            .iter()
            .fold(KEY_PREFIX.to_owned(), |id, byte| format!("{id}{byte:02X}"));
        let secret = BASE64.encode(secret);
        let key = AccessKey {
            secret: Some(secret.clone()),
            created: Timestamp::now(),
            tenant,
        };
        self.change(|keys| keys.insert(id.clone(), key))?;
        Ok((id, secret))
    }

    pub fn revoke(&self, id: &str) -> Result<()> {
        ensure!(
            self.list()?.contains_key(id),
            "there is no such key; `fcfaas key list` shows them"
        );
        self.change(|keys| keys.get_mut(id).map(|key| key.secret.take()))
    }

    /// Exchanges keys and revocations with the bucket, as of the bucket's last poll.
    pub fn share(&self, bucket: &Bucket) -> Result<()> {
        let parse = |text: Option<&str>| serde_json::from_str::<ById>(text.unwrap_or("{}")).ok();
        let theirs = parse(bucket.document(DOCUMENT).as_deref());
        let mut theirs = theirs.context("the bucket's keys are damaged")?;
        let ours = self.list()?;
        if merge(&mut ours.clone(), &theirs) {
            self.change(|keys| merge(keys, &theirs))?;
        }
        if merge(&mut theirs, &ours) {
            bucket.change_document(DOCUMENT, |text| {
                let mut keys = parse(text)?;
                merge(&mut keys, &ours).then(|| serde_json::to_string(&keys).ok())?
            })?;
        }
        Ok(())
    }

    fn change<T>(&self, edit: impl FnOnce(&mut ById) -> T) -> Result<()> {
        let dir = self.0.parent().context("the keys have no folder")?;
        let shown = dir.display();
        let unwritable = || format!("cannot write to {shown}; pass --state-dir, or use sudo");
        create_private_dir(dir).with_context(unwritable)?;
        let folder = File::open(dir).with_context(unwritable)?;
        folder.lock()?;
        let mut keys = self.list()?;
        edit(&mut keys);
        // Root may be acting for a daemon that runs as another user.
        let owner = Some(dir.join("..").metadata()?.uid());
        // The name is fixed, so that a draft left by a crash is removed.
        let _none_was_left = std::fs::remove_file(dir.join(DRAFT));
        let draft = tempfile::Builder::new()
            .prefix(DRAFT)
            .rand_bytes(0)
            .tempfile_in(dir);
        let mut draft = draft.with_context(unwritable)?;
        chown(dir, owner, None).and_then(|()| fchown(&draft, owner, None))?;
        draft.write_all(&serde_json::to_vec_pretty(&keys)?)?;
        draft.as_file().sync_all()?;
        draft.persist(&self.0).map_err(|failed| failed.error)?;
        Ok(folder.sync_all()?)
    }
}

/// Adds the keys and revocations in `others`, and returns whether `keys` changed. No key is ever
/// removed or made valid again, so hosts agree whatever the order of the merges.
fn merge(keys: &mut ById, others: &ById) -> bool {
    let is_news = |(id, other): &(&String, &AccessKey)| {
        keys.get(*id)
            .is_none_or(|key| key.secret.is_some() && other.secret.is_none())
    };
    let news: Vec<_> = others.iter().filter(is_news).collect();
    keys.extend(news.iter().map(|&(id, key)| (id.clone(), key.clone())));
    !news.is_empty()
}

/// `None` if there has never been a key.
fn read(path: &Path) -> Result<Option<ById>> {
    let json = match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        read => read.with_context(|| format!("cannot read {}", path.display()))?,
    };
    // The parser's message could quote a secret.
    let damaged = |error: serde_json::Error| {
        host_error!("{} is damaged at line {}", path.display(), error.line())
    };
    serde_json::from_slice(&json).map(Some).map_err(damaged)
}

/// The daemon's view of the keys, which is read again when the file changes.
pub struct Keys(WatchedFile<Option<ById>>);

impl Keys {
    pub fn watch(state_dir: &Path) -> Self {
        let KeyFile(path) = KeyFile::of(state_dir);
        Self(WatchedFile::new(path, |path, earlier| {
            // A file that is lost or damaged admits nobody.
            let were_required = earlier.is_some_and(|keys| keys.is_some());
            let keys = read(path).map_err(|error| {
                tracing::error!("refusing every request: {error}");
                Arc::new(Some(ById::new()))
            })?;
            let has_folder = path.parent().is_some_and(Path::exists);
            Ok(Arc::new(
                keys.or((were_required || has_folder).then(ById::new)),
            ))
        }))
    }

    /// `None` if the key is unknown or revoked.
    pub fn secret(&self, id: &str) -> Option<String> {
        self.current().as_ref().as_ref()?.get(id)?.secret.clone()
    }

    /// `None` while requests need no signature.
    pub fn current(&self) -> Arc<Option<ById>> {
        self.0.get()
    }

    pub fn are_required(&self) -> bool {
        self.current().is_some()
    }
}

impl Tenancy for Keys {
    fn has_keys(&self) -> bool {
        self.are_required()
    }

    fn is_tenant(&self, tenant: &str) -> bool {
        let keys = self.current();
        let mut keys = keys.iter().flat_map(BTreeMap::values).peekable();
        // If the file is lost or damaged, any name may be a tenant's.
        self.are_required() && keys.peek().is_none()
            || keys.any(|key| key.tenant.as_deref() == Some(tenant))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn once_there_has_been_a_key_nothing_opens_the_api_again() {
        let state = tempfile::tempdir().unwrap();
        let (file, keys) = (KeyFile::of(state.path()), Keys::watch(state.path()));
        let valid = || {
            keys.current()
                .iter()
                .flatten()
                .filter(|(_, key)| key.secret.is_some())
                .count()
        };
        assert!(!keys.are_required());
        let (id, _) = file.create(Some("a".into())).unwrap();
        assert_eq!((valid(), file.0.metadata().unwrap().mode() & 0o077), (1, 0));
        file.revoke(&id).unwrap();
        assert!(valid() == 0 && Keys::watch(state.path()).are_required());
        fs::write(&file.0, r#"{"A": {"created": "a secret"}}"#).unwrap();
        assert!(Keys::watch(state.path()).are_required());
        assert!(!format!("{:#}", file.list().err().unwrap()).contains("a secret"));
        fs::remove_file(&file.0).unwrap();
        assert!(keys.are_required() && Keys::watch(state.path()).are_required());
    }
}
