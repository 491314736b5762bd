//! The policies of layers. They are stored, but share a layer with no other tenant.

use axum::Json;
use axum::extract::Path;
use axum::http::StatusCode;
use fcfaas_model::error::Outdated;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Reply, permissions, without_nulls};
use crate::extract::{Caller, Input, Parameters};
use crate::{Context, run_detached};

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "PascalCase")]
pub(super) struct Permission {
    statement_id: String,
    action: String,
    principal: String,
    organization_id: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Expected {
    revision_id: Option<String>,
}

impl Expected {
    fn check(&self, statements: &[Value]) -> Result<(), Outdated> {
        Outdated::check(
            self.revision_id.as_deref(),
            &permissions::revision(statements),
        )
    }
}

impl Permission {
    fn statement(self, resource: &str) -> Value {
        let principal = match self.principal.as_str() {
            "*" => json!("*"),
            arn if arn.starts_with("arn:") => json!({"AWS": arn}),
            account => json!({"AWS": format!("arn:aws:iam::{account}:root")}),
        };
        let of_organisation = |id| json!({"StringEquals": {"aws:PrincipalOrgID": id}});
        without_nulls(json!({
            "Sid": self.statement_id,
            "Effect": "Allow",
            "Principal": principal,
            "Action": self.action,
            "Resource": resource,
            "Condition": self.organization_id.map(of_organisation),
        }))
    }
}

pub(super) async fn add(
    context: Context,
    caller: Caller,
    Path((name, number)): Path<(String, u32)>,
    Parameters(expected): Parameters<Expected>,
    Input(permission): Input<Permission>,
) -> Reply<(StatusCode, Json<Value>)> {
    let name = caller.layer(&name)?;
    let add = move |all: &mut Vec<Value>, arn: &str| {
        expected.check(all)?;
        permissions::insert(all, permission.statement(arn))
    };
    let added = run_detached(async move { context.layers.edit_policy(&name, number, add).await });
    Ok((StatusCode::CREATED, Json(added.await?)))
}

pub(super) async fn get(
    context: Context,
    caller: Caller,
    Path((name, number)): Path<(String, u32)>,
) -> Reply {
    let layer = context
        .layers
        .with_version(&caller.layer(&name)?, number)
        .await?;
    permissions::show(layer.permissions.get(&number))
}

pub(super) async fn remove(
    context: Context,
    caller: Caller,
    Path((name, number, id)): Path<(String, u32, String)>,
    Parameters(expected): Parameters<Expected>,
) -> Reply<StatusCode> {
    let name = caller.layer(&name)?;
    let remove = move |all: &mut Vec<Value>, _: &str| {
        expected.check(all)?;
        permissions::take_out(all, &id)
    };
    run_detached(async move { context.layers.edit_policy(&name, number, remove).await }).await?;
    Ok(StatusCode::NO_CONTENT)
}
