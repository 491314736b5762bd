//! Runs executions, and routes the tasks that leave a workflow's VM.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use fcfaas_aws::{Caller, Parameters};
use fcfaas_engine::workflow::{Ran, Run, Task, TaskRunner};
use fcfaas_model::Result;
use fcfaas_model::catalog::Target;
use fcfaas_protocol::MAX_REQUEST_BYTES;
use fcfaas_protocol::workflow::{CallKind, CallOutcome};
use fcfaas_workflow::{Failure, Integration, ServiceCall};
use futures_util::future::BoxFuture;
use serde_json::Value;

use super::{ExecutionId, Executions, token};
use crate::registry::WorkflowEntry;

/// Enough for the largest input of a child execution, when it has been escaped.
const MAX_SERVICE_CALL_BYTES: usize = 2 * MAX_REQUEST_BYTES;

impl Executions {
    /// Runs an execution in an instance of the workflow, and stores nothing. It fails only if the
    /// execution could not run, or its instance was lost.
    pub async fn run(self: &Arc<Self>, entry: &WorkflowEntry, run: Run) -> Result<Ran> {
        self.invoker.execute(entry, run, self.clone()).await
    }

    async fn call_service(self: &Arc<Self>, task: Task) -> Result<Value, Failure> {
        let failure = |error, cause: String| Failure::new(Some(error), Some(&cause));
        if task.event.len() > MAX_SERVICE_CALL_BYTES {
            let cause =
                format!("The task's parameters have more than {MAX_SERVICE_CALL_BYTES} bytes.");
            return Err(failure("States.DataLimitExceeded", cause));
        }
        let call = serde_json::from_slice::<ServiceCall>(&task.event);
        let call = call.map_err(|error| failure("States.Runtime", error.to_string()))?;
        let (machine, tenant) = (&task.machine, &task.machine.name.tenant);
        if call.integration == Integration::StartExecution {
            let own = token::prefix(&machine.name, &ExecutionId(task.execution));
            if !call.token.iter().all(|it| token::has_prefix(it, &own)) {
                return Err(failure(
                    "States.Runtime",
                    "The task's token is not its own.".to_owned(),
                ));
            }
            return self.start_child(tenant, call, task.trace_id).await;
        }
        let role = call.role.unwrap_or_else(|| machine.role_arn());
        let credentials = self.services.keys_of(tenant, Some(&role));
        let credentials = credentials.map_err(|why| failure("States.Permissions", why.0))?;
        let caller = Caller {
            region: &machine.region,
            credentials: &credentials,
            arns: [machine.arn(), machine.execution_arn(&task.execution)],
        };
        let parameters = Parameters::parse(&call.parameters)?;
        self.services
            .aws
            .call(call.integration, parameters, &caller)
            .await
    }
}

impl TaskRunner for Executions {
    fn run(self: Arc<Self>, task: Task) -> BoxFuture<'static, (CallOutcome, Bytes)> {
        if task.call.kind != CallKind::Service {
            return Box::pin(async move { self.invoker.run_task(task).await });
        }
        Box::pin(async move {
            let returned = CallOutcome::Returned {
                request_id: String::new(),
                version: String::new(),
                duration: Duration::ZERO,
            };
            match self.call_service(task).await {
                Ok(result) => (returned, result.to_string().into()),
                Err(failure) => (
                    CallOutcome::Raised,
                    serde_json::to_vec(&failure).unwrap_or_default().into(),
                ),
            }
        })
    }

    fn revision_of(&self, target: &Target) -> Option<String> {
        let record = &self.registry.function(&target.name).ok()?.record;
        let id = record.resolve(target.qualifier.as_deref()).ok()?;
        Some(record.version(id).ok()?.revision.clone())
    }
}
