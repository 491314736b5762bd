//! Cross-origin resource sharing (CORS) for function URLs.

use axum::extract::Request;
use axum::http::header::{
    ACCESS_CONTROL_ALLOW_CREDENTIALS, ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_ALLOW_METHODS,
    ACCESS_CONTROL_ALLOW_ORIGIN, ACCESS_CONTROL_EXPOSE_HEADERS, ACCESS_CONTROL_MAX_AGE,
    ACCESS_CONTROL_REQUEST_HEADERS, ACCESS_CONTROL_REQUEST_METHOD, ORIGIN, VARY,
};
use axum::http::{HeaderMap, HeaderName, HeaderValue, Method};
use fcfaas_model::catalog::Cors;

pub(super) struct Verdict {
    /// A preflight request is answered without calling the function.
    pub is_preflight: bool,
    granted: Vec<(HeaderName, HeaderValue)>,
}

impl Verdict {
    pub fn on(request: &Request, cors: &Cors) -> Self {
        let text = |name| request.headers().get(name)?.to_str().ok();
        let asked_method =
            text(ACCESS_CONTROL_REQUEST_METHOD).filter(|_| request.method() == Method::OPTIONS);
        let asked_headers = text(ACCESS_CONTROL_REQUEST_HEADERS).unwrap_or_default();
        let is_allowed = |origin: &&str| {
            let mut headers = asked_headers
                .split(',')
                .map(str::trim)
                .filter(|it| !it.is_empty());
            allows(&cors.allow_origins, origin)
                && asked_method.is_none_or(|method| {
                    allows(&cors.allow_methods, method)
                        && headers.all(|it| allows(&cors.allow_headers, it))
                })
        };
        let mut granted = Vec::new();
        let mut grant = |name, value: &str| {
            if !value.is_empty() {
                granted.extend(HeaderValue::try_from(value).map(|value| (name, value)));
            }
        };
        if let Some(origin) = text(ORIGIN).filter(is_allowed) {
            let is_open = !cors.allow_credentials && cors.allow_origins.iter().any(|it| it == "*");
            let origin = if is_open { "*" } else { origin };
            grant(ACCESS_CONTROL_ALLOW_ORIGIN, origin);
            if cors.allow_credentials {
                grant(ACCESS_CONTROL_ALLOW_CREDENTIALS, "true");
            }
            if let Some(method) = asked_method {
                let max_age = cors.max_age.unwrap_or(0).to_string();
                grant(ACCESS_CONTROL_ALLOW_METHODS, method);
                grant(ACCESS_CONTROL_ALLOW_HEADERS, asked_headers);
                grant(ACCESS_CONTROL_MAX_AGE, &max_age);
            } else {
                grant(
                    ACCESS_CONTROL_EXPOSE_HEADERS,
                    &cors.expose_headers.join(","),
                );
            }
        }
        Self {
            is_preflight: asked_method.is_some(),
            granted,
        }
    }

    pub fn apply(self, headers: &mut HeaderMap) {
        headers.extend(self.granted);
        headers.append(VARY, ORIGIN.into());
    }
}

/// A final `*` stands for anything, as in `https://*`.
fn allows(list: &[String], asked: &str) -> bool {
    list.iter().any(|allowed| match allowed.strip_suffix('*') {
        Some(start) => asked.starts_with(start),
        None => allowed.eq_ignore_ascii_case(asked),
    })
}
