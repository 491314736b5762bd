//! A function with its versions, aliases and URLs, in one record so that each change is atomic.

use std::collections::{BTreeMap, BTreeSet};

use fcfaas_store::{Digest, Record, Table};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    Alias, Code, Destination, Name, State, Update, UrlConfig, Version, VersionId, function_arn,
    new_id,
};
use crate::error::{Conflict, NotFound, Rejected};
use crate::{Result, bail, require};

/// Stored under the function's name. Maps keyed by qualifier use `$LATEST` for no qualifier.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FunctionRecord {
    #[serde(skip)]
    pub name: Name,
    /// Distinguishes this function from a deleted function of the same name.
    pub id: String,
    #[serde(flatten)]
    pub latest: Version,
    pub update: Update,
    pub versions: BTreeMap<u32, Version>,
    /// The highest version number so far. A deleted version's number is not used again.
    last_number: u32,
    /// The revision of `$LATEST` that was published as `last_number`.
    last_published: String,
    pub aliases: BTreeMap<String, Alias>,
    pub tags: BTreeMap<String, String>,
    pub reserved_concurrency: Option<u32>,
    pub provisioned: BTreeMap<String, Provisioned>,
    pub urls: BTreeMap<String, UrlConfig>,
    pub event_configs: BTreeMap<String, EventConfig>,
    /// The statements of each qualifier's policy.
    pub permissions: BTreeMap<String, Vec<Value>>,
    /// The digest of the token of each qualifier's webhook.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub webhooks: BTreeMap<String, Digest>,
    /// Lifts the limit on the chain of calls that leads to this function.
    #[serde(default)]
    pub allows_recursion: bool,
    /// The qualifiers whose `UpdateRuntimeOn` is `FunctionUpdate`, which is only echoed to clients.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub updates_runtime_with_function: BTreeSet<String>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Provisioned {
    pub instances: u32,
    pub modified: Timestamp,
}

/// Limits on the retries and the age of asynchronous events, and where their outcomes go.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct EventConfig {
    pub retries: Option<u32>,
    pub max_age_seconds: Option<u32>,
    pub on_success: Option<Destination>,
    pub on_failure: Option<Destination>,
    pub modified: Timestamp,
}

impl Record for FunctionRecord {
    const TABLE: Table = Table::Functions;

    fn blobs(&self) -> Vec<Digest> {
        self.codes().map(|it| it.digest).collect()
    }
}

impl FunctionRecord {
    /// Every zip or image that the record keeps in the store.
    pub fn codes(&self) -> impl Iterator<Item = &Code> {
        let pending = match &self.update {
            Update::InProgress(version) | Update::Failed(version, _) => Some(&**version),
            _ => None,
        };
        let all = self.all_versions().map(|(_, it)| it).chain(pending);
        all.flat_map(|it| it.fallback.as_deref().into_iter().chain([it]))
            .flat_map(Version::codes)
    }

    pub fn new(name: Name, latest: Version) -> Self {
        Self {
            name,
            id: new_id(),
            latest,
            update: Update::Successful,
            versions: BTreeMap::new(),
            last_number: 0,
            last_published: String::new(),
            aliases: BTreeMap::new(),
            tags: BTreeMap::new(),
            reserved_concurrency: None,
            provisioned: BTreeMap::new(),
            urls: BTreeMap::new(),
            event_configs: BTreeMap::new(),
            permissions: BTreeMap::new(),
            webhooks: BTreeMap::new(),
            allows_recursion: false,
            updates_runtime_with_function: BTreeSet::new(),
        }
    }

    pub fn arn(&self, qualifier: Option<&str>) -> String {
        function_arn(&self.latest.settings.region, &self.name.short, qualifier)
    }

    pub fn all_versions(&self) -> impl Iterator<Item = (VersionId, &Version)> {
        let published = self.versions.iter();
        let published = published.map(|(&number, version)| (VersionId::Published(number), version));
        std::iter::once((VersionId::Latest, &self.latest)).chain(published)
    }

    pub fn version(&self, id: VersionId) -> Result<&Version, NotFound> {
        match id {
            VersionId::Latest => Ok(&self.latest),
            VersionId::Published(number) => (self.versions.get(&number))
                .ok_or_else(|| NotFound::function(&self.arn(Some(&id.to_string())))),
        }
    }

    /// The version that a qualifier names. For an alias with a canary, this is the main version.
    pub fn resolve(&self, qualifier: Option<&str>) -> Result<VersionId, NotFound> {
        self.route(qualifier, || 1.0)
    }

    /// Picks the version for one request. `draw` returns a random number from 0 to below 1.
    pub fn route(
        &self,
        qualifier: Option<&str>,
        draw: impl FnOnce() -> f64,
    ) -> Result<VersionId, NotFound> {
        let Some(qualifier) = qualifier else {
            return Ok(VersionId::Latest);
        };
        let id = match self.aliases.get(qualifier) {
            Some(alias) => Some(alias.route(draw())),
            None => VersionId::parse(qualifier),
        };
        let id = id.ok_or_else(|| NotFound::function(&self.arn(Some(qualifier))))?;
        self.version(id).map(|_| id)
    }

    /// Publishes the newest `$LATEST`, unless it is unchanged since the last published version.
    pub fn publish(&mut self, description: Option<String>) -> VersionId {
        let newest = self.newest();
        let last = self.versions.get(&self.last_number);
        let is_unchanged = last.is_some_and(|last| {
            let is_alike = last.code == newest.code && last.is_configured_like(newest);
            !matches!(last.state, State::Failed(_))
                && (is_alike || self.last_published == newest.revision)
        });
        if !is_unchanged {
            let mut version = newest.clone();
            self.last_published = std::mem::replace(&mut version.revision, new_id());
            version
                .shown
                .extend(description.map(|text| ("Description".to_owned(), text.into())));
            self.last_number += 1;
            self.versions.insert(self.last_number, version);
        }
        VersionId::Published(self.last_number)
    }

    pub fn delete_version(&mut self, qualifier: &str) -> Result<()> {
        let Some(id @ VersionId::Published(number)) = VersionId::parse(qualifier) else {
            bail!(Rejected::because(
                "only a numbered version can be deleted alone; an alias needs DeleteAlias"
            ));
        };
        self.version(id)?;
        let alias = self.aliases.iter().find(|(_, alias)| alias.names(id));
        if let Some((alias, _)) = alias {
            return Err(Conflict(format!("the alias {alias} still names version {id}")).into());
        }
        self.versions.remove(&number);
        self.forget(qualifier);
        Ok(())
    }

    pub fn delete_alias(&mut self, name: &str) {
        if self.aliases.remove(name).is_some() {
            self.forget(name);
        }
    }

    fn forget(&mut self, qualifier: &str) {
        self.provisioned.remove(qualifier);
        self.urls.remove(qualifier);
        self.event_configs.remove(qualifier);
        self.permissions.remove(qualifier);
        self.webhooks.remove(qualifier);
        self.updates_runtime_with_function.remove(qualifier);
    }

    /// How many instances of a version are kept running.
    pub fn min_warm(&self, id: VersionId) -> u32 {
        let is_for_it = |qualifier: &str| self.resolve(Some(qualifier)).is_ok_and(|it| it == id);
        let provisioned = self.provisioned.iter().filter(|(key, _)| is_for_it(key));
        let provisioned = provisioned.fold(0, |sum: u32, (_, it)| sum.saturating_add(it.instances));
        match id {
            VersionId::Latest => provisioned.max(self.latest.settings.min_warm),
            VersionId::Published(_) => provisioned,
        }
    }

    pub fn check_concurrency(&self, max_instances: usize) -> Result<(), Rejected> {
        for (id, _) in self.all_versions() {
            require!(
                self.min_warm(id) as usize <= max_instances,
                "the minimum of warm instances is over max_instances, {max_instances}"
            );
        }
        let counts = self.provisioned.values().map(|it| u64::from(it.instances));
        let provisioned: u64 = counts.sum();
        require!(
            (self.reserved_concurrency).is_none_or(|reserved| provisioned <= reserved.into()),
            "the provisioned concurrency, {provisioned}, would be over the reserved concurrency"
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::catalog::{Code, Settings};

    fn function() -> FunctionRecord {
        let code = Code::describe(Digest::of(b""), b"");
        FunctionRecord::new(Name::default(), Version::new(code, Settings::default()))
    }

    fn publish_a_change(record: &mut FunctionRecord) -> VersionId {
        record.latest = record.latest.revised();
        record.latest.settings.memory_mb += 1;
        record.publish(None)
    }

    #[test]
    fn only_a_change_gets_a_number_and_none_is_used_twice() {
        let mut record = function();
        assert_eq!(
            record.publish(Some("first".into())),
            VersionId::Published(1)
        );
        assert_eq!(record.publish(None), VersionId::Published(1));
        assert_eq!(publish_a_change(&mut record), VersionId::Published(2));
        record.delete_version("2").unwrap();
        assert_eq!(record.publish(None), VersionId::Published(3));
    }

    #[test]
    fn an_alias_splits_requests_holds_its_versions_and_takes_its_instances_along() {
        let mut record = function();
        let [old, new] = [(); 2].map(|()| publish_a_change(&mut record));
        let alias = |version, canary| Alias {
            revision: new_id(),
            description: String::new(),
            version,
            canary,
        };
        record
            .put_alias("live", alias(old, Some((new, 0.25))))
            .unwrap();
        let routed = [0.0, 0.24, 0.25, 0.99].map(|it| record.route(Some("live"), || it).unwrap());
        assert_eq!(routed, [new, new, old, old]);
        assert_eq!(
            record.delete_version("2").unwrap_err().kind,
            crate::ErrorKind::Conflict
        );

        let modified = Timestamp::now();
        record.provisioned.insert(
            "live".into(),
            Provisioned {
                instances: 2,
                modified,
            },
        );
        assert_eq!([old, new].map(|id| record.min_warm(id)), [2, 0]);
        record.put_alias("live", alias(new, None)).unwrap();
        assert_eq!([old, new].map(|id| record.min_warm(id)), [0, 2]);
        record.delete_alias("live");
        assert_eq!(record.min_warm(new), 0);
    }
}
