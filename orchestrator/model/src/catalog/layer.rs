use std::collections::BTreeMap;

use fcfaas_store::{Digest, Record, Table};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{ACCOUNT, Code, Name};
use crate::error::NotFound;

/// Stays in the store after its last version is deleted, so that no version number is used twice.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct LayerRecord {
    pub name: Name,
    pub region: String,
    pub last_number: u32,
    pub versions: BTreeMap<u32, LayerVersion>,
    /// The statements of each version's policy.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub permissions: BTreeMap<u32, Vec<Value>>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct LayerVersion {
    #[serde(flatten)]
    pub code: Code,
    pub created: Timestamp,
    pub description: String,
    pub license: Option<String>,
    pub runtimes: Vec<String>,
    pub architectures: Vec<String>,
}

impl Record for LayerRecord {
    const TABLE: Table = Table::Layers;

    fn blobs(&self) -> Vec<Digest> {
        self.versions.values().map(|it| it.code.digest).collect()
    }
}

impl LayerRecord {
    pub fn arn(&self) -> String {
        let (region, name) = (&self.region, &self.name.short);
        format!("arn:aws:lambda:{region}:{ACCOUNT}:layer:{name}")
    }

    pub fn version_arn(&self, number: u32) -> String {
        format!("{}:{number}", self.arn())
    }

    pub fn version(&self, number: u32) -> Result<&LayerVersion, NotFound> {
        let arn = self.version_arn(number);
        let missing = || NotFound(format!("Layer version {arn} does not exist"));
        self.versions.get(&number).ok_or_else(missing)
    }
}
