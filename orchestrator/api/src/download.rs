//! Downloads of a function's or a layer's code, exactly as it was uploaded.

use axum::body::Body;
use axum::extract::Path;
use fcfaas_model::catalog::{Target, VersionId};
use fcfaas_store::Digest;
use fcfaas_vmm::background::blocking;
use tokio_util::io::ReaderStream;

use super::extract::Caller;
use super::{Context, Reply};

pub(super) async fn code(context: Context, target: Target) -> Reply<Body> {
    let record = &context.registry.function(&target.name)?.record;
    let version = match record.resolve(target.qualifier.as_deref())? {
        VersionId::Latest => record.newest(),
        id => record.version(id)?,
    };
    read_blob(context, version.code.digest).await
}

pub(super) async fn layer_code(
    context: Context,
    caller: Caller,
    Path((name, number)): Path<(String, u32)>,
) -> Reply<Body> {
    let name = caller.layer(&name)?;
    let layer = context.layers.with_version(&name, number).await?;
    read_blob(context, layer.version(number)?.code.digest).await
}

async fn read_blob(context: Context, digest: Digest) -> Reply<Body> {
    let file = blocking(move || Ok(context.records.store.open_blob(digest)?)).await?;
    let stream = ReaderStream::with_capacity(tokio::fs::File::from_std(file), 1 << 18);
    Ok(Body::from_stream(stream))
}
