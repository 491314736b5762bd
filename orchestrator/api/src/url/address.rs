//! The two addresses of a function URL.
//!
//! A path on the API's own host works with every client. Browsers are redirected to a separate host
//! name under `localhost`, which few other clients resolve. Under that name a function's absolute
//! links work, and its scripts and cookies are isolated from the API and other functions.

use std::net::IpAddr;

use axum::extract::Request;
use axum::http::header::{CONTENT_SECURITY_POLICY, HOST, LOCATION, SET_COOKIE};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue};

use crate::extract::{header_text, scheme};

const DOMAIN: &str = ".lambda-url.localhost";
const PREFIX: &str = "/fcfaas/v1/urls/";

/// The URL that has this id, for a client that reaches the API at `endpoint`.
pub fn of(id: &str, endpoint: &str) -> String {
    format!("{endpoint}{PREFIX}{id}/")
}

/// The function URL that a request is for.
pub struct Address {
    pub(super) id: String,
    /// The request's path as the function sees it.
    pub(super) path: String,
    /// The API's host, if the request used that host rather than the URL's own host name.
    shared_host: Option<Authority>,
    pub(super) scheme: &'static str,
}

impl Address {
    pub fn of(request: &Request, has_tls: bool) -> Option<Self> {
        let (host, path) = (request.headers().get(HOST)?, request.uri().path());
        let name = host.to_str().ok()?.split(':').next()?;
        let (id, path, shared_host) = match name.strip_suffix(DOMAIN) {
            Some(id) => (id, path, None),
            None => {
                let rest = path.strip_prefix(PREFIX)?;
                let (id, path) = rest
                    .find('/')
                    .map_or((rest, "/"), |slash| rest.split_at(slash));
                (id, path, Some(host.as_bytes().try_into().ok()?))
            }
        };
        Some(Self {
            id: id.to_owned(),
            path: path.to_owned(),
            scheme: scheme(has_tls),
            shared_host,
        })
    }

    /// The URL to redirect a browser to, if the browser came through the API's host on loopback.
    pub(super) fn own_origin(&self, request: &Request) -> Option<String> {
        let is_page = request.headers().get("sec-fetch-mode")? == "navigate";
        let shared = self.shared_host.as_ref().filter(|_| is_page)?;
        let address = shared.host().trim_matches(['[', ']']).parse::<IpAddr>();
        let is_local = address.map_or(shared.host() == "localhost", |it| it.is_loopback());
        let (id, port, path) = (&self.id, shared.port_u16().unwrap_or(80), &self.path);
        let query = request.uri().query();
        let query = query.map(|it| format!("?{it}")).unwrap_or_default();
        // Only for plain HTTP, since no TLS certificate would cover the URL's own host name.
        (is_local && self.scheme == "http")
            .then(|| format!("http://{id}{DOMAIN}:{port}{path}{query}"))
    }

    fn scope_cookie(&self, cookie: &HeaderValue) -> Option<HeaderValue> {
        let mut parts = str::from_utf8(cookie.as_bytes()).ok()?.split(';');
        let (mut scoped, mut path) = (parts.next()?.to_owned(), "");
        for attribute in parts {
            let (name, value) = attribute.split_once('=').unwrap_or((attribute, ""));
            match name.trim().to_ascii_lowercase().as_str() {
                "path" => path = value.trim().trim_start_matches('/'),
                "domain" => {}
                _ => scoped.extend([";", attribute]),
            }
        }
        format!("{scoped}; Path={PREFIX}{}/{path}", self.id)
            .try_into()
            .ok()
    }

    /// On the API's host, sandboxes the page, and keeps cookies and redirects under the URL's path.
    pub(super) fn confine(&self, headers: &mut HeaderMap) {
        let Some(shared) = &self.shared_host else {
            return;
        };
        let sandbox = HeaderValue::from_static("sandbox allow-scripts allow-forms");
        headers.append(CONTENT_SECURITY_POLICY, sandbox);
        let cookies = headers.get_all(SET_COOKIE).iter();
        let scoped: Vec<_> = cookies.filter_map(|it| self.scope_cookie(it)).collect();
        headers.remove(SET_COOKIE);
        headers.extend(scoped.into_iter().map(|cookie| (SET_COOKIE, cookie)));
        let location = header_text(headers, LOCATION).unwrap_or_default();
        let on_this_host = |scheme| {
            let rest = location.strip_prefix(scheme)?;
            rest.strip_prefix(&shared.as_str().replace("[::1]", "localhost"))
        };
        let path = ["http://", "https://"]
            .into_iter()
            .find_map(on_this_host)
            .unwrap_or(location);
        if let Some(rest) = path
            .strip_prefix('/')
            .filter(|it| !it.starts_with('/') && !path.starts_with(PREFIX))
            && let Ok(moved) =
                HeaderValue::try_from(of(&self.id, &format!("{}://{shared}", self.scheme)) + rest)
        {
            headers.insert(LOCATION, moved);
        }
    }
}
