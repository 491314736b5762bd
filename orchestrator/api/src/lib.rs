//! The HTTP API: Lambda, function URLs, Step Functions, EventBridge Scheduler, and our own routes under `/fcfaas/v1/`.

#![allow(missing_docs, reason = "only the orchestrator's own crates use this")]

mod authentication;
mod bodies;
mod browser_guard;
mod deploy;
mod download;
mod error;
mod events;
mod extract;
mod freshness;
mod heavy;
mod inspect;
mod lambda;
mod local_users;
mod logs;
mod manage;
mod metrics;
mod pace;
mod query_protocol;
mod request_id;
mod scheduler;
mod self_wakes;
pub mod server;
pub mod signature;
mod states;
mod stream;
mod unread;
mod url;
mod usage;
mod webhook;
pub mod wire;
mod workflows;

use std::convert::Infallible;
use std::sync::Arc;

use axum::extract::{FromRequestParts, Request};
use axum::http::request::Parts;
use axum::middleware::{Next, from_fn, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::{delete, get, post, put};
use axum::{Extension, Json, Router};
use bodies::{Bodies, Sender};
use error::ApiError;
use fcfaas_control::Control;
use fcfaas_model::principal::Principal;
use fcfaas_sources::Sources;
use fcfaas_triggers::Triggers;
use tokio_util::sync::CancellationToken;

use fcfaas_config::Config;

/// The health check reveals nothing, so it needs no access key.
const HEALTH: &str = "/healthz";

/// A handler's response, or its error as Lambda reports it.
type Reply<T = Json<serde_json::Value>> = Result<T, ApiError>;

/// The state behind every route: the control layer and the configuration.
pub struct Daemon {
    control: Arc<Control>,
    pub triggers: Triggers,
    pub config: Config,
    /// The git commit, known only for a release build from a checkout.
    commit: Option<&'static str>,
    bodies: Arc<Bodies>,
    sources: Sources,
}

impl Daemon {
    pub fn new(
        control: Control,
        config: Config,
        sources: Sources,
        commit: Option<&'static str>,
    ) -> Self {
        let bodies = Bodies::new(control.scheduler.budget.clone(), config.client_timeout).into();
        let control = Arc::new(control);
        Self {
            triggers: Triggers::new(&control),
            control,
            config,
            commit,
            bodies,
            sources,
        }
    }
}

impl std::ops::Deref for Daemon {
    type Target = Control;

    fn deref(&self) -> &Control {
        &self.control
    }
}

#[derive(Clone)]
struct Context {
    daemon: Arc<Daemon>,
    /// Cancelled at shutdown, to end responses that never finish, such as a followed log.
    stopping: CancellationToken,
}

impl std::ops::Deref for Context {
    type Target = Daemon;

    fn deref(&self) -> &Daemon {
        &self.daemon
    }
}

impl FromRequestParts<Self> for Context {
    type Rejection = Infallible;

    async fn from_request_parts(_: &mut Parts, context: &Self) -> Result<Self, Infallible> {
        Ok(context.clone())
    }
}

fn router(daemon: Arc<Daemon>, stopping: CancellationToken) -> Router {
    let context = Context { daemon, stopping };
    let function = Router::new()
        .route("/", put(deploy::deploy).delete(manage::delete))
        .route("/code", get(download::code))
        .route("/dedup", post(manage::deduplicate))
        .route("/events", get(events::list).delete(events::discard_all))
        .route(
            "/events/failed",
            post(events::retry).delete(events::discard_failed),
        )
        .route("/instances", delete(manage::end_instances))
        .route("/logs", get(logs::of_function))
        .route("/network", get(inspect::network))
        .route("/webhook", put(webhook::create).delete(webhook::delete));
    let mut routes = lambda::routes();
    if context.config.baselines.is_some() {
        routes = routes.route("/fcfaas/v1/echo", post(inspect::echo));
    }
    routes
        .merge(workflows::routes())
        .merge(scheduler::routes())
        .route("/", post(states::call))
        .route("/fcfaas/v1/host", get(inspect::host))
        .route("/fcfaas/v1/usage", get(usage::usage))
        .route("/fcfaas/v1/schedules", get(scheduler::overview))
        .route("/fcfaas/v1/load", get(inspect::load))
        .route("/fcfaas/v1/functions", get(inspect::list))
        .nest("/fcfaas/v1/functions/{name}", function)
        .route("/fcfaas/v1/instances", get(inspect::instances))
        .route("/fcfaas/v1/instances/{id}/fork", post(manage::fork))
        .route(
            "/fcfaas/v1/layers/{name}/{number}/code",
            get(download::layer_code),
        )
        .route(HEALTH, get(async || "ok\n"))
        .route("/metrics", get(metrics::metrics))
        .fallback(lambda::lacking)
        .method_not_allowed_fallback(lambda::lacking)
        .layer(from_fn_with_state(context.clone(), freshness::respond))
        .layer(from_fn_with_state(context.clone(), admit_request))
        .layer(from_fn(request_id::assign))
        .with_state(context)
}

/// The routes for `metrics_listen`, which need no key. On loopback, only local host names pass.
fn monitoring_router(daemon: Arc<Daemon>, is_on_loopback: bool) -> Router {
    let guard = move |request: Request, next: Next| async move {
        browser_guard::refuse_web_pages(request.headers(), "", || !is_on_loopback)?;
        Ok::<_, ApiError>(next.run(request).await)
    };
    let stopping = CancellationToken::new();
    Router::new()
        .route("/metrics", get(metrics::metrics))
        .layer(Extension(Principal::Operator))
        .layer(from_fn(guard))
        .route(HEALTH, get(async || "ok\n"))
        .with_state(Context { daemon, stopping })
}

/// The routes that functions can call from inside their guests.
fn nested_router(daemon: Arc<Daemon>) -> Router {
    let refuse = async || {
        let message =
            "from inside a function, only Invoke and InvokeWithResponseStream can be called";
        ApiError::access_denied(message)
    };
    let stopping = CancellationToken::new();
    let routes = lambda::invoke_routes()
        .route("/", post(states::call_from_function))
        .fallback(refuse)
        .method_not_allowed_fallback(refuse);
    let context = Context { daemon, stopping };
    routes
        .layer(from_fn_with_state(context.clone(), freshness::respond))
        .layer(from_fn_with_state(context.clone(), meter_response))
        .layer(from_fn(request_id::assign))
        .with_state(context)
}

async fn meter_response(context: Context, request: Request, next: Next) -> Response {
    let sender = Sender::of(request.extensions(), request.uri());
    context
        .bodies
        .meter_response(sender, next.run(request))
        .await
}

/// Serves function URLs and webhooks, which have rules of their own. API calls pass the browser and signature checks.
async fn admit_request(
    Context { daemon, stopping }: Context,
    request: Request,
    next: Next,
) -> Response {
    if let Some(address) = url::Address::of(&request, daemon.config.tls.is_some()) {
        return url::serve(daemon, address, request).await;
    }
    if webhook::is_call(&request) {
        return webhook::receive(daemon, request).await.into_response();
    }
    if request.uri().path() == HEALTH {
        return next.run(request).await;
    }
    let is_for_states = states::is_call(&request);
    if !is_for_states && let Some(refusal) = query_protocol::refusal(&request) {
        return refusal;
    }
    let host_prefix = if is_for_states {
        states::HOST_PREFIX
    } else {
        ""
    };
    let has_keys = || daemon.keys.are_required();
    let admitted = match browser_guard::refuse_web_pages(request.headers(), host_prefix, has_keys) {
        Ok(()) => authentication::authenticate(&daemon, request).await,
        Err(refusal) => Err(refusal),
    };
    match admitted {
        Ok(request) => meter_response(Context { daemon, stopping }, request, next).await,
        Err(refusal) if is_for_states => states::StatesError::from(refusal).into_response(),
        Err(refusal) => refusal.into_response(),
    }
}

/// Runs a change in its own task, so that a client that disconnects cannot stop it half-way.
async fn run_detached<T: Send + 'static>(
    change: impl Future<Output = fcfaas_model::Result<T>> + Send + 'static,
) -> Reply<T> {
    Ok(detached(change).await?)
}

/// Runs a change in its own task, as [`run_detached`] does, and keeps its error's type.
async fn detached<T: Send + 'static, E: From<fcfaas_model::Error> + Send + 'static>(
    change: impl Future<Output = Result<T, E>> + Send + 'static,
) -> Result<T, E> {
    let joined = tokio::spawn(change).await;
    joined.map_err(fcfaas_model::Error::from)?
}
