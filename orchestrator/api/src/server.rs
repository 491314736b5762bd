//! Accepts HTTP connections from clients, with or without TLS, and from functions.

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result};
use axum::Router;
use axum::http::{Extensions, Request};
use fcfaas_engine::network::NestedConnection;
use fcfaas_model::principal::Principal;
use fcfaas_vmm::host::resolve;
use futures_util::FutureExt;
use hyper::body::{Body as _, Incoming};
use hyper::server::conn::http1;
use hyper::service::{Service as _, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, mpsc};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::heavy::Weight;
use super::local_users::LocalUser;
use super::pace::Paced;
use super::self_wakes;
use crate::Daemon;
use fcfaas_config::TlsConfig;

/// Further clients wait in the kernel's backlog.
const MAX_CONNECTIONS: usize = 8192;
const MAX_METRICS_CONNECTIONS: usize = 256;
/// The size of a connection's buffer, which also limits a request's line and headers.
const BUFFER_BYTES: usize = 128 * 1024;

#[derive(Clone, Copy)]
pub(super) struct Peer(pub SocketAddr);

pub fn tls_acceptor(config: &TlsConfig) -> Result<TlsAcceptor> {
    let (chain, key) = (resolve(&config.certificate)?, resolve(&config.key)?);
    let certificates = CertificateDer::pem_file_iter(&chain).and_then(Iterator::collect);
    let certificates = certificates
        .with_context(|| format!("cannot read the certificates in {}", chain.display()))?;
    // Drop the parser's error, because its message could quote the private key.
    let private = PrivateKeyDer::from_pem_file(&key).ok();
    let private = private
        .with_context(|| format!("cannot read a private key in PEM from {}", key.display()))?;
    let server = ServerConfig::builder_with_provider(fcfaas_tls::provider())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(certificates, private);
    Ok(Arc::new(server.context("the TLS key does not fit its certificate")?).into())
}

/// Serves clients until `stopping`, and then until their requests have been answered.
pub async fn serve(
    daemon: Arc<Daemon>,
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
    stopping: CancellationToken,
) {
    let router = super::router(daemon.clone(), stopping.clone());
    accept_all(&daemon, listener, router, tls, Purpose::Api, stopping).await;
}

/// Serves metrics and health checks until the daemon exits, including while it drains.
pub async fn serve_metrics(daemon: Arc<Daemon>, listener: TcpListener) {
    let is_on_loopback = listener.local_addr().is_ok_and(|it| it.ip().is_loopback());
    let router = super::monitoring_router(daemon.clone(), is_on_loopback);
    let never = CancellationToken::new();
    accept_all(&daemon, listener, router, None, Purpose::Metrics, never).await;
}

#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    Api,
    Metrics,
}

async fn accept_all(
    daemon: &Daemon,
    listener: TcpListener,
    router: Router,
    tls: Option<TlsAcceptor>,
    purpose: Purpose,
    stopping: CancellationToken,
) {
    let patience = daemon.config.client_timeout;
    let places = Arc::new(Semaphore::new(match purpose {
        Purpose::Api => MAX_CONNECTIONS,
        Purpose::Metrics => MAX_METRICS_CONNECTIONS,
    }));
    let connections = TaskTracker::new();
    let accept = || async {
        let place = places.clone().acquire_owned().await;
        (place, listener.accept().await)
    };
    while let Some((place, accepted)) = stopping.run_until_cancelled(accept()).await {
        let Ok((stream, peer)) =
            accepted.map_err(|error| tracing::warn!("cannot accept a client: {error}"))
        else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let _ = stream.set_nodelay(true);
        let (router, tls, stopping) = (router.clone(), tls.clone(), stopping.clone());
        let checks_users = purpose == Purpose::Api && !daemon.keys.are_required();
        connections.spawn(async move {
            let user = match checks_users {
                true => LocalUser::of(&stream).await,
                false => LocalUser::Other,
            };
            let mark = move |extensions: &mut Extensions| {
                extensions.insert(Peer(peer));
                extensions.insert(user);
            };
            let (_place, stream) = (place, Paced::new(stream, patience));
            let Some(tls) = tls else {
                return serve_connection(stream, router, mark, patience, stopping).await;
            };
            let handshake = stopping.run_until_cancelled(timeout(patience, tls.accept(stream)));
            if let Some(Ok(Ok(stream))) = handshake.await {
                serve_connection(stream, router, mark, patience, stopping).await;
            }
        });
    }
    drop(listener);
    connections.close();
    connections.wait().await;
}

/// Serves calls made by functions, even during a drain, since running requests may need them. A
/// call needs no signature, because the network link that it came over identifies its tenant.
pub async fn serve_functions(
    daemon: Arc<Daemon>,
    mut connections: mpsc::UnboundedReceiver<NestedConnection>,
) {
    let patience = daemon.config.client_timeout;
    let router = super::nested_router(daemon);
    while let Some(connection) = connections.recv().await {
        let mark = move |extensions: &mut Extensions| {
            extensions.insert(Principal::Tenant(connection.tenant.clone()));
            extensions.insert(connection.calls.nesting());
        };
        let stream = Paced::new(connection.stream, patience);
        let (place, never) = (connection.place, CancellationToken::new());
        let served = serve_connection(stream, router.clone(), mark, patience, never);
        tokio::spawn(served.map(|()| drop(place)));
    }
}

async fn serve_connection(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    router: Router,
    mark: impl Fn(&mut Extensions) + Send + 'static,
    patience: Duration,
    stopping: CancellationToken,
) {
    let (router, weight) = (TowerToHyperService::new(router), Weight::default());
    let follower = weight.clone();
    let service = service_fn(move |mut request: Request<Incoming>| {
        mark(request.extensions_mut());
        // A body of unstated length may be as large as any.
        weight.set(request.body().size_hint().exact().unwrap_or(u64::MAX));
        let (request, announce) = super::unread::watch(request, patience);
        router.call(request).map(|outcome| outcome.map(announce))
    });
    let mut http = http1::Builder::new();
    // This time-out also closes idle connections.
    http.timer(TokioTimer::new()).header_read_timeout(patience);
    http.max_buf_size(BUFFER_BYTES);
    let serve = async move {
        let mut connection = pin!(http.serve_connection(TokioIo::new(stream), service));
        let served = self_wakes::absorb(connection.as_mut());
        if stopping.run_until_cancelled(served).await.is_none() {
            connection.as_mut().graceful_shutdown();
            let _ = connection.await;
        }
    };
    follower.follow(serve).await;
}
