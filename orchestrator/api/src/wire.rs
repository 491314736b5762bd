//! The JSON of fcfaas's own routes, shared by the daemon and the command line.

use std::collections::BTreeMap;

use fcfaas_control::Control;
use fcfaas_control::executions::End;
use fcfaas_control::membership::ClusterHealth;
use fcfaas_control::quotas::Standing;
use fcfaas_control::registry::WorkflowInfo;
use fcfaas_engine::health::Health;
use fcfaas_engine::meters::Meters;
use fcfaas_memory::budget::Accounts;
use fcfaas_model::catalog::{InitInfo, Isolation, VersionId};
use fcfaas_model::start::StartKind;
use fcfaas_network::Policy;
use fcfaas_protocol::RuntimeName;
use fcfaas_vmm::backend::BackendKind;
use fcfaas_workflow::MachineType;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

pub const FUNCTION_ERROR_HEADER: &str = "x-amz-function-error";
/// Present if the response's body is a workflow's error rather than its output.
pub const WORKFLOW_ERROR_HEADER: &str = "x-fcfaas-failed";
pub const SPILLED_HEADER: &str = "x-fcfaas-spilled";
pub const JSON_LINES: &str = "application/x-ndjson";
/// The content type of a [`DeployRequest`] on one line, with the package after it.
pub const RAW_DEPLOY: &str = "application/vnd.fcfaas.deploy";

#[derive(Debug, Serialize, Deserialize)]
pub struct HostInfo {
    pub version: String,
    /// The git commit, known only for a release build from a checkout.
    pub commit: Option<String>,
    pub backend: BackendKind,
    /// The VMM's name and version.
    pub vmm: Option<String>,
    /// Whether guests are emulated, so that timings are useful only relative to each other.
    pub emulated: bool,
    /// The share of the memory budget that a new instance is given at first.
    pub small_instance_bytes: u64,
    /// Whether a spare VMM is being replaced.
    pub is_refilling: bool,
    /// For operators only.
    pub memory: Option<Accounts>,
    /// For operators only, and only if the daemon uses an S3 bucket.
    pub s3: Option<BucketInfo>,
}

/// The current load and the meters of one function version or one workflow.
#[derive(Debug, Serialize, Deserialize)]
pub struct Load {
    pub name: String,
    pub tenant: String,
    pub version: VersionId,
    pub is_workflow: bool,
    pub running: usize,
    pub queued: usize,
    #[serde(flatten)]
    pub meters: Meters,
    /// As in [`FunctionInfo`], but both sizes are 0 while the snapshot is only on disk.
    pub snapshot_bytes: u64,
    pub stored_bytes: u64,
}

impl Load {
    /// The bytes saved by holding the snapshot as patches.
    pub fn saved_bytes(&self) -> u64 {
        self.snapshot_bytes.saturating_sub(self.stored_bytes)
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct BucketInfo {
    pub is_reachable: bool,
    /// Both byte counts are totals since the daemon started.
    pub fetched_bytes: u64,
    pub uploaded_bytes: u64,
    #[serde(flatten)]
    pub cluster: ClusterHealth,
}

impl BucketInfo {
    pub fn of(control: &Control) -> Option<Self> {
        let bucket = control.records.store.bucket()?;
        Some(Self {
            cluster: control.membership.health(),
            is_reachable: bucket.is_reachable(),
            fetched_bytes: bucket.traffic().fetched_bytes,
            uploaded_bytes: bucket.traffic().uploaded_bytes,
        })
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DeployRequest {
    /// The package in base64. `None` in a raw deploy, where the package follows the JSON.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub zip: Option<String>,
    /// `None` keeps the function's current layers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub layers: Option<Vec<LayerSource>>,
    /// A patch for [`Settings::changed_by`](fcfaas_model::catalog::Settings).
    #[serde(default)]
    pub settings: Map<String, Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub snap_start: Option<bool>,
    /// Changes to Lambda's `LoggingConfig`.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub logging: Map<String, Value>,
    /// Whether every setting that is not given goes back to its default.
    #[serde(default)]
    pub reset: bool,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LayerSource {
    /// The ARN of a published layer version.
    Arn(String),
    /// A zip in base64.
    Zip(String),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct DeployResponse {
    #[serde(flatten)]
    pub function: FunctionInfo,
    /// The time that the base snapshot took to boot, perhaps during an earlier deploy.
    pub boot_ms: f64,
    pub init_ms: f64,
    pub warmups: u32,
    pub warnings: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct FunctionInfo {
    pub name: String,
    pub runtime: RuntimeName,
    /// Empty for a container image that runs its own command.
    pub handler: String,
    /// `pending`, `active` or `failed`.
    pub state: String,
    /// The isolation that instances really get, which may differ from the setting.
    pub isolation: Isolation,
    /// `None` if the function's isolation and the backend never share init.
    pub init: Option<InitInfo>,
    pub snap_start: bool,
    pub memory_mb: u32,
    pub tmp_mb: u32,
    pub timeout_seconds: u32,
    pub vcpus: u32,
    pub max_age_seconds: Option<u32>,
    pub tenant: String,
    pub network: Policy,
    pub role: Option<String>,
    pub min_warm: u32,
    pub latency_target_ms: Option<u32>,
    pub deployed: Timestamp,
    /// The number of answered requests, by how each got its instance.
    pub starts: BTreeMap<StartKind, u64>,
    pub rewinds: u64,
    #[serde(flatten)]
    pub health: Health,
    /// The size of the snapshot's difference from the tier below.
    pub snapshot_bytes: u64,
    /// The size of the snapshot's patches, plus its merged file if it has one.
    pub stored_bytes: u64,
    /// The patches of its started runtime, which other functions may share.
    pub runtime_bytes: u64,
    /// The size of the code image, or 0 if the image is not in memory.
    pub code_bytes: u64,
}

impl FunctionInfo {
    pub fn shown_handler(&self) -> &str {
        if self.handler.is_empty() {
            "(image)"
        } else {
            &self.handler
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct DedupResponse {
    /// How many of the function's instances are deduplicated.
    pub instances: usize,
    pub function: FunctionInfo,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ForkResponse {
    /// The ids of the new instances.
    pub instances: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct EventInfo {
    pub request_id: String,
    pub qualifier: Option<String>,
    pub state: EventState,
    pub received: Timestamp,
    /// The number of attempts that ended in a function error.
    pub attempts: u32,
    pub next_attempt: Option<Timestamp>,
    pub error: Option<String>,
    /// The event's JSON text, as it was received.
    pub event: String,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum EventState {
    Waiting,
    Running,
    Failed,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Counted {
    pub count: usize,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WorkflowDeployRequest {
    /// JSON text.
    pub definition: String,
    /// If `None`, a workflow keeps its type, and a new one is Express.
    #[serde(rename = "type")]
    pub of_type: Option<MachineType>,
    pub memory_mb: Option<u32>,
    pub vcpus: Option<u32>,
    /// `processes`, which is the default, or `trusting-threads`.
    pub lanes: Option<String>,
    pub tenant: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct WorkflowDeployResponse {
    #[serde(flatten)]
    pub workflow: WorkflowInfo,
    /// The time that the base snapshot took to boot, perhaps during an earlier deploy.
    pub boot_ms: f64,
    pub init_ms: f64,
    pub warnings: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct WorkflowDedupResponse {
    /// How many of the workflow's instances are deduplicated.
    pub instances: usize,
    pub workflow: WorkflowInfo,
}

/// A request to run a definition once without deploying it. Both fields are JSON text.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TransientRun {
    pub definition: String,
    #[serde(default)]
    pub input: String,
}

/// A workflow's output, or else its error JSON.
pub fn workflow_result(end: End) -> Result<Vec<u8>, Vec<u8>> {
    if let Some(output) = end.output {
        return Ok(output.into());
    }
    let (error, cause) = (json!(end.error), json!(end.cause));
    Err(format!(r#"{{"Error":{error},"Cause":{cause}}}"#).into())
}

/// Every error's body, in the form that AWS clients read.
#[derive(Debug, Serialize, Deserialize)]
pub struct ErrorBody {
    #[serde(rename = "Type", alias = "__type")]
    pub fault: String,
    pub message: String,
    #[serde(rename = "Message", skip_serializing_if = "Option::is_none")]
    pub capitalised: Option<String>,
    /// Why a request was throttled, in Lambda's terms.
    #[serde(rename = "Reason", skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// When init failed: the function's error JSON, as text.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub function_error: Option<String>,
    /// When init failed: the end of the function's output.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub log_tail: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct TenantUsage {
    pub tenant: String,
    #[serde(flatten)]
    pub standing: Standing,
    pub functions: Vec<UsageInfo>,
    pub workflows: Vec<UsageInfo>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct UsageInfo {
    pub name: String,
    pub requests: u64,
    pub gb_seconds: f64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ScheduleInfo {
    pub name: String,
    pub group: String,
    pub tenant: String,
    pub expression: String,
    pub time_zone: String,
    /// The ARN of the function or the state machine.
    pub target: String,
    pub is_enabled: bool,
    pub next_tick: Option<Timestamp>,
    /// Why the last tick on this host has not reached its target.
    pub problem: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Webhook {
    pub url: String,
    /// The daemon keeps only its digest.
    pub token: String,
}
