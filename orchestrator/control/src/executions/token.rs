//! Task tokens. Each begins with its execution's address, and ends with a random secret.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use fcfaas_model::catalog::Name;

use super::record::ExecutionId;

/// As on AWS.
pub const MAX_TOKEN_BYTES: usize = 2048;

/// The start of each token of one execution.
pub fn prefix(workflow: &Name, id: &ExecutionId) -> String {
    BASE64.encode(format!("/{workflow}/{}", id.0)) + "."
}

/// The workflow and the execution that a token claims to be from.
pub fn address(token: &str) -> Option<(Name, ExecutionId)> {
    let address = String::from_utf8(BASE64.decode(token.split_once('.')?.0).ok()?).ok()?;
    let (workflow, id) = address.strip_prefix('/')?.split_once('/')?;
    Some((workflow.to_owned().into(), ExecutionId(id.to_owned())))
}

/// Whether a token from a guest is one of the execution that has this prefix.
pub fn has_prefix(token: &str, prefix: &str) -> bool {
    token.starts_with(prefix) && token.len() <= MAX_TOKEN_BYTES
}
