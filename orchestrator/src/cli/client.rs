use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use fcfaas_model::catalog::{Reference, parse_workflow};
use fcfaas_model::error::InitFailed;
use reqwest::blocking::{RequestBuilder, Response};
use reqwest::{Certificate, Method, StatusCode};
use serde::de::DeserializeOwned;

use fcfaas_api::signature::sign_request;
use fcfaas_api::wire::ErrorBody;

pub const WORKFLOWS: &str = "/fcfaas/v1/workflows";

/// The failure of a function's init, if that failure is the cause of `error`.
pub fn failed_init(error: &anyhow::Error) -> Option<&InitFailed> {
    match &error.downcast_ref::<fcfaas_model::Error>()?.kind {
        fcfaas_model::ErrorKind::InitFailed(failed) => Some(failed),
        _ => None,
    }
}

/// There is no daemon, or it has no such function or workflow.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Absent(String);

pub struct Client {
    http: reqwest::blocking::Client,
    endpoint: String,
    key: Option<[String; 2]>,
}

/// Reads every name with the prefix `FCFAAS_` or, if any is unset, every name with `AWS_`.
fn variables<const COUNT: usize>(names: [&str; COUNT]) -> Option<[String; COUNT]> {
    let read =
        |prefix| names.map(|name| std::env::var(format!("{prefix}_{name}")).unwrap_or_default());
    ["FCFAAS", "AWS"]
        .into_iter()
        .map(read)
        .find(|values| values.iter().all(|it| !it.is_empty()))
}

pub fn function_path(name: &str, rest: &str) -> Result<String> {
    Reference::parse(name, None)?;
    Ok(format!("/fcfaas/v1/functions/{name}{rest}"))
}

/// Says why a request got no response, and what to do. The TLS and HTTP errors have no public types.
fn unanswered(error: reqwest::Error, endpoint: &str) -> anyhow::Error {
    let cause = format!("{error:?}");
    let problem = if cause.contains("CaUsedAsEndEntity") {
        format!(
            "cannot trust {endpoint}, as its own certificate is marked as an authority's; \
             make one with basicConstraints=CA:FALSE"
        )
    } else if cause.contains("InvalidCertificate") {
        format!("cannot trust {endpoint}; check its name, or set FCFAAS_CA_BUNDLE")
    } else if error.is_connect() {
        return anyhow!(Absent(format!(
            "no fcfaas daemon answers at {endpoint}; start one with `fcfaas serve` or \
             `systemctl start fcfaas`, or set FCFAAS_ENDPOINT"
        )));
    } else if cause.contains("Parse(Version)") {
        format!(
            "{endpoint} does not answer in plain HTTP; if it has TLS, set FCFAAS_ENDPOINT=https://…"
        )
    } else {
        format!("lost the daemon at {endpoint}")
    };
    anyhow!(error.without_url()).context(problem)
}

impl Client {
    pub fn new(endpoint: &str) -> Result<Self> {
        let scheme = if endpoint.contains("://") {
            ""
        } else {
            "http://"
        };
        let endpoint = format!("{scheme}{}", endpoint.trim_end_matches('/'));
        let url = reqwest::Url::parse(&endpoint)
            .with_context(|| format!("the endpoint {endpoint:?} is not a URL"))?;
        let mut http = reqwest::blocking::Client::builder()
            .no_proxy()
            .connect_timeout(Duration::from_secs(10))
            .timeout(None);
        if url.scheme() != "https" {
            // Reading the system's certificates takes longer than a warm request.
            http = http.tls_certs_only([]);
        } else if let Some([path]) = variables(["CA_BUNDLE"]) {
            let read = || anyhow::Ok(Certificate::from_pem_bundle(&std::fs::read(&path)?)?);
            let roots =
                read().with_context(|| format!("cannot read the certificates in {path}"))?;
            http = http.tls_certs_merge(roots);
        }
        let key = variables(["ACCESS_KEY_ID", "SECRET_ACCESS_KEY"]);
        Ok(Self {
            http: http.build()?,
            endpoint,
            key,
        })
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.http
            .request(method, format!("{}{path}", self.endpoint))
    }

    pub fn function(&self, method: Method, name: &str, rest: &str) -> Result<RequestBuilder> {
        Ok(self.request(method, &function_path(name, rest)?))
    }

    pub fn workflow(&self, method: Method, name: &str, rest: &str) -> Result<RequestBuilder> {
        parse_workflow(name)?;
        Ok(self.request(method, &format!("{WORKFLOWS}/{name}{rest}")))
    }

    /// Sends the request for the function `name` or, if there is no such function, the workflow.
    pub fn send_to_either(&self, method: Method, name: &str, rest: &str) -> Result<Response> {
        let function = self.function(method.clone(), name, rest);
        match (function, self.workflow(method, name, rest)) {
            (Ok(function), Ok(workflow)) => self.send(function).or_else(|first| {
                if !first.is::<Absent>() {
                    return Err(first);
                }
                let chosen =
                    |second: anyhow::Error| if second.is::<Absent>() { first } else { second };
                self.send(workflow).map_err(chosen)
            }),
            (function, workflow) => self.send(workflow.or(function)?),
        }
    }

    /// Signs and sends a request. Use [`failed_init`] on the error to detect a failed init.
    pub fn send(&self, request: RequestBuilder) -> Result<Response> {
        let endpoint = &self.endpoint;
        let mut request = request.build()?;
        if let Some([id, secret]) = &self.key {
            sign_request(&mut request, id, secret)?;
        }
        let response = (self.http.execute(request)).map_err(|error| unanswered(error, endpoint))?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let Ok(body) = response.json::<ErrorBody>() else {
            bail!("{endpoint} answered {status}; check that it is an fcfaas daemon");
        };
        match body.function_error {
            Some(error) => bail!(fcfaas_model::Error::from(InitFailed {
                error: error.into(),
                log_tail: body.log_tail.unwrap_or_default().into(),
            })),
            None if status == StatusCode::NOT_FOUND => bail!(Absent(body.message)),
            None => bail!(body.message),
        }
    }

    pub fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        self.json(self.request(Method::GET, path))
    }

    pub fn json<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T> {
        let parsed = self.send(request)?.json();
        parsed.with_context(|| format!("{} does not answer as an fcfaas daemon", self.endpoint))
    }
}
