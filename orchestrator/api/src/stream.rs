//! Invokes a function for a caller that can take a streamed response. The function need not stream.

use std::sync::Arc;

use axum::body::Bytes;
use fcfaas_engine::answer::{Answer, Origin, Piece};
use fcfaas_engine::request::Request;
use fcfaas_model::catalog::Target;
use fcfaas_model::{Result, host_error};
use futures_util::future::maybe_done;
use futures_util::stream::{self, BoxStream, StreamExt};
use tokio::sync::mpsc;

use crate::Daemon;

/// How many pieces of a response a function can send before its caller reads them.
const PIECES_IN_FLIGHT: usize = 8;

pub enum Started {
    /// The function returned its whole response without streaming.
    Whole(Answer),
    Streaming {
        origin: Origin,
        content_type: Option<String>,
        parts: BoxStream<'static, Part>,
    },
}

pub enum Part {
    Data(Bytes),
    /// Always the last part.
    End(Result<Answer>),
}

/// Returns once the response has begun.
pub async fn start(daemon: Arc<Daemon>, target: Target, mut request: Request) -> Result<Started> {
    let (sender, mut pieces) = mpsc::channel(PIECES_IN_FLIGHT);
    request.stream = Some(sender);
    let mut answer = Box::pin(maybe_done(async move {
        daemon.invoker.invoke(&target, request).await
    }));
    // The request, with its sender, is dropped before the answer arrives, so `pieces` ends first.
    let head = tokio::select! {
        biased;
        head = pieces.recv() => head,
        () = &mut answer => pieces.recv().await,
    };
    let answer = async move {
        answer.as_mut().await;
        let taken = answer.as_mut().take_output();
        taken.unwrap_or_else(|| Err(host_error!("the answer was lost")))
    };
    let Some(Piece::Head(origin, content_type)) = head else {
        return answer.await.map(Started::Whole);
    };
    let data =
        stream::poll_fn(move |context| pieces.poll_recv(context)).filter_map(async |piece| {
            match piece {
                Piece::Data(data) => Some(Part::Data(data)),
                Piece::Head(..) => None,
            }
        });
    Ok(Started::Streaming {
        origin,
        content_type,
        parts: data.chain(stream::once(answer).map(Part::End)).boxed(),
    })
}
