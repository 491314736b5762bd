//! Aliases: names for versions, which can split requests between two versions.

use serde::{Deserialize, Serialize};

use super::name::check_word;
use super::{FunctionRecord, VersionId};
use crate::error::Rejected;
use crate::require;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Alias {
    pub revision: String,
    pub description: String,
    pub version: VersionId,
    /// A second version, and its share of the requests.
    pub canary: Option<(VersionId, f64)>,
}

impl Alias {
    /// Picks the version for one request. `chance` is a random number from 0 to below 1.
    pub fn route(&self, chance: f64) -> VersionId {
        let canary = self.canary.filter(|&(_, share)| chance < share);
        canary.map_or(self.version, |(version, _)| version)
    }

    pub fn names(&self, id: VersionId) -> bool {
        self.version == id || self.canary.is_some_and(|(canary, _)| canary == id)
    }

    fn check(&self, name: &str) -> Result<(), Rejected> {
        check_word("alias", name, 128)?;
        require!(
            !name.bytes().all(|it| it.is_ascii_digit()),
            "an alias cannot be a number"
        );
        require!(
            self.description.len() <= 1024,
            "the description is too long"
        );
        if let Some((canary, share)) = self.canary {
            require!((0.0..=1.0).contains(&share), "a weight must be from 0 to 1");
            require!(
                canary != self.version && !self.names(VersionId::Latest),
                "an alias can split requests only between two published versions"
            );
        }
        Ok(())
    }
}

impl FunctionRecord {
    pub fn put_alias(&mut self, name: &str, alias: Alias) -> crate::Result<()> {
        alias.check(name)?;
        self.version(alias.version)?;
        alias.canary.map(|(id, _)| self.version(id)).transpose()?;
        self.aliases.insert(name.to_owned(), alias);
        Ok(())
    }
}
