//! Lambda's API, following botocore's service model.

mod aliases;
mod concurrency;
mod configuration;
mod event_config;
mod functions;
mod invoke;
mod invoke_stream;
mod lacking;
mod layer_permissions;
mod layers;
mod mappings;
mod paging;
mod permissions;
mod runtime_settings;
mod tags;
mod upload;
mod urls;

use std::sync::Arc;

use axum::Router;
use axum::routing::{delete, get, post, put};
use fcfaas_control::registry::FunctionEntry;
use fcfaas_model::Result;
use fcfaas_model::catalog::{FunctionRecord, Target};
use fcfaas_model::error::NotFound;
pub(super) use functions::unqualified;
pub(super) use invoke::{REQUEST_ID, as_json, new_request, origin_headers, start_headers};
use jiff::Timestamp;
pub(super) use lacking::lacking;
pub(super) use paging::Paging;
use serde_json::{Map, Value};
pub(super) use upload::check_code;

use super::error::ApiError;
use super::{Context, Reply, run_detached};

pub(super) fn invoke_routes() -> Router<Context> {
    Router::new()
        .route(
            "/2015-03-31/functions/{name}/invocations",
            post(invoke::invoke),
        )
        .route(
            "/2021-11-15/functions/{name}/response-streaming-invocations",
            post(invoke_stream::invoke),
        )
}

pub(super) fn routes() -> Router<Context> {
    let all_functions = get(functions::list).post(functions::create);
    let function = Router::new()
        .route("/", get(functions::get).delete(functions::delete))
        .route("/aliases", get(aliases::list).post(aliases::create))
        .route(
            "/aliases/{alias}",
            get(aliases::get)
                .put(aliases::update)
                .delete(aliases::delete),
        )
        .route("/code", put(functions::update_code))
        .route(
            "/configuration",
            get(functions::get_configuration).put(functions::update_configuration),
        )
        .route("/policy", get(permissions::get).post(permissions::add))
        .route("/policy/{statement}", delete(permissions::remove))
        .route(
            "/versions",
            get(functions::list_versions).post(functions::publish),
        );
    let all_mappings = get(mappings::list).post(mappings::create);
    invoke_routes()
        .route("/2015-03-31/event-source-mappings", all_mappings.clone())
        .route("/2015-03-31/event-source-mappings/", all_mappings)
        .route(
            "/2015-03-31/event-source-mappings/{uuid}",
            (get(mappings::get).put(mappings::update)).delete(mappings::delete),
        )
        .route("/2015-03-31/functions", all_functions.clone())
        // Older clients add a trailing slash.
        .route("/2015-03-31/functions/", all_functions)
        .nest("/2015-03-31/functions/{name}", function)
        .route(
            "/2017-03-31/tags/{name}",
            get(tags::list).post(tags::add).delete(tags::remove),
        )
        .route(
            "/2017-10-31/functions/{name}/concurrency",
            put(concurrency::reserve).delete(concurrency::unreserve),
        )
        .route("/2018-10-31/layers", get(layers::list_or_find))
        .route(
            "/2018-10-31/layers/{name}/versions",
            get(layers::list_versions).post(layers::publish),
        )
        .route(
            "/2018-10-31/layers/{name}/versions/{number}",
            get(layers::get).delete(layers::delete),
        )
        .route(
            "/2018-10-31/layers/{name}/versions/{number}/policy",
            get(layer_permissions::get).post(layer_permissions::add),
        )
        .route(
            "/2018-10-31/layers/{name}/versions/{number}/policy/{statement}",
            delete(layer_permissions::remove),
        )
        .route(
            "/2019-09-25/functions/{name}/event-invoke-config",
            (get(event_config::get).put(event_config::put))
                .post(event_config::update)
                .delete(event_config::delete),
        )
        .route(
            "/2019-09-25/functions/{name}/event-invoke-config/list",
            get(event_config::list),
        )
        .route(
            "/2019-09-30/functions/{name}/concurrency",
            get(concurrency::get_reserved),
        )
        .route(
            "/2019-09-30/functions/{name}/provisioned-concurrency",
            (get(concurrency::get_or_list).put(concurrency::provision))
                .delete(concurrency::unprovision),
        )
        .route(
            "/2020-06-30/functions/{name}/code-signing-config",
            get(functions::get_code_signing),
        )
        .route(
            "/2021-07-20/functions/{name}/runtime-management-config",
            get(runtime_settings::get_updates).put(runtime_settings::put_updates),
        )
        .route(
            "/2021-10-31/functions/{name}/url",
            (get(urls::get).post(urls::create))
                .put(urls::update)
                .delete(urls::delete),
        )
        .route("/2021-10-31/functions/{name}/urls", get(urls::list))
        .route(
            "/2024-08-31/functions/{name}/recursion-config",
            get(runtime_settings::get_recursion).put(runtime_settings::put_recursion),
        )
}

impl Context {
    /// The function, if it has the version or alias that `target` names.
    fn find(&self, target: &Target) -> Result<Arc<FunctionEntry>, NotFound> {
        let entry = self.daemon.registry.function(&target.name)?;
        entry.record.resolve(target.qualifier.as_deref())?;
        Ok(entry)
    }

    /// Changes the function's record, if the function has the version or alias that `target` names.
    pub(super) async fn edit<T: Send + 'static>(
        &self,
        target: &Target,
        edit: impl FnOnce(&mut FunctionRecord, &str) -> Result<T> + Send + 'static,
    ) -> Result<(Arc<FunctionEntry>, T), ApiError> {
        let (daemon, target) = (self.daemon.clone(), target.clone());
        run_detached(async move {
            let change = daemon.deployer.change(&target.name, |record| {
                record.resolve(target.qualifier.as_deref())?;
                edit(record, target.qualifier_or_latest())
            });
            change.await
        })
        .await
    }
}

fn lambda_time(time: Timestamp) -> String {
    time.strftime("%Y-%m-%dT%H:%M:%S%.3f+0000").to_string()
}

pub(super) fn epoch_seconds(time: Timestamp) -> f64 {
    time.as_millisecond() as f64 / 1e3
}

/// Writes stored fields over the defaults in `shown`. Two objects are merged, one level deep.
pub(super) fn overlay(shown: &mut Value, stored: &Map<String, Value>) {
    for (field, value) in stored {
        match (&mut shown[field], value) {
            (Value::Object(defaults), Value::Object(given)) => defaults.extend(given.clone()),
            (place, _) => *place = value.clone(),
        }
    }
}

/// Removes an object's null fields, since AWS omits fields that have no value.
pub(super) fn without_nulls(mut object: Value) -> Value {
    if let Value::Object(fields) = &mut object {
        fields.retain(|_, value| !value.is_null());
    }
    object
}
