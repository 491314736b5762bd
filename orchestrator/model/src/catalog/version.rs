//! Versions of a function. A version is one set of code and settings.

use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use fcfaas_protocol::{Runtime, RuntimeName};
use fcfaas_store::Digest;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use sha2::{Digest as _, Sha256};

use super::{InitInfo, LATEST, Logging, Name, Settings, Shape, new_id};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub enum VersionId {
    Latest,
    Published(u32),
}

impl VersionId {
    /// `None` unless the qualifier is `$LATEST` or a version number.
    pub fn parse(qualifier: &str) -> Option<Self> {
        match qualifier {
            LATEST => Some(Self::Latest),
            number if number.starts_with(['0', '+']) => None,
            number => number.parse().ok().map(Self::Published),
        }
    }

    /// The key of this version's snapshot.
    pub fn key(self, function: &Name) -> String {
        match self {
            Self::Latest => function.to_string(),
            Self::Published(number) => format!("{function}.{number}"),
        }
    }
}

impl fmt::Display for VersionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Latest => f.write_str(LATEST),
            Self::Published(number) => number.fmt(f),
        }
    }
}

impl From<VersionId> for String {
    fn from(id: VersionId) -> Self {
        id.to_string()
    }
}

impl TryFrom<String> for VersionId {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Self::parse(&text)
            .ok_or_else(|| format!("{text:?} is neither $LATEST nor a version's number"))
    }
}

/// A zip or an image archive in the store.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Code {
    #[serde(rename = "code")]
    pub digest: Digest,
    /// The form that Lambda's clients compare: in base64, or for a pulled image its manifest's, in hex.
    #[serde(rename = "code_sha256")]
    pub sha256: String,
    #[serde(rename = "code_bytes")]
    pub bytes: u64,
    pub is_image: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pulled: Option<Box<PulledImage>>,
}

/// The names of an image that came from a registry.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PulledImage {
    /// As the client wrote it.
    pub uri: String,
    /// With the digest that `uri` stood for when it was pulled.
    pub resolved_uri: String,
}

impl Code {
    pub fn describe(digest: Digest, bytes: &[u8]) -> Self {
        Self {
            digest,
            sha256: BASE64.encode(Sha256::digest(bytes)),
            bytes: bytes.len() as u64,
            is_image: fcfaas_package::is_image(bytes),
            pulled: None,
        }
    }
}

/// A layer attached to a function. The function keeps it even if the published layer is deleted.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layer {
    /// `None` if the layer was uploaded with a deploy, and never published.
    pub arn: Option<String>,
    #[serde(flatten)]
    pub code: Code,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    /// The version's init has not yet succeeded or failed.
    Pending,
    Active,
    Failed(Failure),
}

impl State {
    /// The state's name in Lambda's API.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Pending => "Pending",
            Self::Active => "Active",
            Self::Failed(_) => "Failed",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    /// One of Lambda's reason codes.
    pub code: String,
    pub reason: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Version {
    /// A random id that is new for each change of code or settings.
    pub revision: String,
    pub deployed: Timestamp,
    #[serde(flatten)]
    pub code: Code,
    pub settings: Settings,
    pub layers: Vec<Layer>,
    pub state: State,
    /// The version to try instead if this pending version fails.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fallback: Option<Box<Version>>,
    /// Other fields of Lambda's configuration, by Lambda's names. Most are only echoed to clients.
    pub shown: Map<String, Value>,
    /// The report on this version's init, made at deploy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub init: Option<InitInfo>,
}

impl Version {
    pub fn new(code: Code, settings: Settings) -> Self {
        Self {
            revision: new_id(),
            deployed: Timestamp::now(),
            layers: Vec::new(),
            state: State::Pending,
            fallback: None,
            shown: Map::new(),
            init: None,
            code,
            settings,
        }
    }

    /// A pending copy with a new revision, as the starting point of an update.
    pub fn revised(&self) -> Self {
        Self {
            revision: new_id(),
            deployed: Timestamp::now(),
            state: State::Pending,
            ..self.clone()
        }
    }

    /// The fallback version, with this version's revision.
    pub fn fallback(&self) -> Option<Self> {
        let fallback = self.fallback.as_deref()?.clone();
        let revision = self.revision.clone();
        Some(Self {
            revision,
            ..fallback
        })
    }

    /// Lambda applies SnapStart only to published versions; fcfaas applies it to `$LATEST` too.
    pub fn has_snap_start(&self) -> bool {
        (self.shown.get("SnapStart")).is_some_and(|it| it["ApplyOn"] == "PublishedVersions")
    }

    /// The ARN in `DeadLetterConfig`.
    pub fn dead_letters(&self) -> Option<&str> {
        self.shown.get("DeadLetterConfig")?["TargetArn"].as_str()
    }

    /// Whether its `VpcConfig` names a subnet or a security group.
    pub fn is_in_vpc(&self) -> bool {
        let config = self.shown.get("VpcConfig");
        config.is_some_and(|it| !it["SubnetIds"].is_null() || !it["SecurityGroupIds"].is_null())
    }

    /// Whether every request must name its caller in `X-Amz-Tenant-Id`.
    pub fn needs_caller_id(&self) -> bool {
        (self.shown.get("TenancyConfig"))
            .is_some_and(|it| it["TenantIsolationMode"] == "PER_TENANT")
    }

    pub fn logging(&self) -> Logging {
        let config = self.shown.get("LoggingConfig");
        (config.and_then(|it| Logging::deserialize(it).ok())).unwrap_or_default()
    }

    pub fn blobs(&self) -> impl Iterator<Item = Digest> {
        self.codes().map(|it| it.digest)
    }

    /// The version's own code, and its layers'.
    pub fn codes(&self) -> impl Iterator<Item = &Code> {
        std::iter::once(&self.code).chain(self.layers.iter().map(|layer| &layer.code))
    }

    pub fn is_configured_like(&self, other: &Self) -> bool {
        (&self.settings, &self.layers, &self.shown)
            == (&other.settings, &other.layers, &other.shown)
    }
}

#[derive(Debug, Clone)]
pub struct FunctionVersion {
    pub name: Name,
    pub id: VersionId,
    pub version: Version,
}

impl FunctionVersion {
    pub fn new(name: &Name, id: VersionId, version: Version) -> Self {
        let name = name.clone();
        Self { name, id, version }
    }

    pub fn settings(&self) -> &Settings {
        &self.version.settings
    }

    /// `provided` until the package has been opened and its runtime is known.
    pub fn runtime(&self) -> RuntimeName {
        self.settings().runtime.unwrap_or(Runtime::Provided.into())
    }

    pub fn shape(&self) -> Shape {
        self.settings().shape()
    }
}
