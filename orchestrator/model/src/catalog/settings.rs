//! A function's settings, and the limits on them.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use fcfaas_network::Policy;
use fcfaas_package::{ImageConfig, Opened};
use fcfaas_protocol::{FunctionSpec, LogSettings, RuntimeName, STANDARD_TMP_MIB, Warmup};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};

use crate::catalog::{DEFAULT_REGION, Shape, VersionId, check_name_of, function_arn};
use crate::checks::{check_json, in_range};
use crate::error::Rejected;
use crate::require;

/// Lambda's limit on an init that ends in a snapshot.
pub const INIT_TIMEOUT: Duration = Duration::from_secs(130);

const MAX_ENV_BYTES: usize = 4096;
const MAX_WARMUP_BYTES: usize = 256 * 1024;
const MAX_WARMUPS: u32 = 1000;
/// Lambda gives a function one vCPU per this many MB of memory.
const MB_PER_VCPU: u32 = 1769;

/// Variables that the runtime sets, and Lambda therefore refuses.
const RESERVED_ENV: [&str; 14] = [
    "_HANDLER",
    "_X_AMZN_TRACE_ID",
    "AWS_DEFAULT_REGION",
    "AWS_EXECUTION_ENV",
    "AWS_LAMBDA_FUNCTION_MEMORY_SIZE",
    "AWS_LAMBDA_FUNCTION_NAME",
    "AWS_LAMBDA_FUNCTION_VERSION",
    "AWS_LAMBDA_INITIALIZATION_TYPE",
    "AWS_LAMBDA_LOG_GROUP_NAME",
    "AWS_LAMBDA_LOG_STREAM_NAME",
    "AWS_LAMBDA_RUNTIME_API",
    "AWS_REGION",
    "LAMBDA_RUNTIME_DIR",
    "LAMBDA_TASK_ROOT",
];

/// How one request is isolated from the next.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Isolation {
    /// Undo each request
    #[default]
    Rewind,
    /// Start a fresh clone for each request
    Vm,
    /// Undo requests when X-Amz-Tenant-Id changes or is absent
    Caller,
    /// Reuse the process, as Lambda does
    None,
}

impl Isolation {
    pub fn rewinds(self) -> bool {
        matches!(self, Self::Rewind | Self::Caller)
    }

    /// The isolation that instances really get: `vm` in place of a rewind that is impossible.
    pub fn granted(self, can_rewind: bool) -> Self {
        if self.rewinds() && !can_rewind {
            Self::Vm
        } else {
            self
        }
    }
}

impl fmt::Display for Isolation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A function's settings. In the store, `runtime` and `handler` have been filled in.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    #[serde(deserialize_with = "stored_runtime")]
    pub runtime: Option<RuntimeName>,
    pub handler: Option<String>,
    /// Overrides a container image's entry point, command and working directory.
    pub image_config: ImageConfig,
    pub memory_mb: u32,
    pub tmp_mb: u32,
    pub timeout_seconds: u32,
    pub vcpus: u32,
    pub env: BTreeMap<String, String>,
    /// Appears in the function's ARN and in `AWS_REGION`.
    pub region: String,
    pub isolation: Isolation,
    /// The warm-up event, as JSON text.
    pub warmup: Option<String>,
    pub warmup_count: Option<u32>,
    /// The age of the checkpoint at which init runs again. `None` selects the default.
    pub max_age_seconds: Option<u32>,
    /// The owner that a deploy asks for. A deployed function's owner is in its `Name` instead.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tenant: Option<String>,
    /// The destinations that the function may connect to.
    pub network: Policy,
    /// Selects the function's AWS credentials.
    pub role: Option<String>,
    /// The number of instances to keep running.
    pub min_warm: u32,
    /// A bound on the mean time that a request waits for its instance to start.
    pub latency_target_ms: Option<u32>,
}

fn stored_runtime<'de, D: Deserializer<'de>>(input: D) -> Result<Option<RuntimeName>, D::Error> {
    Ok(Option::deserialize(input)?.map(RuntimeName::as_stored))
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            runtime: None,
            handler: None,
            image_config: ImageConfig::default(),
            memory_mb: 128,
            tmp_mb: STANDARD_TMP_MIB,
            // Lambda's 3 s is too short for an emulated guest.
            timeout_seconds: 30,
            vcpus: 1,
            env: BTreeMap::new(),
            region: DEFAULT_REGION.to_owned(),
            isolation: Isolation::default(),
            warmup: None,
            warmup_count: None,
            max_age_seconds: None,
            tenant: None,
            network: Policy::default(),
            role: None,
            min_warm: 0,
            latency_target_ms: None,
        }
    }
}

impl Settings {
    pub fn timeout(&self) -> Duration {
        Duration::from_secs(self.timeout_seconds.into())
    }

    pub fn shape(&self) -> Shape {
        Shape {
            memory_mib: self.memory_mb + self.tmp_mb,
            vcpus: self.vcpus,
        }
    }

    /// The part of the guest that the function can use without writing to `/tmp`.
    pub fn shape_without_tmp(&self) -> Shape {
        Shape {
            memory_mib: self.memory_mb,
            vcpus: self.vcpus,
        }
    }

    /// Describes the function for the guest agent.
    pub fn spec(
        &self,
        name: &str,
        id: VersionId,
        package: Opened,
    ) -> Result<FunctionSpec, Rejected> {
        let (event, count) = (self.warmup.clone().or(package.warmup), self.warmup_count);
        require!(
            event.is_some() || count.is_none(),
            "a warm-up count needs a warm-up event; pass --warmup JSON, or put {} in the package",
            fcfaas_package::WARMUP_FILE
        );
        Ok(FunctionSpec {
            name: name.to_owned(),
            version: id.to_string(),
            arn: function_arn(&self.region, name, None),
            region: self.region.clone(),
            runtime: package.runtime,
            container: package.container,
            handler: package.handler,
            memory_mib: self.memory_mb,
            tmp_mib: self.tmp_mb,
            timeout: self.timeout(),
            init_timeout: INIT_TIMEOUT,
            env: self.env.clone(),
            warmup: event.map(|event| Warmup { event, count }),
            checkpoint: self.isolation.rewinds(),
            is_cloned: false,
            is_groundhog_baseline: false,
            snap_start: false,
            sharing: None,
            logging: LogSettings::default(),
            has_network: !self.network.is_off(),
        })
    }

    /// Applies `changes` as a JSON merge patch: a null resets a setting or removes a variable.
    /// Omitted settings are kept, except the runtime and the handler, which belong to the code.
    pub fn changed_by(&self, mut changes: Map<String, Value>) -> Result<Self, Rejected> {
        let runtime = changes.remove("runtime").unwrap_or_default();
        let mut merged = serde_json::to_value(Self {
            handler: None,
            ..self.clone()
        })
        .map_err(Rejected::because)?;
        merge(&mut merged, changes.into());
        Ok(Self {
            runtime: serde_json::from_value(runtime).map_err(Rejected::because)?,
            ..serde_json::from_value(merged).map_err(Rejected::because)?
        })
    }

    /// The number of vCPUs that Lambda gives a function with `memory_mb` of memory.
    pub fn lambdas_vcpus(&self) -> u32 {
        self.memory_mb.div_ceil(MB_PER_VCPU).clamp(1, 6)
    }

    pub fn validate(&self) -> Result<(), Rejected> {
        in_range("the memory in MB", self.memory_mb, 128..=10_240)?;
        in_range("the size of /tmp in MB", self.tmp_mb, 1..=10_240)?;
        in_range("the time-out in seconds", self.timeout_seconds, 1..=900)?;
        in_range("the number of vCPUs", self.vcpus, 1..=32)?;
        if let Some(handler) = &self.handler {
            require!(
                (1..=128).contains(&handler.len())
                    && !handler.contains(|c: char| c.is_whitespace() || c.is_control()),
                "{handler:?} is not a handler; write MODULE.FUNCTION, in at most 128 bytes"
            );
        }
        if let Some(age) = self.max_age_seconds {
            in_range("the maximum age in seconds", age, 1..=u32::MAX)?;
        }
        if let Some(target) = self.latency_target_ms {
            in_range("the latency target in ms", target, 1..=900_000)?;
        }
        check_name_of("region", &self.region)?;
        self.tenant
            .iter()
            .try_for_each(|it| check_name_of("tenant", it))?;
        require!(
            self.role.as_ref().is_none_or(|it| it.len() <= 2048),
            "the role is too long"
        );
        self.validate_env()?;
        self.validate_warmup()
    }

    fn validate_env(&self) -> Result<(), Rejected> {
        for (key, value) in &self.env {
            require!(
                key.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
                    && key.chars().all(|c| c.is_ascii_alphanumeric() || c == '_'),
                "{key:?} cannot name an environment variable; use letters, digits and _"
            );
            require!(
                !RESERVED_ENV.contains(&key.as_str()) || !key.ends_with("REGION"),
                "{key} is set by the runtime; give the function a region instead"
            );
            require!(
                !RESERVED_ENV.contains(&key.as_str()),
                "{key} is set by the runtime; choose another name"
            );
            require!(!value.contains('\0'), "the value of {key} holds a NUL");
        }
        let bytes: usize = self.env.iter().map(|(k, v)| k.len() + v.len()).sum();
        require!(
            bytes <= MAX_ENV_BYTES,
            "the environment has {bytes} bytes; the limit is {MAX_ENV_BYTES}"
        );
        Ok(())
    }

    fn validate_warmup(&self) -> Result<(), Rejected> {
        if let Some(event) = &self.warmup {
            require!(
                event.len() <= MAX_WARMUP_BYTES,
                "the warm-up event is over {MAX_WARMUP_BYTES} bytes"
            );
            check_json("the warm-up event", event.as_bytes())?;
        }
        self.warmup_count.map_or(Ok(()), |count| {
            in_range("the warm-up count", count, 1..=MAX_WARMUPS)
        })
    }
}

fn merge(target: &mut Value, patch: Value) {
    match (target, patch) {
        (Value::Object(fields), Value::Object(changes)) => {
            for (name, change) in changes {
                match change {
                    Value::Null => drop(fields.remove(&name)),
                    change => merge(fields.entry(name).or_insert(Value::Null), change),
                }
            }
        }
        (target, patch) => *target = patch,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_bad_setting_is_named() {
        for (json, named) in [
            (r#"{"memory_mb": 64}"#, "memory"),
            (r#"{"timeout_seconds": 0}"#, "time-out"),
            (r#"{"vcpus": 33}"#, "vCPUs"),
            (r#"{"handler": "a b"}"#, "handler"),
            (r#"{"env": {"A=B": ""}}"#, "A=B"),
            (r#"{"env": {"_HANDLER": ""}}"#, "_HANDLER"),
            (r#"{"env": {"A": "\u0000"}}"#, "NUL"),
            (r#"{"warmup": "{"}"#, "warm-up event"),
            (r#"{"warmup_count": 0}"#, "warm-up count"),
        ] {
            let settings: Settings = serde_json::from_str(json).unwrap();
            let message = settings.validate().unwrap_err().to_string();
            assert!(message.contains(named), "{json}: {message}");
        }
        Settings::default().validate().unwrap();
    }

    #[test]
    fn a_change_leaves_the_other_settings_and_variables() {
        let parse = |json| serde_json::from_str::<Settings>(json).unwrap();
        let old = parse(r#"{"memory_mb": 512, "tmp_mb": 600, "env": {"A": "1", "B": "2"}}"#);
        let changes = r#"{"tmp_mb": null, "env": {"B": null, "C": "3"}}"#;
        assert_eq!(
            old.changed_by(serde_json::from_str(changes).unwrap())
                .unwrap(),
            parse(r#"{"memory_mb": 512, "env": {"A": "1", "C": "3"}}"#)
        );
    }

    #[test]
    fn the_bare_nodejs_is_18_only_where_it_was_stored() {
        let json = r#"{"runtime": "nodejs"}"#;
        let stored: Settings = serde_json::from_str(json).unwrap();
        let asked = stored
            .changed_by(serde_json::from_str(json).unwrap())
            .unwrap();
        let versions = [stored, asked].map(|it| it.runtime.unwrap().version());
        assert_eq!(versions, ["18", "22"]);
    }
}
