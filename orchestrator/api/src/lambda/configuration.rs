//! Converts between a version and Lambda's FunctionConfiguration.

use std::collections::BTreeMap;

use fcfaas_control::layers::MAX_LAYERS;
use fcfaas_model::catalog::tags::{NETWORK, Tags, VCPUS};
use fcfaas_model::catalog::{
    ACCOUNT, Destination, Failure, FunctionRecord, Logging, Name, State, Update, Version, VersionId,
};
use fcfaas_model::error::Rejected;
use fcfaas_model::{Result, ensure, require};
use fcfaas_package::ImageConfig;
use fcfaas_protocol::RuntimeName;
use fcfaas_store::Lease;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use super::upload::{PackageType, Upload, check_architectures};
use super::{lambda_time, overlay, without_nulls};
use crate::Daemon;

/// The size limit of each field that is stored to be echoed to clients.
const MAX_SHOWN_BYTES: usize = 4096;

/// The request body of CreateFunction and UpdateFunctionConfiguration.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "PascalCase")]
pub(super) struct Fields {
    pub function_name: String,
    pub code: Upload,
    pub publish: bool,
    pub tags: Tags,
    pub revision_id: Option<String>,
    pub package_type: Option<PackageType>,

    runtime: Option<RuntimeName>,
    handler: Option<String>,
    timeout: Option<u32>,
    memory_size: Option<u32>,
    environment: Option<Environment>,
    ephemeral_storage: Option<EphemeralStorage>,
    image_config: Option<ImageOverrides>,
    layers: Option<Vec<String>>,
    architectures: Vec<String>,

    description: Option<String>,
    pub role: Option<String>,
    dead_letter_config: Option<Object>,
    logging_config: Option<Object>,
    snap_start: Option<Object>,
    tenancy_config: Option<Object>,
    tracing_config: Option<Object>,
    vpc_config: Option<Object>,

    capacity_provider_config: Option<IgnoredAny>,
    code_signing_config_arn: String,
    durable_config: Option<IgnoredAny>,
    file_system_configs: Vec<IgnoredAny>,
    #[serde(rename = "KMSKeyArn")]
    kms_key_arn: Option<String>,
    publish_to: Option<IgnoredAny>,
}

/// Raw JSON, which is parsed only once it is known to be small.
type Object = Box<RawValue>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "PascalCase")]
struct Environment {
    variables: Option<BTreeMap<String, String>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "PascalCase")]
struct EphemeralStorage {
    size: u32,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "PascalCase")]
struct ImageOverrides {
    entry_point: Option<Vec<String>>,
    command: Option<Vec<String>>,
    working_directory: Option<String>,
}

impl Fields {
    pub fn refuse_what_is_lacking(&self) -> Result<(), Rejected> {
        check_architectures(&self.architectures)?;
        let refuse = |field: &str, is_given: bool| {
            require!(!is_given, "fcfaas does not support {field}");
            Ok::<_, Rejected>(())
        };
        refuse(
            "CapacityProviderConfig",
            self.capacity_provider_config.is_some(),
        )?;
        refuse(
            "CodeSigningConfigArn",
            !self.code_signing_config_arn.is_empty(),
        )?;
        refuse("DurableConfig", self.durable_config.is_some())?;
        refuse("FileSystemConfigs", !self.file_system_configs.is_empty())?;
        refuse(
            "KMSKeyArn, and would store the environment without that key",
            self.kms_key_arn.as_ref().is_some_and(|it| !it.is_empty()),
        )?;
        refuse("PublishTo", self.publish_to.is_some())
    }

    /// Applies the given fields. Hold the leases, which keep the layers, until the record is saved.
    pub async fn apply(
        self,
        version: &mut Version,
        name: &Name,
        tags: &Tags,
        daemon: &Daemon,
    ) -> Result<Vec<Lease>> {
        let settings = &mut version.settings;
        let runtime = (self.runtime).map(|it| daemon.launcher.supplied_version(it));
        settings.runtime = runtime.or(settings.runtime);
        settings.role = self.role.or(settings.role.take());
        settings.handler = self.handler.or(settings.handler.take());
        settings.timeout_seconds = self.timeout.unwrap_or(settings.timeout_seconds);
        settings.tmp_mb = self.ephemeral_storage.map_or(settings.tmp_mb, |it| it.size);
        if let Some(memory) = self.memory_size {
            let follows_memory =
                settings.vcpus == settings.lambdas_vcpus() && !tags.contains_key(VCPUS);
            settings.memory_mb = memory;
            if follows_memory {
                settings.vcpus = settings.lambdas_vcpus();
            }
        }
        if let Some(environment) = self.environment {
            settings.env = environment.variables.unwrap_or_default();
        }
        if let Some(given) = self.image_config {
            // A handler, which only `fcfaas deploy` gives an image, would override the new command.
            if version.code.is_image && given.command.is_some() {
                settings.handler = None;
            }
            settings.image_config = ImageConfig {
                entry_point: given.entry_point,
                command: given.command,
                working_directory: given.working_directory,
            };
        }
        settings.validate()?;

        if let Some(text) = self.description {
            require!(text.len() <= MAX_SHOWN_BYTES, "Description is too long");
            version.shown.insert("Description".to_owned(), text.into());
        }
        if self.kms_key_arn.is_some() {
            version.shown.remove("KMSKeyArn");
        }
        let sets_vpc = self.vpc_config.is_some();
        let has_network = tags.contains_key(NETWORK) || settings.network != Default::default();
        for (field, json) in [
            ("DeadLetterConfig", self.dead_letter_config),
            ("LoggingConfig", self.logging_config),
            ("SnapStart", self.snap_start),
            ("TenancyConfig", self.tenancy_config),
            ("TracingConfig", self.tracing_config),
            ("VpcConfig", self.vpc_config),
        ] {
            let Some(json) = json else { continue };
            match settings_in(field, json.get())? {
                object if object.is_empty() => version.shown.remove(field),
                object => {
                    let object = Value::from(object);
                    check_object(field, &object)?;
                    version.shown.insert(field.to_owned(), object)
                }
            };
        }

        require!(
            !sets_vpc || has_network || !version.is_in_vpc(),
            "a VpcConfig limits nothing here, and the function could reach the internet. Say what \
             it may reach in the tag {NETWORK}, such as 10.1.0.0/16:5432 or open"
        );

        let mut leases = Vec::new();
        if let Some(arns) = self.layers {
            ensure!(arns.len() <= MAX_LAYERS, fcfaas_control::layers::too_many());
            version.layers.clear();
            for arn in arns {
                let (layer, lease) = daemon.layers.attach(&name.tenant, &arn).await?;
                version.layers.push(layer);
                leases.push(lease);
            }
        }
        Ok(leases)
    }
}

/// Refuses a setting that would be stored, but not do what its owner relies on.
fn check_object(field: &str, object: &Value) -> Result<(), Rejected> {
    let is_one_of = |key: &str, known: &[&str]| {
        require!(
            known.iter().any(|it| object[key] == *it),
            "{field}.{key} must be {}",
            known.join(" or ")
        );
        Ok(())
    };
    match field {
        "DeadLetterConfig" => {
            Destination::of_dead_letters(object["TargetArn"].as_str().unwrap_or_default()).map(drop)
        }
        "LoggingConfig" => Logging::check(object),
        "SnapStart" => is_one_of("ApplyOn", &["PublishedVersions", "None"]),
        "TenancyConfig" => is_one_of("TenantIsolationMode", &["PER_TENANT"]),
        _ => Ok(()),
    }
}

/// Parses an object and drops its empty values, which clients send to remove a setting.
fn settings_in(field: &str, json: &str) -> Result<Map<String, Value>, Rejected> {
    // The stored record nests this object deeper, and must stay within the parser's depth limit.
    let is_small = json.len() <= MAX_SHOWN_BYTES && json.matches(['[', '{']).count() <= 32;
    let object = is_small.then(|| serde_json::from_str(json).ok()).flatten();
    let mut object: Map<_, _> =
        object.ok_or_else(|| Rejected::because(format!("{field} must be a small object")))?;
    object.retain(|_, value| *value != json!("") && *value != json!([]));
    Ok(object)
}

/// A version as Lambda shows it, under the ARN that has `qualifier`.
pub(super) fn show(record: &FunctionRecord, id: VersionId, qualifier: Option<&str>) -> Value {
    let (version, state, update) = match (id, record.version(id)) {
        (VersionId::Published(_), Ok(version)) => (version, &version.state, &Update::Successful),
        _ => (record.newest(), &record.latest.state, &record.update),
    };
    let (status, failed_update) = match (update, state) {
        (Update::InProgress(_), _) | (_, State::Pending) => ("InProgress", None),
        (Update::Failed(_, failure), _) | (_, State::Failed(failure)) => ("Failed", Some(failure)),
        (Update::Successful, State::Active) => ("Successful", None),
    };
    let advice = match update {
        Update::Failed(..) => {
            ". The earlier code and settings still serve. If both must change, send the other now"
        }
        _ => "",
    };
    // A function that has never worked is pending again while an update is in progress.
    let state = match (state, update) {
        (State::Failed(_), Update::InProgress(_)) => &State::Pending,
        _ => state,
    };
    let (state_code, state_reason) = match state {
        State::Pending => Some(("Creating", "The function is being created.")),
        State::Failed(Failure { code, reason }) => Some((code.as_str(), reason.as_str())),
        State::Active => None,
    }
    .unzip();
    let (settings, is_image) = (&version.settings, version.code.is_image);
    let layers = version.layers.iter().filter(|layer| layer.arn.is_some());
    let layers: Vec<_> = layers
        .map(|it| json!({"Arn": it.arn, "CodeSize": it.code.bytes}))
        .collect();
    let image = &settings.image_config;
    // Terraform would plan to remove an ImageConfig that is shown but empty.
    let has_overrides = is_image && *image != ImageConfig::default();
    let overrides = json!({
        "EntryPoint": image.entry_point,
        "Command": image.command,
        "WorkingDirectory": image.working_directory,
    });
    let mut shown = without_nulls(json!({
        "FunctionName": record.name.short,
        "FunctionArn": record.arn(qualifier),
        "Version": id,
        "RevisionId": version.revision,
        "LastModified": lambda_time(version.deployed),
        "PackageType": if is_image { "Image" } else { "Zip" },
        "Runtime": settings.runtime.map(RuntimeName::lambda_name),
        "Handler": settings.handler,
        "ImageConfigResponse": has_overrides.then(|| json!({"ImageConfig": without_nulls(overrides)})),
        "CodeSize": version.code.bytes,
        "CodeSha256": version.code.sha256,
        "Timeout": settings.timeout_seconds,
        "MemorySize": settings.memory_mb,
        "EphemeralStorage": {"Size": settings.tmp_mb},
        "Environment": (!settings.env.is_empty()).then(|| json!({"Variables": settings.env})),
        "Layers": (!layers.is_empty()).then_some(layers),
        "Architectures": ["x86_64"],
        "State": state.name(),
        "StateReason": state_reason,
        "StateReasonCode": state_code,
        "LastUpdateStatus": status,
        "LastUpdateStatusReason": failed_update.map(|it| it.reason.clone() + advice),
        "LastUpdateStatusReasonCode": failed_update.map(|it| &it.code),
        "Description": "",
        "Role": settings.role.clone().unwrap_or(format!("arn:aws:iam::{ACCOUNT}:role/none")),
        "TracingConfig": {"Mode": "PassThrough"},
        "SnapStart": {"ApplyOn": "None", "OptimizationStatus": if version.has_snap_start() { "On" } else { "Off" }},
        "LoggingConfig": {"LogFormat": "Text", "LogGroup": format!("/aws/lambda/{}", record.name.short)},
    }));
    overlay(&mut shown, &version.shown);
    shown
}
