//! TestState. The state runs in a VM of its own, and its tasks in their functions' instances.

use std::sync::Arc;

use fcfaas_control::executions::End;
use fcfaas_engine::workflow::{Mode, Run};
use fcfaas_model::catalog::{WorkflowRecord, check_name_of, new_id};
use fcfaas_model::checks::check_json;
use fcfaas_model::{Error, ensure, require};
use fcfaas_protocol::MAX_REQUEST_BYTES;
use fcfaas_vmm::background::blocking;
use fcfaas_workflow::{StateMachine, Trial};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Map, Value, json};

use super::error::StatesError;
use super::executions::checked_failure;
use super::{Answer, Reply, machines};
use crate::extract::Caller;
use crate::workflows::{execute, transient_name};
use crate::{Context, detached};

/// The VM's own definition, which names no function.
const EMPTY: &str = r#"{"StartAt": "End", "States": {"End": {"Type": "Succeed"}}}"#;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Asked {
    definition: String,
    state_name: Option<String>,
    role_arn: Option<String>,
    input: Option<String>,
    variables: Option<String>,
    context: Option<String>,
    inspection_level: Option<Level>,
    mock: Option<Mock>,
    #[serde(default)]
    state_configuration: Configuration,
    /// Ignored, as only HTTP tasks have secrets.
    #[serde(rename = "revealSecrets")]
    _reveal_secrets: Option<IgnoredAny>,
}

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
enum Level {
    Info,
    Debug,
    Trace,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Mock {
    result: Option<String>,
    error_output: Option<MockedError>,
    /// Ignored, as a mock is not checked against its service's model.
    #[serde(rename = "fieldValidationMode")]
    _validation: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct MockedError {
    error: Option<String>,
    cause: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Configuration {
    #[serde(default)]
    retrier_retry_count: usize,
    #[serde(flatten)]
    unsupported: Map<String, Value>,
}

impl Asked {
    fn take_trial(&mut self) -> Reply<Trial> {
        if let Some(field) = self.state_configuration.unsupported.keys().next() {
            return Err(StatesError::lacking(&format!(
                "stateConfiguration.{field:.80}"
            )));
        }
        let input = self.input.take().unwrap_or_else(|| "{}".to_owned());
        check_json("the input", input.as_bytes())
            .map_err(|why| StatesError::new("InvalidExecutionInput", why))?;
        for (what, object) in [("variables", &self.variables), ("context", &self.context)] {
            let is_object = |it: &String| {
                check_json(what, it.as_bytes()).is_ok() && it.trim_start().starts_with('{')
            };
            ensure!(
                object.iter().all(is_object),
                StatesError::invalid(format!("{what} must be a JSON object"))
            );
        }
        let mock = match self.mock.take().map(|it| (it.result, it.error_output)) {
            None => None,
            Some((Some(result), None)) => {
                check_json("the mock's result", result.as_bytes()).map_err(StatesError::invalid)?;
                Some(Ok(result))
            }
            Some((None, Some(failed))) => Some(Err(checked_failure(failed.error, failed.cause)?)),
            Some(_) => {
                return Err(StatesError::invalid(
                    "a mock has either a result or an errorOutput",
                ));
            }
        };
        Ok(Trial {
            variables: self.variables.take(),
            context: self.context.take(),
            retries: self
                .state_configuration
                .retrier_retry_count
                .min(u32::MAX as usize),
            is_inspected: self
                .inspection_level
                .as_ref()
                .is_some_and(|it| *it != Level::Info),
            input,
            mock,
        })
    }
}

pub async fn test_state(context: Context, caller: Caller, mut asked: Asked) -> Reply {
    let trial = asked.take_trial()?;
    let input = serde_json::to_vec(&trial).map_err(Error::from)?;
    let too_large =
        format!("the input, variables and mock can have at most {MAX_REQUEST_BYTES} bytes");
    ensure!(
        input.len() <= MAX_REQUEST_BYTES,
        StatesError::invalid(too_large)
    );
    check_name_of("region", &caller.region).map_err(StatesError::invalid)?;
    let definition = blocking(move || {
        let definition =
            StateMachine::definition_of_state(&asked.definition, asked.state_name.as_deref())?;
        let machine = StateMachine::parse(&definition)?;
        match trial.mock {
            Some(_) => require!(
                machine.starts_with_work(),
                "only a Task, Map or Parallel state takes a mock"
            ),
            None => {
                require!(
                    !machine.has_callbacks(),
                    "a state that waits for a callback needs a mock"
                );
                machine.check_as_new()?;
            }
        }
        Ok(definition)
    });
    let host = WorkflowRecord::new(transient_name(&caller.principal), EMPTY.to_owned());
    let tested = WorkflowRecord {
        definition: definition.await?,
        revision: new_id(),
        region: caller.region,
        role: asked.role_arn.map(machines::checked_role).transpose()?,
        ..host.clone()
    };
    let deployer = context.deployer.clone();
    let entry = detached(async move { deployer.transient_workflow(host).await }).await?;
    let run = Run {
        name: new_id(),
        machine: Some(Arc::new(tested)),
        mode: Mode::Trial,
        input: input.into(),
        ..Run::default()
    };
    let _if_the_client_leaves = run.stop.clone().drop_guard();
    let End {
        output,
        error,
        cause,
        ..
    } = execute(context.daemon, entry, run).await?.0.into();
    let report = output.and_then(|it| serde_json::from_str(&it).ok());
    Ok(Answer(report.unwrap_or_else(
        || json!({"status": "FAILED", "error": error, "cause": cause}),
    )))
}
