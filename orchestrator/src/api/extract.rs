//! The parts of a request, with Lambda's errors for those that are wrong.

use std::time::Duration;

use anyhow::Result;
use axum::body::{Body, Bytes, HttpBody};
use axum::extract::{FromRequest, FromRequestParts, Query, RawPathParams, Request};
use axum::http::header;
use axum::http::request::Parts;
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use futures_util::StreamExt;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, timeout, timeout_at};

use super::Context;
use super::error::ApiError;
use crate::background::blocking;
use crate::catalog::{DEFAULT_REGION, Target, check_name_of};
use crate::refusal::Rejected;
use crate::service::Service;
use crate::spelling::reword;

/// How long a client may fall silent in the middle of a body.
const SILENCE: Duration = Duration::from_secs(30);
const SLOWEST_BYTES_PER_SECOND: f64 = 16_384.0;
const UNCHARGED: usize = 1 << 20;
/// How long the rest of an oversized body is read and dropped. Most clients read no
/// answer until they have sent it all, and would report a broken pipe instead.
const LINGER: Duration = Duration::from_secs(5);
/// Lambda's limit on a request that holds a zip.
pub const UPLOAD: usize = 70_167_211;
const SMALL: usize = 1 << 20;

/// A large body is read only as fast as the memory budget has room for it.
pub async fn read_body(service: &Service, body: Body, limit: usize) -> Result<Bytes, ApiError> {
    let stated = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
    let (mut pieces, mut whole) = (body.into_data_stream(), Vec::new());
    let (mut fits, mut deadline, mut charge) = (stated <= limit, Instant::now() + SILENCE, None);
    while fits {
        let piece = match timeout_at(deadline, pieces.next()).await {
            Ok(None) => return Ok(whole.into()),
            Ok(Some(Ok(piece))) => piece,
            Ok(Some(Err(_))) | Err(_) => {
                return Err(ApiError::invalid_content(
                    "the request did not arrive whole, or too slowly",
                ));
            }
        };
        if whole.is_empty() && piece.len() == stated {
            return Ok(piece);
        }
        let (before, after) = (whole.len(), whole.len() + piece.len());
        if before / UNCHARGED != after / UNCHARGED {
            // What has been read counts as the daemon's own. This is for its decoded copy.
            let charge = charge.get_or_insert_with(|| service.workshop.ledger.open());
            charge
                .grow_further_to(after as u64)
                .await
                .map_err(anyhow::Error::from)?;
        }
        let earned = Duration::from_secs_f64(piece.len() as f64 / SLOWEST_BYTES_PER_SECOND);
        deadline = (deadline + earned).min(Instant::now() + SILENCE);
        fits = after <= limit;
        // Pages that are reserved and not yet written cost nothing.
        whole.reserve(stated.saturating_sub(before));
        whole.extend_from_slice(&piece);
    }
    drop((whole, charge));
    let _ = timeout(LINGER, async {
        while let Some(Ok(_)) = pieces.next().await {}
    })
    .await;
    Err(ApiError::too_large(limit))
}

pub fn parse_json<T: DeserializeOwned>(body: &[u8]) -> Result<T, Rejected> {
    let body = if body.is_empty() { b"{}" } else { body };
    serde_json::from_slice(body).map_err(|error| Rejected::because(reword(&error.to_string())))
}

pub async fn decode_base64(text: String) -> Result<Vec<u8>> {
    let malformed = |error| Rejected::because(format!("the zip is not in base64: {error}"));
    blocking(move || Ok(BASE64.decode(text).map_err(malformed)?)).await
}

/// A JSON body of at most `LIMIT` bytes.
pub struct Input<T, const LIMIT: usize = SMALL>(pub T);

impl<T: DeserializeOwned + Send + 'static, const LIMIT: usize> FromRequest<Context>
    for Input<T, LIMIT>
{
    type Rejection = ApiError;

    async fn from_request(request: Request, context: &Context) -> Result<Self, ApiError> {
        let body = read_body(&context.service, request.into_body(), LIMIT).await?;
        Ok(Self(blocking(move || Ok(parse_json(&body)?)).await?))
    }
}

/// The query string.
pub struct Parameters<T>(pub T);

impl<S: Sync, T: DeserializeOwned> FromRequestParts<S> for Parameters<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        let Query(parameters) =
            Query::try_from_uri(&parts.uri).map_err(ApiError::invalid_parameter)?;
        Ok(Self(parameters))
    }
}

/// From the path's first parameter, and `?Qualifier=`.
impl<S: Send + Sync> FromRequestParts<S> for Target {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, ApiError> {
        #[derive(Deserialize)]
        struct Qualified {
            #[serde(rename = "Qualifier")]
            qualifier: Option<String>,
        }
        let Parameters(Qualified { qualifier }) =
            Parameters::from_request_parts(parts, state).await?;
        let path = RawPathParams::from_request_parts(parts, state).await;
        let path = path.map_err(ApiError::invalid_parameter)?;
        let (_, text) = path.iter().next().unwrap_or_default();
        Ok(Self::parse(text, qualifier.as_deref())?)
    }
}

/// How a client sees this daemon.
pub struct Caller {
    /// The one that it signed for.
    pub region: String,
    /// The host and port that it named.
    pub authority: String,
}

impl<S: Sync> FromRequestParts<S> for Caller {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        let text = |name| parts.headers.get(name)?.to_str().ok();
        Ok(Self {
            region: signer(parts).map_or(DEFAULT_REGION.to_owned(), |(_, region)| region),
            authority: text(header::HOST).unwrap_or("localhost").to_owned(),
        })
    }
}

/// The access key and the region that a request is signed for, in a header or in its query.
pub fn signer(parts: &Parts) -> Option<(String, String)> {
    let in_header = || {
        let authorization = parts.headers.get(header::AUTHORIZATION)?.to_str().ok()?;
        Some(
            authorization
                .strip_prefix("AWS4-")?
                .split_once("Credential=")?
                .1
                .into(),
        )
    };
    let in_query = || {
        let mut pairs = form_urlencoded::parse(parts.uri.query()?.as_bytes());
        Some(pairs.find(|(name, _)| name == "X-Amz-Credential")?.1)
    };
    let scope = in_header().or_else(in_query)?;
    let mut fields = scope.split('/').map(str::to_owned);
    Some((
        fields.next()?,
        fields
            .nth(1)
            .filter(|it| check_name_of("region", it).is_ok())?,
    ))
}
