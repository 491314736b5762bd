//! Extracts the deployed workflow that a route's path names.

use std::sync::Arc;

use axum::extract::{FromRequestParts, Path};
use axum::http::request::Parts;
use fcfaas_control::registry::WorkflowEntry;
use fcfaas_model::principal::Principal;

use crate::Context;
use crate::error::ApiError;

pub struct Deployed(pub Arc<WorkflowEntry>);

impl FromRequestParts<Context> for Deployed {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, context: &Context) -> Result<Self, ApiError> {
        let path = Path::<String>::from_request_parts(parts, context).await;
        let Path(text) = path.map_err(ApiError::invalid_parameter)?;
        let principal = Principal::from_request_parts(parts, context).await?;
        let daemon = &context.daemon;
        let find = || {
            let name = daemon.registry.locate_workflow(&principal, &text)?;
            Ok(Self(daemon.registry.workflow(&name)?))
        };
        daemon.cluster.find_anywhere(find).await
    }
}
