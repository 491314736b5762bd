//! Creating, updating, describing and deleting state machines.

use fcfaas_model::catalog::WorkflowRecord;
use fcfaas_model::principal::Principal;
use fcfaas_model::{Context as _, ErrorKind, ensure};
use fcfaas_vmm::background::blocking;
use fcfaas_workflow::{MachineType, Problem, StateMachine};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Map, Value, json};

use super::error::StatesError;
use super::paging::Page;
use super::tags::{self, Tag};
use super::{Answer, Included, Reply, arn, seconds, versions};
use crate::extract::Caller;
use crate::lambda::{overlay, without_nulls};
use crate::{Context, detached};

const TYPE: &str = "type";
const LOGGING: &str = "loggingConfiguration";
const TRACING: &str = "tracingConfiguration";
const ENCRYPTION: &str = "encryptionConfiguration";
const MAX_DIAGNOSTICS: usize = 100;
/// The size limit of each configuration that is stored to be echoed to clients.
const MAX_SHOWN_BYTES: usize = 16 * 1024;

type Object = Map<String, Value>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Creation {
    name: String,
    definition: String,
    role_arn: String,
    #[serde(rename = "type")]
    kind: Option<MachineType>,
    logging_configuration: Option<Object>,
    tracing_configuration: Option<Object>,
    encryption_configuration: Option<Object>,
    #[serde(default)]
    tags: Vec<Tag>,
    #[serde(default)]
    publish: bool,
    version_description: Option<String>,
}

pub async fn create(context: Context, caller: Caller, asked: Creation) -> Reply {
    let name = context
        .registry
        .locate_workflow(&caller.principal, &asked.name);
    let name = name.map_err(|why| StatesError::new("InvalidName", why))?;
    check_description(asked.publish, asked.version_description.as_deref())?;
    let mut new = WorkflowRecord::new(name.clone(), asked.definition);
    new.region = caller.region.clone();
    new.role = Some(checked_role(asked.role_arn)?);
    new.set_machine_type(asked.kind.unwrap_or(MachineType::Standard));
    refuse_kms(asked.encryption_configuration.as_ref())?;
    let configurations = [asked.logging_configuration, asked.tracing_configuration];
    configure(&mut new, configurations)?;
    tags::change(&mut new, |tags| tags::extend(tags, asked.tags))?;
    // Repeating an identical creation succeeds, and changes neither the role nor the tags.
    let unless_there = move |present: Option<WorkflowRecord>| -> Result<_, StatesError> {
        let is_same =
            |it: &WorkflowRecord| it.definition == new.definition && settings(it) == settings(&new);
        let message = format!("State Machine Already Exists: '{}'", new.arn());
        ensure!(
            present.iter().all(is_same),
            StatesError::new("StateMachineAlreadyExists", message)
        );
        let mut record = present.unwrap_or(new);
        if asked.publish {
            record.publish(asked.version_description)?;
        }
        Ok(record)
    };
    let created = async move { context.deployer.change_workflow(&name, unless_there).await };
    let record = &detached(created).await?.record;
    Ok(Answer(json!({
        "stateMachineArn": arn::of_machine(&caller.principal, record),
        "creationDate": seconds(record.created),
        "stateMachineVersionArn": versions::latest_arn(&caller, record).filter(|_| asked.publish),
    })))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Update {
    state_machine_arn: String,
    definition: Option<String>,
    role_arn: Option<String>,
    logging_configuration: Option<Object>,
    tracing_configuration: Option<Object>,
    encryption_configuration: Option<Object>,
    #[serde(default)]
    publish: bool,
    version_description: Option<String>,
}

pub async fn update(context: Context, caller: Caller, asked: Update) -> Reply {
    let name = arn::machine_name(&context, &caller.principal, &asked.state_machine_arn)?;
    check_description(asked.publish, asked.version_description.as_deref())?;
    let role = asked.role_arn.map(checked_role).transpose()?;
    refuse_kms(asked.encryption_configuration.as_ref())?;
    let configurations = [asked.logging_configuration, asked.tracing_configuration];
    let configures =
        configurations.iter().any(Option::is_some) || asked.encryption_configuration.is_some();
    if asked.definition.is_none() && role.is_none() && !configures {
        let message = "give a definition, a role or a configuration to update";
        return Err(StatesError::new("MissingRequiredParameter", message));
    }
    let revise = move |present: Option<WorkflowRecord>| -> Result<_, StatesError> {
        let old = present.ok_or_else(|| arn::no_machine(&asked.state_machine_arn))?;
        let mut record = old.clone();
        record.definition = asked.definition.unwrap_or(record.definition);
        record.role = role.or(record.role);
        configure(&mut record, configurations)?;
        record.revise_if_changed(&old);
        if asked.publish {
            record.publish(asked.version_description)?;
        }
        Ok(record)
    };
    let updated = async move { context.deployer.change_workflow(&name, revise).await };
    let record = &detached(updated).await?.record;
    Ok(Answer(json!({
        "updateDate": seconds(record.updated),
        "revisionId": record.revision,
        "stateMachineVersionArn": versions::latest_arn(&caller, record).filter(|_| asked.publish),
    })))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Named {
    state_machine_arn: String,
    #[serde(default)]
    included_data: Included,
}

pub async fn describe(context: Context, caller: Caller, asked: Named) -> Reply {
    let arn = &asked.state_machine_arn;
    let (entry, qualifier) = arn::machine(&context, &caller.principal, arn)?;
    let number = qualifier
        .map(|_| arn::version(&context, &caller.principal, arn))
        .transpose()?;
    let (record, _) = entry
        .record
        .qualified(qualifier, 0)
        .ok_or_else(|| arn::no_machine(arn))?;
    let mut shown = show(&caller.principal, &record, &asked.included_data);
    shown["status"] = json!("ACTIVE");
    shown["creationDate"] = json!(seconds(record.created));
    if let Some((number, version)) =
        number.and_then(|it| entry.record.published.versions.get_key_value(&it.1))
    {
        shown["stateMachineArn"] = json!(arn::qualified(&caller.principal, &record, number));
        shown["creationDate"] = json!(seconds(version.created));
        shown["description"] = json!(version.description);
    }
    Ok(Answer(shown))
}

/// As on AWS, deleting a state machine that does not exist succeeds.
pub async fn delete(context: Context, caller: Caller, asked: Named) -> Reply {
    let name = arn::machine_name(&context, &caller.principal, &asked.state_machine_arn)?;
    match detached(async move { context.delete_workflow(&name).await }).await {
        Err(error) if error.kind != ErrorKind::NotFound => Err(error.into()),
        _ => Ok(Answer(json!({}))),
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Listing {
    pub max_results: Option<usize>,
    pub next_token: Option<String>,
}

pub async fn list(context: Context, caller: Caller, asked: Listing) -> Reply {
    let page = Page::new("stateMachines", asked.max_results, asked.next_token)?;
    let after = page.after.clone().map(Into::into);
    let entries = context.registry.workflows(&caller.principal);
    let rest = (entries.iter().map(|entry| &entry.record))
        .filter(|record| Some(&record.name) > after.as_ref())
        .map(|record| (record.name.to_string(), record));
    Ok(page.fill(rest, |record| {
        json!({
            "stateMachineArn": arn::of_machine(&caller.principal, record),
            "name": record.name.short,
            TYPE: settings(record)[TYPE],
            "creationDate": seconds(record.created),
        })
    }))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Validation {
    definition: String,
    max_results: Option<usize>,
    #[serde(rename = "type")]
    kind: Option<MachineType>,
    /// Ignored, because fcfaas reports every problem as an error.
    #[serde(rename = "severity")]
    _severity: Option<IgnoredAny>,
}

pub async fn validate(_: Context, _: Caller, asked: Validation) -> Reply {
    let of_type = asked.kind.unwrap_or(MachineType::Standard);
    let parse = move || {
        Ok(StateMachine::parse(&asked.definition)
            .and_then(|it| it.check_type(of_type).and(it.check_as_new()))
            .err())
    };
    let faulty = blocking(parse).await.context("cannot check it")?;
    let problems = faulty.map(|it| it.problems).unwrap_or_default();
    let most = asked.max_results.filter(|&it| it > 0);
    let most = most.unwrap_or(MAX_DIAGNOSTICS).min(MAX_DIAGNOSTICS);
    Ok(Answer(json!({
        "result": if problems.is_empty() { "OK" } else { "FAIL" },
        "diagnostics": Vec::from_iter(problems.iter().take(most).map(diagnostic)),
        "truncated": problems.len() > most,
    })))
}

fn diagnostic(problem: &Problem) -> Value {
    let state = problem.state.iter().map(|state| format!("/States/{state}"));
    let field = problem.field.iter().map(|field| format!("/{field}"));
    let location: String = state.chain(field).collect();
    without_nulls(json!({
        "severity": "ERROR",
        "code": problem.code,
        "message": problem.message,
        "location": Some(location).filter(|it| !it.is_empty()),
    }))
}

/// The fields that DescribeStateMachine and DescribeStateMachineForExecution have in common.
pub fn show(principal: &Principal, record: &WorkflowRecord, included: &Included) -> Value {
    let mut shown = settings(record);
    shown["stateMachineArn"] = json!(arn::of_machine(principal, record));
    shown["name"] = json!(record.name.short);
    shown["roleArn"] = json!(record.role_arn());
    shown["revisionId"] = json!(record.revision);
    shown["definition"] = match included {
        Included::AllData => json!(record.definition),
        Included::MetadataOnly => json!("{}"),
    };
    shown
}

/// The state machine's type and configurations, with defaults for anything that was never given.
fn settings(record: &WorkflowRecord) -> Value {
    let mut settings = json!({
        TYPE: MachineType::Express,
        LOGGING: {"level": "OFF", "includeExecutionData": record.records_data},
        TRACING: {"enabled": false},
    });
    overlay(&mut settings, &record.shown);
    // An older record may name a KMS key, which has never been used.
    settings[ENCRYPTION] = without_kms();
    settings
}

/// Stores whichever of the logging and tracing configurations are given.
fn configure(record: &mut WorkflowRecord, given: [Option<Object>; 2]) -> Reply<()> {
    if let [Some(logging), ..] = &given {
        let includes_data = logging.get("includeExecutionData");
        record.records_data = includes_data
            .map_or(Some(false), Value::as_bool)
            .ok_or_else(|| {
                let message = "includeExecutionData must be true or false";
                StatesError::new("InvalidLoggingConfiguration", message)
            })?;
    }
    for (key, configuration) in [LOGGING, TRACING].into_iter().zip(given) {
        if let Some(configuration) = configuration {
            record
                .shown
                .insert(key.to_owned(), checked(key, configuration)?);
        }
    }
    Ok(())
}

/// The only encryption configuration that there is.
pub fn without_kms() -> Value {
    json!({TYPE: "AWS_OWNED_KEY"})
}

/// To accept a key would suggest that data is encrypted with it, and that disabling it locks the data.
pub fn refuse_kms(encryption: Option<&Object>) -> Reply<()> {
    let is_default = |(field, value): (&String, &Value)| match field.as_str() {
        TYPE => *value == without_kms()[TYPE],
        _ => value.is_null() || value == "",
    };
    let message = "fcfaas encrypts nothing with KMS; leave out encryptionConfiguration, or give \
        only the type AWS_OWNED_KEY";
    ensure!(
        encryption.into_iter().flatten().all(is_default),
        StatesError::new("InvalidEncryptionConfiguration", message)
    );
    Ok(())
}

/// A configuration that is small enough to store.
fn checked(key: &str, configuration: Object) -> Reply<Value> {
    let configuration = Value::Object(configuration);
    ensure!(
        configuration.to_string().len() <= MAX_SHOWN_BYTES,
        StatesError::invalid(format!("{key} can have at most {MAX_SHOWN_BYTES} bytes"))
    );
    Ok(configuration)
}

pub fn checked_role(role: String) -> Reply<String> {
    let fits = (1..=256).contains(&role.chars().count());
    let refusal = || StatesError::new("InvalidArn", "roleArn must have from 1 to 256 characters");
    fits.then_some(role).ok_or_else(refusal)
}

fn check_description(publish: bool, description: Option<&str>) -> Reply<()> {
    let message = "a versionDescription needs publish to be true";
    ensure!(
        publish || description.is_none_or(str::is_empty),
        StatesError::invalid(message)
    );
    Ok(())
}
