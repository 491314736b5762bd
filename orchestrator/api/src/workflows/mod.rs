//! fcfaas's own routes for workflows, which the command line uses.

mod manage;
mod name;
mod run;

use axum::Router;
use axum::routing::{get, post, put};
pub(super) use run::{execute, execute_standard, transient_name};

use super::Context;

pub(super) fn routes() -> Router<Context> {
    let workflow = Router::new()
        .route("/", put(manage::deploy).delete(manage::delete))
        .route("/dedup", post(manage::deduplicate))
        .route("/logs", get(manage::logs))
        .route("/timeline", get(manage::timeline))
        .route("/run", post(run::deployed));
    Router::new()
        .route(
            "/fcfaas/v1/workflows",
            get(manage::list).post(run::transient),
        )
        .nest("/fcfaas/v1/workflows/{name}", workflow)
}
