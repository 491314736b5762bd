//! A workflow's versions, which never change, and its aliases, which share executions among them.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::error::{Conflict, NotFound, Rejected};
use crate::{Error, ErrorKind, Result, ensure, require};

/// As on AWS.
const MAX_VERSIONS: usize = 1000;
const MAX_ALIASES: usize = 100;
const MAX_DESCRIPTION_CHARS: usize = 256;
/// All versions are in one record, which each change rewrites and every host keeps in memory.
const MAX_VERSION_BYTES: usize = 16 << 20;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Published {
    /// No number is used twice, even after its version has been deleted.
    last_number: u32,
    pub versions: BTreeMap<u32, Arc<WorkflowVersion>>,
    pub aliases: BTreeMap<String, WorkflowAlias>,
}

/// Its fields are those of the workflow's record when it was published.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct WorkflowVersion {
    pub definition: String,
    pub revision: String,
    pub role: Option<String>,
    pub records_data: bool,
    pub shown: Map<String, Value>,
    pub created: Timestamp,
    pub description: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct WorkflowAlias {
    /// Each version's number, with its percentage of the executions.
    pub routes: Vec<(u32, u32)>,
    pub description: Option<String>,
    pub created: Timestamp,
    pub updated: Timestamp,
}

/// The version that an execution runs, and the alias that chose it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Qualifiers {
    pub version: Option<u32>,
    pub alias: Option<String>,
}

impl Qualifiers {
    /// Whether `qualifier` is this version's number or this alias's name.
    pub fn include(&self, qualifier: &str) -> bool {
        self.alias.as_deref() == Some(qualifier)
            || self.version.is_some_and(|it| qualifier.parse() == Ok(it))
    }
}

impl Published {
    pub fn is_empty(&self) -> bool {
        self.last_number == 0
    }

    /// The version that `qualifier` means. `percentile` is a random number from 0 to 99.
    pub fn route(
        &self,
        qualifier: &str,
        percentile: u32,
    ) -> Option<(Qualifiers, &WorkflowVersion)> {
        let alias = self.aliases.get(qualifier);
        let number = match alias.map(|it| &it.routes[..]) {
            Some([(first, weight), ..]) if percentile < *weight => *first,
            Some(routes) => routes.last()?.0,
            None => qualifier.parse().ok()?,
        };
        let qualifiers = Qualifiers {
            version: Some(number),
            alias: alias.map(|_| qualifier.to_owned()),
        };
        Some((qualifiers, self.versions.get(&number)?))
    }

    /// The number of the version that has this revision.
    pub fn number_of(&self, revision: &str) -> Option<u32> {
        let mut versions = self.versions.iter();
        versions.find_map(|(number, it)| (it.revision == revision).then_some(*number))
    }

    /// Adds a version, unless one has its revision already.
    pub fn add(&mut self, version: WorkflowVersion) -> Result<()> {
        check_description(version.description.as_deref())?;
        if self.number_of(&version.revision).is_some() {
            return Ok(());
        }
        let bytes = self.versions.values().map(|it| it.definition.len());
        let fits = self.versions.len() < MAX_VERSIONS
            && bytes.sum::<usize>() + version.definition.len() <= MAX_VERSION_BYTES;
        let limit = format!(
            "a state machine can have at most {MAX_VERSIONS} versions, of {} MiB together; delete some",
            MAX_VERSION_BYTES >> 20
        );
        ensure!(fits, Error::new(ErrorKind::StorageFull, limit));
        self.last_number += 1;
        self.versions.insert(self.last_number, version.into());
        Ok(())
    }

    pub fn remove(&mut self, number: u32) -> Result<()> {
        let names = |alias: &WorkflowAlias| alias.routes.iter().any(|it| it.0 == number);
        if let Some((name, _)) = self.aliases.iter().find(|(_, alias)| names(alias)) {
            return Err(Conflict(format!("the alias {name} still routes to that version")).into());
        }
        self.versions.remove(&number);
        Ok(())
    }

    pub fn put_alias(&mut self, name: &str, alias: WorkflowAlias) -> Result<()> {
        check_description(alias.description.as_deref())?;
        let is_whole = match alias.routes[..] {
            [(_, weight)] => weight == 100,
            [first, second] => first.0 != second.0 && first.1.checked_add(second.1) == Some(100),
            _ => false,
        };
        require!(
            is_whole,
            "an alias routes to one version or two, whose weights add up to 100"
        );
        for (number, _) in &alias.routes {
            let missing = NotFound(format!("the state machine has no version {number}"));
            ensure!(self.versions.contains_key(number), missing);
        }
        let limit = format!("a state machine can have at most {MAX_ALIASES} aliases");
        ensure!(
            self.aliases.len() < MAX_ALIASES || self.aliases.contains_key(name),
            Error::new(ErrorKind::StorageFull, limit)
        );
        self.aliases.insert(name.to_owned(), alias);
        Ok(())
    }
}

fn check_description(description: Option<&str>) -> Result<(), Rejected> {
    require!(
        description.is_none_or(|it| it.chars().count() <= MAX_DESCRIPTION_CHARS),
        "a description can have at most {MAX_DESCRIPTION_CHARS} characters"
    );
    Ok(())
}
