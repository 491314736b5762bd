//! Refuses requests from web pages, since a browser on this host lets any page reach loopback.

use std::net::IpAddr;

use axum::http::uri::Authority;
use axum::http::{HeaderMap, header};

use super::error::ApiError;

/// Any host name is allowed if `needs_signature` returns true. `host_prefix` is the prefix that
/// clients add to the host name for some calls.
pub(super) fn refuse_web_pages(
    headers: &HeaderMap,
    host_prefix: &str,
    needs_signature: impl Fn() -> bool,
) -> Result<(), ApiError> {
    if could_be_a_web_page(headers, host_prefix, needs_signature) {
        let message = "the API refuses web pages: send no Origin, and name the host as \
                       localhost or by its address";
        return Err(ApiError::access_denied(message));
    }
    Ok(())
}

fn could_be_a_web_page(
    headers: &HeaderMap,
    host_prefix: &str,
    needs_signature: impl Fn() -> bool,
) -> bool {
    // A page whose own domain resolves to loopback sends no Origin with a GET, so check Host.
    let is_foreign = |authority: Authority| {
        let host = authority
            .host()
            .trim_matches(['[', ']'])
            .to_ascii_lowercase();
        host != "localhost" && !host.ends_with(".localhost") && host.parse::<IpAddr>().is_err()
    };
    // Requests for images and frames have no Origin either, but browsers add Sec-Fetch-Site.
    headers.contains_key(header::ORIGIN)
        || headers
            .get("sec-fetch-site")
            .is_some_and(|site| site != "none")
        || headers.get(header::HOST).is_some_and(|host| {
            let host = host.as_bytes();
            Authority::try_from(host.strip_prefix(host_prefix.as_bytes()).unwrap_or(host))
                .ok()
                .is_none_or(is_foreign)
                && !needs_signature()
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_local_names_without_an_origin_pass() {
        for (name, value, refused) in [
            (header::HOST, "127.0.0.1:9001", false),
            (header::HOST, "[::1]:9001", false),
            (header::HOST, "LocalHost", false),
            (header::HOST, "localhost.example:9001", true),
            (header::HOST, "sync-localhost:9001", false),
            (header::HOST, "sync-example.com", true),
            (header::ORIGIN, "null", true),
            ("sec-fetch-site".parse().unwrap(), "same-site", true),
            ("sec-fetch-site".parse().unwrap(), "none", false),
        ] {
            let headers = HeaderMap::from_iter([(name, value.parse().unwrap())]);
            assert_eq!(
                could_be_a_web_page(&headers, "sync-", || false),
                refused,
                "{value}"
            );
        }
    }
}
