//! `serve`: the daemon from its start to its end.

use std::io::ErrorKind;
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use fcfaas_control::Control;
use fcfaas_control::keys::{AccessKey, KeyFile, Keys};
use fcfaas_engine::launcher::log_step;
use fcfaas_engine::network::HostNetwork;
use fcfaas_memory::budget::Budget;
use fcfaas_protocol::Runtime;
use fcfaas_store::{Error as StoreError, Store};
use fcfaas_vmm::backend::{self, BackendKind, NO_JAIL};
use fcfaas_vmm::background::{self, run_promptly};
use fcfaas_vmm::host::{memory, use_delegated_cgroup};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use super::signals::Signals;
use super::{logging, setup, systemd};
use fcfaas_api::{Daemon, server};
use fcfaas_config::Config;

/// Ample for ending the guests. Longer work, such as building an image, is left unfinished.
const CLEAN_UP_TIME: Duration = Duration::from_secs(10);
/// A daemon that was killed keeps its ports until the kernel has freed its memory.
const PORT_WAIT: Duration = Duration::from_secs(2);

pub fn run(mut config: Config) -> Result<()> {
    logging::start(config.log_format)?;
    if config.has_delegated_cgroup {
        use_delegated_cgroup()?;
    }
    memory::return_large_buffers_when_freed();

    let options = config.control_options()?;
    let sources = config.sources()?;

    // Steps that can fail quickly come before any slow build.
    let state_dir = config.state_dir()?;
    // Open the bucket before reading the keys, because a new host's keys are only in the bucket.
    let s3 = config.s3.as_ref();
    let shared = s3.map(|s3| s3.open_store(&state_dir)).transpose()?;
    if let Some(bucket) = shared.as_ref().and_then(Store::bucket)
        && bucket.is_reachable()
    {
        KeyFile::of(&state_dir).share(bucket)?;
    }
    let keys = Arc::new(Keys::watch(&state_dir));
    let listener = bind(config.listen, &keys)?;
    config.listen = listener.local_addr()?;
    let monitors = config
        .metrics_listen
        .map(|it| listen(it, "set metrics_listen to"))
        .transpose()?;
    let peers = config
        .s3
        .as_ref()
        .map(|s3| listen(s3.peer_address(config.listen)?, "set s3.peer_listen to"));
    let peers = peers.transpose()?;
    let tls = config.tls.as_ref().map(server::tls_acceptor).transpose()?;
    if tls.is_none() && !config.listen.ip().is_loopback() {
        tracing::warn!("without [tls], the network can read requests and replay them");
    }
    let (network, nested) = HostNetwork::new(config.network_rules(Some(keys.clone())))?;
    let (kind, why) = backend::choose(config.backend)?;
    why.inspect(|why| tracing::info!("{why}"));
    // A host that has lost its KVM must not look healthy to a router while it refuses its tenants.
    let is_tenants = |key: &AccessKey| key.tenant.is_some() && key.secret.is_some();
    let has_tenants = keys.current().iter().flatten().any(|it| is_tenants(it.1));
    let is_exposed = kind == BackendKind::Qemu && has_tenants;
    ensure!(
        !is_exposed || config.trust_tenants,
        "{NO_JAIL}, or end the tenants' keys with `fcfaas key revoke`"
    );
    let store = shared.map_or_else(|| Store::open(&state_dir), Ok);
    let store = store.map_err(|error| match error {
        StoreError::Io { .. } => anyhow!("{:#}; pass another --state-dir", anyhow!(error)),
        error => error.into(),
    })?;
    // No signal handler is needed yet, since the daemon has nothing to clean up.
    setup::build(&config, kind)?;

    let host = config.claim_host(&state_dir)?;
    let runtime = background::runtime()?;
    let signals = runtime.block_on(async { Signals::listen() })?;
    let launcher = config.launcher(kind, host.clone(), network, Some(keys.clone()), &log_step)?;
    launcher.root(Runtime::Python3.into(), &log_step)?;
    let budget = Budget::new(options.policy.budget, config.memory_wait, move || {
        host.shared_bytes()
    });
    let control = Control::open(options, launcher, store, keys, budget)?;
    let daemon = Arc::new(Daemon::new(
        control,
        config,
        sources,
        option_env!("FCFAAS_COMMIT"),
    ));
    run_promptly("watcher", daemon.watch_guests())?;
    runtime.spawn(server::serve_functions(daemon.clone(), nested));
    if let Some(listener) = monitors {
        let address = listener.local_addr()?;
        tracing::info!("serving metrics on http://{address}/metrics");
        let listener = runtime.block_on(async { tokio::net::TcpListener::from_std(listener) })?;
        runtime.spawn(server::serve_metrics(daemon.clone(), listener));
    }
    let served = runtime.block_on(serve(listener, peers, tls, daemon.clone(), signals));
    // Dropping the tasks ends every guest; only then can their cgroups and folders be removed.
    runtime.shutdown_timeout(CLEAN_UP_TIME);
    daemon.close();
    drop(daemon);
    served
}

fn bind(address: SocketAddr, keys: &Keys) -> Result<TcpListener> {
    ensure!(
        address.ip().is_loopback() || keys.are_required(),
        "with no access keys the daemon listens on loopback only, not on {address}; \
         create one with `fcfaas key create`"
    );
    listen(address, "pass --listen with")
}

fn listen(address: SocketAddr, remedy: &str) -> Result<TcpListener> {
    let deadline = Instant::now() + PORT_WAIT;
    let is_taken = |error: &std::io::Error| error.kind() == ErrorKind::AddrInUse;
    let mut bound = TcpListener::bind(address);
    while bound.as_ref().is_err_and(is_taken) && Instant::now() < deadline {
        std::thread::sleep(PORT_WAIT / 40);
        bound = TcpListener::bind(address);
    }
    let listener = bound.map_err(|error| match error.kind() {
        ErrorKind::AddrInUse => {
            anyhow!(
                "{address} is already in use; stop what listens there, which may be the fcfaas \
                 service, or {remedy} another port"
            )
        }
        _ => anyhow!("cannot listen on {address}: {error}; {remedy} another address"),
    })?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}

async fn serve(
    listener: TcpListener,
    peers: Option<TcpListener>,
    tls: Option<TlsAcceptor>,
    daemon: Arc<Daemon>,
    mut signals: Signals,
) -> Result<()> {
    let address = listener.local_addr()?;
    let listener = tokio::net::TcpListener::from_std(listener)?;
    let stopping = CancellationToken::new();
    daemon.start(&stopping).await?;
    if let Some(peers) = peers {
        let address = peers.local_addr()?;
        daemon.join(
            tokio::net::TcpListener::from_std(peers)?,
            address,
            &stopping,
        );
    }
    daemon.triggers.start(&stopping);
    let backend = &daemon.launcher.backend;
    tracing::info!(
        backend = %backend.kind(),
        emulated = backend.is_emulated(),
        "listening on http{}://{address}", if tls.is_some() { "s" } else { "" }
    );

    systemd::notify("READY=1");

    let serve_and_drain = async {
        server::serve(daemon.clone(), listener, tls, stopping.clone()).await;
        daemon.triggers.drain().await;
        daemon.drain().await;
        anyhow::Ok(())
    };
    let give_up = async {
        signals.next().await;
        tracing::info!("draining; a second signal stops at once");
        systemd::notify("STOPPING=1");
        stopping.cancel();
        let _ = tokio::time::timeout(daemon.config.drain, signals.next()).await;
        tracing::warn!("stopping with requests unfinished");
    };
    tokio::select! {
        served = serve_and_drain => served,
        () = give_up => Ok(()),
    }
}
