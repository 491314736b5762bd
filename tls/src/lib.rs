//! The cryptography behind every TLS client and server in fcfaas.

use std::sync::Arc;

use rustls::crypto::CryptoProvider;

/// The provider to build a server with.
pub fn provider() -> Arc<CryptoProvider> {
    #[expect(
        deprecated,
        reason = "the post-quantum provider takes minutes to compile"
    )]
    rustls::crypto::ring::default_provider().into()
}

/// Makes [`provider`] the process's default. `reqwest` needs that even for plain HTTP.
pub fn install() {
    let _already_installed = Arc::unwrap_or_clone(provider()).install_default();
}
