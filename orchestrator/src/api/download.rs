//! Downloads of a function's or a layer's code, exactly as it was uploaded.

use axum::body::Body;
use axum::extract::{Path, State};
use fcfaas_model::catalog::{Target, VersionId};
use fcfaas_store::Digest;
use fcfaas_vmm::background::blocking;
use tokio_util::io::ReaderStream;

use super::Context;
use super::error::ApiError;
use super::extract::Caller;

pub(super) async fn code(State(context): State<Context>, target: Target) -> Result<Body, ApiError> {
    let record = &context.daemon.registry.function(&target.name)?.record;
    let version = match record.resolve(target.qualifier.as_deref())? {
        VersionId::Latest => record.newest(),
        id => record.version(id)?,
    };
    read_blob(context, version.code.digest).await
}

pub(super) async fn layer_code(
    State(context): State<Context>,
    caller: Caller,
    Path((name, number)): Path<(String, u32)>,
) -> Result<Body, ApiError> {
    let layer = context
        .daemon
        .layers
        .with_version(&caller.layer(&name)?, number)
        .await?;
    read_blob(context, layer.version(number)?.code.digest).await
}

async fn read_blob(context: Context, digest: Digest) -> Result<Body, ApiError> {
    let file = blocking(move || Ok(context.daemon.records.store.open_blob(digest)?)).await?;
    Ok(Body::from_stream(ReaderStream::with_capacity(
        tokio::fs::File::from_std(file),
        1 << 18,
    )))
}
