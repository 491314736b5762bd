//! The Lambda operations that fcfaas does not support, listed so that a refusal can name them.

use axum::extract::OriginalUri;
use axum::http::{Method, StatusCode};

use crate::error::ApiError;

/// Each line has an operation's name, its method, and its path after the API version's date.
const OPERATIONS: &str = "\
CancelDurableExecutionJob POST functions/*/durable-execution-jobs/cancel
CheckpointDurableExecution POST durable-executions/*/checkpoint
CreateCapacityProvider POST capacity-providers
CreateCodeSigningConfig POST code-signing-configs
CreateLayer POST layers
DeleteCapacityProvider DELETE capacity-providers/*
DeleteCodeSigningConfig DELETE code-signing-configs/*
DeleteDurableExecution DELETE durable-executions/*
DeleteFunctionCodeSigningConfig DELETE functions/*/code-signing-config
DeleteLayer DELETE layers/*
DeleteResourcePolicy DELETE resource-policy/*
GetAccountSettings GET account-settings
GetCapacityProvider GET capacity-providers/*
GetCodeSigningConfig GET code-signing-configs/*
GetDurableExecution GET durable-executions/*
GetDurableExecutionHistory GET durable-executions/*/history
GetDurableExecutionJob GET functions/*/durable-execution-jobs/job
GetDurableExecutionState GET durable-executions/*/state
GetFunctionScalingConfig GET functions/*/function-scaling-config
GetLayer GET layers/*
GetResourcePolicy GET resource-policy/*
InvokeAsync POST functions/*/invoke-async
ListCapacityProviders GET capacity-providers
ListCodeSigningConfigs GET code-signing-configs
ListDurableExecutionJobs GET functions/*/durable-execution-jobs
ListDurableExecutionsByFunction GET functions/*/durable-executions
ListFunctionVersionsByCapacityProvider GET capacity-providers/*/function-versions
ListFunctionsByCodeSigningConfig GET code-signing-configs/*/functions
PauseDurableExecution POST durable-executions/*/pause
PutFunctionCodeSigningConfig PUT functions/*/code-signing-config
PutFunctionScalingConfig PUT functions/*/function-scaling-config
PutResourcePolicy PUT resource-policy/*
ResumeDurableExecution POST durable-executions/*/resume
SendDurableExecutionCallbackFailure POST durable-execution-callbacks/*/fail
SendDurableExecutionCallbackHeartbeat POST durable-execution-callbacks/*/heartbeat
SendDurableExecutionCallbackSuccess POST durable-execution-callbacks/*/succeed
StopDurableExecution POST durable-executions/*/stop
StopDurableExecutionsByFunction POST functions/*/durable-executions/stop
UpdateCapacityProvider PUT capacity-providers/*
UpdateCodeSigningConfig PUT code-signing-configs/*
UpdateLayer PUT layers/*";

pub async fn lacking(method: Method, OriginalUri(uri): OriginalUri) -> ApiError {
    let Some(name) = operation(method.as_str(), uri.path()) else {
        let message = format!("fcfaas has no operation {method} {}", uri.path());
        return ApiError::new(StatusCode::NOT_FOUND, "UnknownOperationException", message);
    };
    let advice = match name {
        "InvokeAsync" => "; use Invoke with the invocation type Event",
        "CreateLayer" => "; use PublishLayerVersion",
        "PutResourcePolicy" => "; use AddPermission",
        _ => "",
    };
    let message = format!("fcfaas does not support {name}{advice}");
    ApiError::bad_request("UnsupportedOperationException", message)
}

fn operation(method: &str, path: &str) -> Option<&'static str> {
    let asked: Vec<_> = path.trim_matches('/').split('/').skip(1).collect();
    OPERATIONS.lines().find_map(|line| {
        let (name, route) = line.split_once(' ')?;
        let known: Vec<_> = route.strip_prefix(method)?.trim().split('/').collect();
        let fits = |(known, asked): (&&str, &&str)| *known == "*" || known == asked;
        (known.len() == asked.len() && known.iter().zip(&asked).all(fits)).then_some(name)
    })
}
