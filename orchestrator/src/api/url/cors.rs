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
    granted: Vec<(HeaderName, String)>,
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
        if let Some(origin) = text(ORIGIN).filter(is_allowed) {
            let is_open = !cors.allow_credentials && cors.allow_origins.iter().any(|it| it == "*");
            granted.push((
                ACCESS_CONTROL_ALLOW_ORIGIN,
                if is_open { "*" } else { origin }.to_owned(),
            ));
            granted.extend(
                cors.allow_credentials
                    .then(|| (ACCESS_CONTROL_ALLOW_CREDENTIALS, "true".to_owned())),
            );
            match asked_method {
                Some(method) => granted.extend([
                    (ACCESS_CONTROL_ALLOW_METHODS, method.to_owned()),
                    (ACCESS_CONTROL_ALLOW_HEADERS, asked_headers.to_owned()),
                    (
                        ACCESS_CONTROL_MAX_AGE,
                        cors.max_age.unwrap_or(0).to_string(),
                    ),
                ]),
                None => {
                    granted.push((ACCESS_CONTROL_EXPOSE_HEADERS, cors.expose_headers.join(",")))
                }
            }
        }
        Self {
            is_preflight: asked_method.is_some(),
            granted,
        }
    }

    pub fn apply(self, headers: &mut HeaderMap) {
        for (name, value) in self
            .granted
            .into_iter()
            .filter(|(_, value)| !value.is_empty())
        {
            headers.extend(HeaderValue::try_from(value).map(|value| (name, value)));
        }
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
