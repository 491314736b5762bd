//! The JSON of our own routes, shared by the daemon and the command line.

use fcfaas_protocol::Runtime;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::backend::BackendKind;
use crate::budget::Accounts;
use crate::function::{Isolation, Settings};
use crate::health::Health;

pub const FUNCTION_ERROR_HEADER: &str = "x-amz-function-error";

#[derive(Debug, Serialize, Deserialize)]
pub struct HostInfo {
    pub version: String,
    pub backend: BackendKind,
    /// Whether times are good for ratios only.
    pub emulated: bool,
    pub memory: Accounts,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DeployRequest {
    /// In base64.
    pub zip: String,
    #[serde(default)]
    pub settings: Settings,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct DeployResponse {
    #[serde(flatten)]
    pub function: FunctionInfo,
    /// What booting its base took, whenever that was.
    pub boot_ms: f64,
    pub init_ms: f64,
    pub warmups: u32,
    pub warnings: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct FunctionInfo {
    pub name: String,
    pub runtime: Runtime,
    pub handler: String,
    /// What its instances get.
    pub isolation: Isolation,
    pub memory_mb: u32,
    pub timeout_seconds: u32,
    pub vcpus: u32,
    pub max_age_seconds: Option<u32>,
    pub tenant: String,
    pub min_warm: u32,
    pub latency_target_ms: Option<u32>,
    pub deployed: Timestamp,
    #[serde(flatten)]
    pub health: Health,
    /// Its diff on the base.
    pub snapshot_bytes: u64,
    /// What is held for that snapshot.
    pub stored_bytes: u64,
    /// Its code image, while that is in memory.
    pub code_bytes: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct DedupResponse {
    /// How many of its instances are deduplicated.
    pub instances: usize,
    pub function: FunctionInfo,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ForkResponse {
    /// The children's ids.
    pub instances: Vec<String>,
}

/// Every error's body, in the form that AWS clients read.
#[derive(Debug, Serialize, Deserialize)]
pub struct ErrorBody {
    #[serde(rename = "Type")]
    pub fault: String,
    pub message: String,
    /// When init failed: the function's error JSON, as text.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub function_error: Option<String>,
    /// When init failed: the end of the function's output.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub log_tail: Option<String>,
}
