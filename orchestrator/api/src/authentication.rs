//! Checks a request's signature, and finds the tenant or operator that the request acts for.

use std::time::SystemTime;

use axum::body::{Body, Bytes};
use axum::extract::Request;
use axum::http::request::Parts;
use axum::http::{Method, StatusCode};
use fcfaas_control::keys::KEY_PREFIX;
use fcfaas_model::principal::Principal;
use fcfaas_package::MAX_IMAGE_BYTES;
use fcfaas_protocol::MAX_REQUEST_BYTES;
use fcfaas_vmm::background::blocking;

use super::bodies::Sender;
use super::error::ApiError;
use super::extract::{AlreadyRead, UPLOAD};
use super::local_users::LocalUser;
use super::states;
use crate::Daemon;
use crate::signature::{BODY_HASH, Claim, hash};

const UNSIGNED: &str = "UNSIGNED-PAYLOAD";
/// Bodies over this many bytes are hashed on another thread, so as not to delay other requests.
const HASHED_IN_PLACE: usize = 64 * 1024;

/// Returns the request with its [`Principal`] added to its extensions.
pub(super) async fn authenticate(daemon: &Daemon, request: Request) -> Result<Request, ApiError> {
    let (mut parts, mut body) = request.into_parts();
    let keys = daemon.keys.current();
    let Some(keys) = &*keys else {
        // Accepting an fcfaas key here would let its owner believe that the daemon requires keys.
        if Claim::of(&parts).is_some_and(|claim| claim.key_id.starts_with(KEY_PREFIX)) {
            let message =
                "this daemon has no keys; was the request's key made for another --state-dir?";
            return Err(unrecognised(message));
        }
        let Some(LocalUser::Operator) = parts.extensions.get() else {
            return Err(ApiError::access_denied(&LocalUser::refusal()));
        };
        parts.extensions.insert(Principal::Operator);
        return Ok(Request::from_parts(parts, body));
    };
    let stated_hash = parts.headers.get(BODY_HASH).and_then(|it| it.to_str().ok());
    // The checks that do not need the body.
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
            return Err(unrecognised("the access key is unknown or revoked"));
        };
        if !claim.is_current(SystemTime::now()) {
            return Err(invalid("Signature expired; check the client's clock"));
        }
        stated_hash.map_or(Ok(()), |hash| check(&claim, &parts, hash, secret))?;
        Ok((claim, key.principal(), secret))
    };
    let (claim, principal, secret) = check_head()?;
    if stated_hash != Some(UNSIGNED) {
        let path = parts.uri.path();
        let limit = match parts.method {
            _ if path.ends_with("invocations") => MAX_REQUEST_BYTES,
            _ if path == "/" || path.starts_with("/fcfaas/v1/workflows") => states::MAX_BODY_BYTES,
            Method::PUT if stated_hash.is_some() && path.starts_with("/fcfaas/v1/functions/") => {
                usize::try_from(MAX_IMAGE_BYTES).unwrap_or(usize::MAX)
            }
            _ => UPLOAD,
        };
        let mut sender = Sender::of(&parts.extensions, &parts.uri);
        if sender.tenant.is_empty() {
            principal.tenant().clone_into(&mut sender.tenant);
        }
        let bytes = daemon.bodies.read(&sender, body, limit).await?;
        let found = hash_of(bytes.clone()).await?;
        if stated_hash != Some(&found) {
            check(&claim, &parts, &found, secret)?;
        }
        parts.extensions.insert(AlreadyRead(bytes));
        body = Body::empty();
    }
    parts.extensions.insert(principal);
    Ok(Request::from_parts(parts, body))
}

async fn hash_of(body: Bytes) -> fcfaas_model::Result<String> {
    match body.len() {
        ..=HASHED_IN_PLACE => Ok(hash(&body)),
        _ => blocking(move || Ok(hash(&body))).await,
    }
}

fn check(claim: &Claim, parts: &Parts, body_hash: &str, secret: &str) -> Result<(), ApiError> {
    match claim.holds(parts, body_hash, secret) {
        true => Ok(()),
        false => Err(invalid(
            "the signature does not match; check the secret key",
        )),
    }
}

fn unrecognised(message: &str) -> ApiError {
    refusal("UnrecognizedClientException", message)
}

fn invalid(message: &str) -> ApiError {
    refusal("InvalidSignatureException", message)
}

fn refusal(kind: &'static str, message: &str) -> ApiError {
    ApiError::new(StatusCode::FORBIDDEN, kind, message)
}
