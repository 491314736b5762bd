//! From a request's signature to whom it acts for.

use std::time::SystemTime;

use axum::body::{Body, Bytes};
use axum::extract::Request;
use axum::http::StatusCode;
use axum::http::request::Parts;
use fcfaas_package::MAX_IMAGE_BYTES;

use super::error::ApiError;
use super::extract::{UPLOAD, discard_body, read_body};
use crate::access::Principal;
use crate::access::signature::{BODY_HASH, Claim, hash};
use crate::background::blocking;
use crate::service::Service;

const UNSIGNED: &str = "UNSIGNED-PAYLOAD";
/// A larger body would hold up other requests while it is hashed.
const HASHED_IN_PLACE: usize = 64 * 1024;

/// Gives the request back with its [`Principal`] among its extensions.
pub(super) async fn authenticate(service: &Service, request: Request) -> Result<Request, ApiError> {
    let (mut parts, mut body) = request.into_parts();
    let keys = service.keys.current();
    let Some(keys) = &*keys else {
        parts.extensions.insert(Principal::Operator);
        return Ok(Request::from_parts(parts, body));
    };
    let stated_hash = parts.headers.get(BODY_HASH).and_then(|it| it.to_str().ok());
    // All that can be checked without the body is, so that a stranger's is never kept.
    let check_head = || {
        let claim = Claim::of(&parts).ok_or_else(|| {
            refusal(
                "MissingAuthenticationTokenException",
                "this daemon takes only requests that are signed with an access key; for its \
                 commands, set FCFAAS_ACCESS_KEY_ID and FCFAAS_SECRET_ACCESS_KEY",
            )
        })?;
        let key = keys.get(&claim.key_id);
        let Some((key, secret)) = key.and_then(|key| Some((key, key.secret.as_deref()?))) else {
            return Err(refusal(
                "UnrecognizedClientException",
                "the access key is unknown or revoked",
            ));
        };
        if !claim.is_current(SystemTime::now()) {
            return Err(refusal(
                "InvalidSignatureException",
                "Signature expired; check the client's clock",
            ));
        }
        stated_hash.map_or(Ok(()), |hash| check(&claim, &parts, hash, secret))?;
        Ok((claim, key.principal(), secret))
    };
    let (claim, principal, secret) = match check_head() {
        Ok(checked) => checked,
        Err(refusal) => {
            discard_body(body.into_data_stream()).await;
            return Err(refusal);
        }
    };
    if stated_hash != Some(UNSIGNED) {
        let largest = usize::try_from(MAX_IMAGE_BYTES).unwrap_or(usize::MAX);
        let bytes = read_body(service, body, stated_hash.map_or(UPLOAD, |_| largest)).await?;
        let found = hash_of(bytes.clone()).await?;
        if stated_hash != Some(&found) {
            check(&claim, &parts, &found, secret)?;
        }
        body = Body::from(bytes);
    }
    parts.extensions.insert(principal);
    Ok(Request::from_parts(parts, body))
}

async fn hash_of(body: Bytes) -> anyhow::Result<String> {
    match body.len() {
        ..=HASHED_IN_PLACE => Ok(hash(&body)),
        _ => blocking(move || Ok(hash(&body))).await,
    }
}

fn check(claim: &Claim, parts: &Parts, body_hash: &str, secret: &str) -> Result<(), ApiError> {
    let wrong = || {
        refusal(
            "InvalidSignatureException",
            "the signature does not match; check the secret key",
        )
    };
    claim
        .holds(parts, body_hash, secret)
        .then_some(())
        .ok_or_else(wrong)
}

fn refusal(kind: &'static str, message: &str) -> ApiError {
    ApiError::new(StatusCode::FORBIDDEN, kind, message)
}
