//! AWS Signature Version 4. A request is verified by signing it again with AWS's own signer.

use std::collections::HashMap;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use aws_credential_types::Credentials;
use aws_sigv4::http_request::{
    SignableBody, SignableRequest, SignatureLocation, SigningInstructions, SigningSettings, sign,
};
use aws_sigv4::sign::v4;
use axum::http::request::Parts;
use axum::http::{HeaderName, HeaderValue, Uri, header};
use fcfaas_model::catalog::{DEFAULT_REGION, check_name_of};
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

pub const BODY_HASH: &str = "x-amz-content-sha256";
const ALGORITHM: &str = "AWS4-HMAC-SHA256";
/// The limit on a client's clock error, and so on how long a request can be replayed.
const SKEW: Duration = Duration::from_secs(300);
const LONGEST_EXPIRY: Duration = Duration::from_secs(7 * 86_400);
/// The parameters of a presigned URL that the signer adds itself.
const PRESIGNED: [&str; 6] = [
    "Algorithm",
    "Credential",
    "Date",
    "Expires",
    "Signature",
    "SignedHeaders",
];

const MAX_HEADERS: usize = 64;
const MAX_URI_BYTES: usize = 16 * 1024;
/// These headers change what a request does, so a signature must cover any that are present.
const MUST_BE_SIGNED: [&str; 6] = [
    "host",
    "x-amz-client-context",
    "x-amz-invocation-type",
    "x-amz-log-type",
    "x-amz-target",
    "x-amz-tenant-id",
];

/// The signature details that a request states, not yet verified.
pub struct Claim {
    pub key_id: String,
    pub region: String,
    service: String,
    time: SystemTime,
    signed_headers: String,
    signature: String,
    /// Set for a presigned URL.
    expires: Option<Duration>,
}

impl Claim {
    fn new(key_id: &str) -> Self {
        Self {
            key_id: key_id.to_owned(),
            region: DEFAULT_REGION.to_owned(),
            service: "lambda".to_owned(),
            time: SystemTime::now(),
            signed_headers: String::new(),
            signature: String::new(),
            expires: None,
        }
    }

    /// `None` if the request has no signature, or a malformed signature.
    pub fn of(parts: &Parts) -> Option<Self> {
        let text = |name: &str| parts.headers.get(name)?.to_str().ok();
        let mut fields = HashMap::new();
        if let Some(listed) =
            text(header::AUTHORIZATION.as_str()).and_then(|it| it.strip_prefix(ALGORITHM))
        {
            let pairs = listed
                .split(',')
                .filter_map(|pair| pair.trim().split_once('='));
            let pairs = pairs
                .filter(|(name, _)| *name != "Expires")
                .chain([("Date", text("x-amz-date")?)]);
            fields.extend(pairs.map(|(name, value)| (name.to_owned(), value.to_owned())));
        } else {
            let pairs = form_urlencoded::parse(parts.uri.query()?.as_bytes());
            fields.extend(pairs.filter_map(|(name, value)| {
                Some((name.strip_prefix("X-Amz-")?.to_owned(), value.into()))
            }));
            fields.get("Expires")?;
        }
        let scope: Vec<_> = fields.get("Credential")?.split('/').collect();
        let [
            key_id,
            _date,
            region,
            service @ ("lambda" | "scheduler" | "states"),
            "aws4_request",
        ] = scope[..]
        else {
            return None;
        };
        check_name_of("region", region).ok()?;
        let time = DateTime::strptime("%Y%m%dT%H%M%SZ", fields.get("Date")?).ok()?;
        let expires = fields
            .get("Expires")
            .map(|it| it.parse().map(Duration::from_secs));
        Some(Self {
            key_id: key_id.to_owned(),
            region: region.to_owned(),
            service: service.to_owned(),
            time: TimeZone::UTC.to_timestamp(time).ok()?.try_into().ok()?,
            signed_headers: fields.get("SignedHeaders")?.clone(),
            signature: fields.get("Signature")?.clone(),
            expires: expires.transpose().ok()?,
        })
    }

    pub fn is_current(&self, now: SystemTime) -> bool {
        let lifetime = self.expires.map_or(SKEW, |it| it.min(LONGEST_EXPIRY));
        self.time <= now + SKEW && now <= self.time + lifetime
    }

    /// Whether signing the request and `body_hash` with `secret` gives the claimed signature.
    pub fn holds(&self, parts: &Parts, body_hash: &str, secret: &str) -> bool {
        let expected = || {
            let names = Vec::from_iter(self.signed_headers.split(';').take(MAX_HEADERS + 1));
            is_plain(parts, &names).then_some(())?;
            let mut headers = Vec::new();
            for name in &names {
                parts.headers.get(*name)?;
                for value in parts.headers.get_all(*name) {
                    headers.push((*name, str::from_utf8(value.as_bytes()).ok()?));
                }
            }
            let is_added = |pair: &&str| {
                let name = pair.split('=').next();
                let name = name.and_then(|name| name.strip_prefix("X-Amz-"));
                self.expires.is_some() && name.is_some_and(|name| PRESIGNED.contains(&name))
            };
            let query = parts.uri.query().unwrap_or_default().split('&');
            let query: Vec<_> = query.filter(|pair| !is_added(pair)).collect();
            let url = format!("http://signed{}?{}", parts.uri.path(), query.join("&"));
            self.sign(parts.method.as_str(), &url, &headers, body_hash, secret)
                .ok()
        };
        expected().is_some_and(|(_, it)| it.as_bytes().ct_eq(self.signature.as_bytes()).into())
    }

    fn sign(
        &self,
        method: &str,
        url: &str,
        headers: &[(&str, &str)],
        body_hash: &str,
        secret: &str,
    ) -> Result<(SigningInstructions, String)> {
        let mut settings = SigningSettings::default();
        settings.excluded_headers = None;
        settings.expires_in = self.expires;
        if self.expires.is_some() {
            settings.signature_location = SignatureLocation::QueryParams;
        }
        let identity = Credentials::new(&self.key_id, secret, None, None, "fcfaas").into();
        let signer = v4::SigningParams::builder()
            .identity(&identity)
            .region(&self.region);
        let signer = signer
            .name(&self.service)
            .time(self.time)
            .settings(settings)
            .build()?;
        let body = SignableBody::Precomputed(body_hash.to_owned());
        // The signer panics unless the URL is a valid URI with a host.
        url.parse::<Uri>()?
            .authority()
            .context("the URL has no host")?;
        let request = SignableRequest::new(method, url, headers.iter().copied(), body)?;
        Ok(sign(request, &signer.into())?.into_parts())
    }
}

/// Whether a request is cheap to sign, and means the same to the signer as to the router.
fn is_plain(parts: &Parts, signed: &[&str]) -> bool {
    let (path, query) = (parts.uri.path(), parts.uri.query().unwrap_or_default());
    let is_covered = |name: &&str| signed.contains(name) || !parts.headers.contains_key(*name);
    signed.len() <= MAX_HEADERS
        && signed.is_sorted_by(|a, b| a < b)
        && !signed.iter().any(|name| name.contains(char::is_uppercase))
        && MUST_BE_SIGNED.iter().all(is_covered)
        && path.len() + query.len() <= MAX_URI_BYTES
        && !path
            .split('/')
            .any(|segment| segment == "." || segment == "..")
}

/// A URL, signed with this key, that anyone can `GET` for ten minutes.
pub fn presign(url: &str, key_id: &str, secret: &str) -> Result<String> {
    let claim = Claim {
        expires: Some(Duration::from_secs(600)),
        ..Claim::new(key_id)
    };
    let (added, _) = claim.sign("GET", url, &[], &hash(b""), secret)?;
    let mut query = form_urlencoded::Serializer::new(String::new());
    let query = query.extend_pairs(added.params()).finish();
    Ok(format!("{url}?{query}"))
}

pub fn hash(body: &[u8]) -> String {
    hex::encode(Sha256::digest(body))
}

pub fn sign_request(
    request: &mut reqwest::blocking::Request,
    key_id: &str,
    secret: &str,
) -> Result<()> {
    let body = request.body().map_or(Some(&[][..]), |body| body.as_bytes());
    let body_hash = hash(body.context("a streamed body cannot be signed")?);
    request
        .headers_mut()
        .insert(BODY_HASH, HeaderValue::try_from(&body_hash)?);
    let claim = Claim::new(key_id);
    let headers = request
        .headers()
        .iter()
        .filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?)));
    let (method, url) = (request.method().as_str(), request.url().as_str());
    let (added, _) = claim.sign(method, url, &Vec::from_iter(headers), &body_hash, secret)?;
    for (name, value) in added.headers() {
        request
            .headers_mut()
            .insert(HeaderName::try_from(name)?, value.try_into()?);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn signed(path: &str) -> Parts {
        let url = format!("http://localhost:9001{path}").parse().unwrap();
        let mut request = reqwest::blocking::Request::new(reqwest::Method::GET, url);
        sign_request(&mut request, "KEY", "secret").unwrap();
        let uri = &request.url().as_str()["http://localhost:9001".len()..];
        let (mut parts, ()) = axum::http::Request::get(uri).body(()).unwrap().into_parts();
        parts.headers = request.headers().clone();
        parts
            .headers
            .insert("host", "localhost:9001".parse().unwrap());
        parts
    }

    #[test]
    fn a_signature_holds_only_for_its_own_request_key_and_time() {
        let (mut parts, empty, now) = (signed("/f/a%3A1?b=%24&a=1"), hash(b""), SystemTime::now());
        let claim = Claim::of(&parts).unwrap();
        assert!(claim.holds(&parts, &empty, "secret") && claim.is_current(now));
        assert!(!claim.is_current(now + 2 * SKEW) && !claim.is_current(now - 2 * SKEW));
        assert!(
            !claim.holds(&parts, &empty, "other") && !claim.holds(&parts, &hash(b"x"), "secret")
        );
        let altered = |change: &dyn Fn(&mut Parts)| {
            let mut parts = parts.clone();
            change(&mut parts);
            claim.holds(&parts, &empty, "secret")
        };
        for uri in [
            "/f/a%3A1?b=%24&a=2",
            "/g/../f/a%3A1?b=%24&a=1",
            &format!("/f?{}", ":".repeat(60_000)),
        ] {
            assert!(!altered(&|parts| parts.uri = uri.parse().unwrap()));
        }
        assert!(!altered(&|parts| drop(
            parts.headers.insert("x-amz-tenant-id", 1.into())
        )));
        parts.uri = format!("/f?{}", ":".repeat(60_000)).parse().unwrap();
        let presigned = Claim {
            expires: Some(SKEW),
            ..claim
        };
        assert!(!presigned.holds(&parts, &empty, "secret"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn no_claim_causes_a_panic(
            path in "(/[a-z.%0-9:]{0,4}){1,4}(\\?[a-z=&%0-9+]{0,9})?",
            names in "(host|x-amz-date|[a-zA-Z é]{0,3})(;(host|authorization|[a-z]{0,2})){0,3}",
            date in "(2026|0000|9999|-001)[01][12][012]1T000000Z",
            expires in prop::option::of(any::<u64>()),
        ) {
            let mut parts = signed(&path);
            let mut claim = Claim::of(&parts).unwrap();
            parts.headers.insert("x-amz-date", date.parse().unwrap());
            claim = Claim::of(&parts).unwrap_or(claim);
            (claim.signed_headers, claim.expires) = (names, expires.map(Duration::from_secs));
            prop_assert!(!(claim.is_current(SystemTime::now()) && claim.holds(&parts, "", "secret")));
        }
    }
}
