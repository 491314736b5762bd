//! Policy statements, which scripts add for URLs and triggers. They are stored, but grant nothing.

use axum::Json;
use axum::extract::Path;
use axum::http::StatusCode;
use fcfaas_model::catalog::Target;
use fcfaas_model::error::{Conflict, NotFound, Rejected};
use fcfaas_model::{Result, ensure};
use fcfaas_store::Digest;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{Reply, without_nulls};
use crate::Context;
use crate::extract::Input;

const MAX_POLICY_BYTES: usize = 20 * 1024;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Permission {
    statement_id: String,
    action: String,
    principal: String,
    source_arn: Option<String>,
    source_account: Option<String>,
    function_url_auth_type: Option<String>,
    invoked_via_function_url: Option<bool>,
    #[serde(rename = "PrincipalOrgID")]
    principal_org_id: Option<String>,
    event_source_token: Option<String>,
}

impl Permission {
    fn statement(self, resource: &str) -> Value {
        let mut conditions = Value::from(Map::new());
        let via_url = self.invoked_via_function_url.map(|it| it.to_string());
        let (token, auth_type) = (self.event_source_token, self.function_url_auth_type);
        for (test, key, value) in [
            ("Bool", "lambda:InvokedViaFunctionUrl", via_url),
            ("StringEquals", "aws:PrincipalOrgID", self.principal_org_id),
            ("StringEquals", "lambda:EventSourceToken", token),
            ("ArnLike", "AWS:SourceArn", self.source_arn),
            ("StringEquals", "AWS:SourceAccount", self.source_account),
            ("StringEquals", "lambda:FunctionUrlAuthType", auth_type),
        ] {
            if let Some(value) = value {
                conditions[test][key] = value.into();
            }
        }
        let principal = match self.principal.as_str() {
            "*" => json!("*"),
            service if service.contains('.') => json!({"Service": service}),
            account => json!({"AWS": account}),
        };
        without_nulls(json!({
            "Sid": self.statement_id,
            "Effect": "Allow",
            "Principal": principal,
            "Action": self.action,
            "Resource": resource,
            "Condition": (conditions != json!({})).then_some(conditions),
        }))
    }
}

pub(super) async fn add(
    context: Context,
    target: Target,
    Input(permission): Input<Permission>,
) -> Reply<(StatusCode, Json<Value>)> {
    let named = target.qualifier.clone();
    let edit = context.edit(&target, move |record, qualifier| {
        let statement = permission.statement(&record.arn(named.as_deref()));
        let all = record.permissions.entry(qualifier.to_owned()).or_default();
        insert(all, statement)
    });
    Ok((StatusCode::CREATED, Json(edit.await?.1)))
}

pub(super) async fn get(context: Context, target: Target) -> Reply {
    let entry = context.find(&target)?;
    show(entry.record.permissions.get(target.qualifier_or_latest()))
}

pub(super) async fn remove(
    context: Context,
    target: Target,
    Path((_, id)): Path<(String, String)>,
) -> Reply<StatusCode> {
    let edit = context.edit(&target, move |record, qualifier| {
        let all = record.permissions.entry(qualifier.to_owned()).or_default();
        take_out(all, &id)
    });
    edit.await.map(|_| StatusCode::NO_CONTENT)
}

/// Adds a statement to a policy, and returns Lambda's answer.
pub(super) fn insert(all: &mut Vec<Value>, statement: Value) -> Result<Value> {
    // Lambda's wording, which Terraform looks for.
    let id = statement["Sid"].as_str().unwrap_or_default();
    let taken = Conflict(format!("The statement id ({id}) provided already exists"));
    ensure!(all.iter().all(|it| it["Sid"] != id), taken);
    let text = statement.to_string();
    all.push(statement);
    ensure!(
        policy(all).len() <= MAX_POLICY_BYTES,
        Rejected::because("the policy would be over 20 KB")
    );
    Ok(json!({"Statement": text, "RevisionId": revision(all)}))
}

pub(super) fn take_out(all: &mut Vec<Value>, id: &str) -> Result<()> {
    let place = all.iter().position(|it| it["Sid"] == id);
    all.remove(place.ok_or(NotFound(format!("the policy has no statement {id:?}")))?);
    Ok(())
}

pub(super) fn show(all: Option<&Vec<Value>>) -> Reply {
    let all = all.filter(|all| !all.is_empty());
    let all = all.ok_or(NotFound("it has no policy".to_owned()))?;
    Ok(Json(
        json!({"RevisionId": revision(all), "Policy": policy(all)}),
    ))
}

pub(super) fn revision(statements: &[Value]) -> String {
    Digest::of(policy(statements).as_bytes()).to_string()
}

fn policy(statements: &[Value]) -> String {
    json!({"Version": "2012-10-17", "Id": "default", "Statement": statements}).to_string()
}
