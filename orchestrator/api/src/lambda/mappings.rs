//! Event source mappings.

use axum::Json;
use axum::extract::Path;
use axum::http::StatusCode;
use fcfaas_model::catalog::tags::Tags;
use fcfaas_model::catalog::{
    ACCOUNT, MappingRecord, Name, Reference, ResourceArn, Target, function_arn,
};
use fcfaas_model::error::Rejected;
use fcfaas_model::principal::Principal;
use fcfaas_model::spelling::unknown_key;
use fcfaas_model::{Result, require};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{Paging, Reply, epoch_seconds, overlay, without_nulls};
use crate::error::ApiError;
use crate::extract::{Input, Parameters};
use crate::{Context, run_detached};

/// What comes before the UUID in a mapping's ARN.
pub(super) const ARN_MARK: &str = ":event-source-mapping:";
const REPORTS: &str = "ReportBatchItemFailures";
const MAX_SHOWN_BYTES: usize = 1024;
/// These choose what CloudWatch gets and how many pollers AWS bills for, so they change no result.
const ONLY_SHOWN: [&str; 3] = ["LoggingConfig", "MetricsConfig", "ProvisionedPollerConfig"];
/// Each field that only another source has, with the name of that source.
const OTHER_SOURCES: [(&str, &str); 5] = [
    ("AmazonManagedKafkaEventSourceConfig", "Amazon MSK"),
    ("DocumentDBEventSourceConfig", "DocumentDB"),
    ("Queues", "Amazon MQ"),
    ("SelfManagedEventSource", "Kafka"),
    ("SelfManagedKafkaEventSourceConfig", "Kafka"),
];
const NOT_FOR_SQS: &str = "BisectBatchOnFunctionError DestinationConfig MaximumRecordAgeInSeconds \
    MaximumRetryAttempts ParallelizationFactor SourceAccessConfigurations StartingPosition \
    StartingPositionTimestamp Topics TumblingWindowInSeconds";
const KNOWN: &str = "BatchSize Enabled EventSourceArn FilterCriteria FunctionName \
    FunctionResponseTypes MaximumBatchingWindowInSeconds ScalingConfig Tags";

/// The request body of CreateEventSourceMapping and UpdateEventSourceMapping.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Fields {
    event_source_arn: Option<String>,
    function_name: Option<String>,
    enabled: Option<bool>,
    batch_size: Option<u32>,
    maximum_batching_window_in_seconds: Option<u32>,
    scaling_config: Option<Scaling>,
    function_response_types: Option<Vec<String>>,
    filter_criteria: Option<Criteria>,
    tags: Option<Tags>,
    #[serde(flatten)]
    others: Map<String, Value>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "PascalCase")]
struct Scaling {
    maximum_concurrency: Option<u32>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "PascalCase")]
struct Criteria {
    #[serde(default)]
    filters: Vec<Filter>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "PascalCase")]
struct Filter {
    pattern: String,
}

/// Clients send these to unset a field.
fn is_unset(value: &Value) -> bool {
    match value {
        Value::Object(fields) => fields.values().all(is_unset),
        _ => [json!(null), json!(""), json!([]), json!(false)].contains(value),
    }
}

impl Fields {
    fn queue(&self) -> Result<ResourceArn, Rejected> {
        let arn = self.event_source_arn.as_deref().unwrap_or_default();
        let by_field = OTHER_SOURCES
            .iter()
            .find(|(field, _)| self.others.get(*field).is_some_and(|it| !is_unset(it)));
        let source = match ResourceArn::service_of(arn) {
            Some("dynamodb") => "DynamoDB Streams",
            Some("kafka") => "Amazon MSK",
            Some("kinesis") => "Kinesis",
            Some("mq") => "Amazon MQ",
            Some("rds") => "DocumentDB",
            _ => match by_field {
                Some((_, source)) => source,
                None => return ResourceArn::of_queue(arn),
            },
        };
        Err(Rejected(format!(
            "fcfaas does not support {source} as an event source; it polls only SQS"
        )))
    }

    fn apply(&self, record: &mut MappingRecord) -> Result<(), Rejected> {
        for (field, value) in &self.others {
            match field.as_str() {
                _ if is_unset(value) => drop(record.shown.remove(field)),
                field if ONLY_SHOWN.contains(&field) => {
                    let text = value.to_string();
                    let is_small =
                        text.len() <= MAX_SHOWN_BYTES && text.matches(['[', '{']).count() <= 8;
                    require!(is_small, "{field} must be a small object");
                    record.shown.insert(field.to_owned(), value.clone());
                }
                "KMSKeyArn" => return Err(Rejected::because("fcfaas does not support KMSKeyArn")),
                field
                    if NOT_FOR_SQS
                        .split(' ')
                        .chain(OTHER_SOURCES.map(|it| it.0))
                        .any(|it| it == field) =>
                {
                    return Err(Rejected(format!("{field} does not apply to an SQS queue")));
                }
                field => return Err(Rejected(unknown_key(field, KNOWN.split(' ')))),
            }
        }
        record.is_enabled = self.enabled.unwrap_or(record.is_enabled);
        record.batch_size = self.batch_size.unwrap_or(record.batch_size);
        record.window_seconds =
            (self.maximum_batching_window_in_seconds).unwrap_or(record.window_seconds);
        if let Some(scaling) = &self.scaling_config {
            record.max_concurrency = scaling.maximum_concurrency;
        }
        if let Some(types) = &self.function_response_types {
            require!(
                types.iter().all(|it| it == REPORTS),
                "the only response type is {REPORTS}"
            );
            record.reports_failures = !types.is_empty();
        }
        if let Some(criteria) = &self.filter_criteria {
            record.filters = criteria
                .filters
                .iter()
                .map(|it| it.pattern.clone())
                .collect();
        }
        if let Some(tags) = &self.tags {
            record.tags.clone_from(tags);
        }
        Ok(())
    }
}

fn locate(context: &Context, principal: &Principal, text: &str) -> Result<Target, Rejected> {
    context
        .registry
        .locate(principal, Reference::parse(text, None)?)
}

/// The function must exist, and be able to run without a caller's id. Returns its region too.
fn find_function(context: &Context, principal: &Principal, text: &str) -> Result<(Target, String)> {
    let target = locate(context, principal, text)?;
    let record = &context.find(&target)?.record;
    let version = record.version(record.resolve(target.qualifier.as_deref())?)?;
    require!(
        !version.needs_caller_id(),
        "a function with a TenancyConfig cannot have a mapping"
    );
    Ok((target, version.settings.region.clone()))
}

pub(super) async fn create(
    context: Context,
    principal: Principal,
    Input(fields): Input<Fields>,
) -> Reply<(StatusCode, Json<Value>)> {
    let queue = fields.queue()?;
    let name = fields.function_name.as_deref().unwrap_or_default();
    let (function, region) = find_function(&context, &principal, name)?;
    let mut record = MappingRecord {
        queue,
        function,
        region,
        is_enabled: true,
        batch_size: 10,
        window_seconds: 0,
        max_concurrency: None,
        reports_failures: false,
        filters: Vec::new(),
        tags: Tags::new(),
        shown: Map::new(),
        modified: Timestamp::now(),
    };
    fields.apply(&mut record)?;
    let daemon = context.daemon.clone();
    let (key, record) =
        run_detached(async move { daemon.triggers.mappings.create(record).await }).await?;
    Ok((
        StatusCode::ACCEPTED,
        Json(show(&context, &principal, &key, &record)),
    ))
}

pub(super) async fn get(context: Context, principal: Principal, Path(uuid): Path<String>) -> Reply {
    let (key, record) = context.triggers.mappings.find(&principal, &uuid)?;
    Ok(Json(show(&context, &principal, &key, &record)))
}

pub(super) async fn update(
    context: Context,
    principal: Principal,
    Path(uuid): Path<String>,
    Input(fields): Input<Fields>,
) -> Reply<(StatusCode, Json<Value>)> {
    let (key, _) = context.triggers.mappings.find(&principal, &uuid)?;
    if fields.event_source_arn.is_some() {
        return Err(ApiError::invalid_parameter(
            "a mapping's queue cannot change",
        ));
    }
    let owner = Principal::Tenant(key.tenant.clone());
    let function = fields
        .function_name
        .as_ref()
        .map(|it| find_function(&context, &owner, it));
    let function = function.transpose()?;
    let edit = move |record: &mut MappingRecord| {
        if let Some((function, _)) = &function {
            record.function = function.clone();
        }
        Ok(fields.apply(record)?)
    };
    let (daemon, own_key) = (context.daemon.clone(), key.clone());
    let record =
        run_detached(async move { daemon.triggers.mappings.change(&own_key, edit).await }).await?;
    Ok((
        StatusCode::ACCEPTED,
        Json(show(&context, &principal, &key, &record)),
    ))
}

pub(super) async fn delete(
    context: Context,
    principal: Principal,
    Path(uuid): Path<String>,
) -> Reply<(StatusCode, Json<Value>)> {
    let (key, record) = context.triggers.mappings.find(&principal, &uuid)?;
    let mut shown = show(&context, &principal, &key, &record);
    shown["State"] = "Deleting".into();
    run_detached(async move { context.triggers.mappings.delete(&key).await }).await?;
    Ok((StatusCode::ACCEPTED, Json(shown)))
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Selection {
    event_source_arn: Option<String>,
    function_name: Option<String>,
}

pub(super) async fn list(
    context: Context,
    principal: Principal,
    Parameters(wanted): Parameters<Selection>,
    Parameters(paging): Parameters<Paging>,
) -> Reply {
    let function = wanted
        .function_name
        .map(|it| locate(&context, &principal, &it));
    let function = function.transpose()?;
    let mut all = context.triggers.mappings.list(&principal);
    all.retain(|(_, record)| {
        let is_for = |it: &Target| {
            it.name == record.function.name && (it.qualifier.is_none() || *it == record.function)
        };
        function.iter().all(is_for)
            && wanted
                .event_source_arn
                .iter()
                .all(|it| *it == record.queue.to_string())
    });
    let keyed = all.iter().map(|it| (&it.0.short, it));
    paging.page("EventSourceMappings", keyed, |_, (key, record)| {
        show(&context, &principal, key, record)
    })
}

fn show(context: &Context, principal: &Principal, key: &Name, record: &MappingRecord) -> Value {
    let status = context.triggers.mappings.status(key);
    let result = match status.problem() {
        Some(problem) => format!("PROBLEM: {problem}"),
        None if status.taken + status.failed > 0 => "OK".to_owned(),
        None if status.filtered > 0 => "No records passed the filters".to_owned(),
        None => "No records processed".to_owned(),
    };
    let (region, Target { name, qualifier }) = (&record.region, &record.function);
    let name = match name.tenant == principal.tenant() {
        true => name.short.clone(),
        false => name.to_string(),
    };
    let filters = Vec::from_iter(record.filters.iter().map(|it| json!({"Pattern": it})));
    let mut shown = without_nulls(json!({
        "UUID": key.short,
        "EventSourceMappingArn": format!("arn:aws:lambda:{region}:{ACCOUNT}{ARN_MARK}{}", key.short),
        "EventSourceArn": record.queue,
        "FunctionArn": function_arn(region, &name, qualifier.as_deref()),
        "BatchSize": record.batch_size,
        "MaximumBatchingWindowInSeconds": record.window_seconds,
        "ScalingConfig": record.max_concurrency.map(|it| json!({"MaximumConcurrency": it})),
        "FunctionResponseTypes": Vec::from_iter(record.reports_failures.then_some(REPORTS)),
        "FilterCriteria": (!filters.is_empty()).then(|| json!({"Filters": filters})),
        "State": if record.is_enabled { "Enabled" } else { "Disabled" },
        "StateTransitionReason": "USER_INITIATED",
        "LastProcessingResult": result,
        "LastModified": epoch_seconds(record.modified),
    }));
    overlay(&mut shown, &record.shown);
    shown
}
