//! Deals with a request's body that was not read to its end, as after a refusal.
//!
//! The rest is read and discarded: most clients read no answer until they have sent the whole body,
//! and would report a broken pipe instead of the refusal. The response gets `Connection: close`,
//! as the discarding may be given up, and a client that reused the connection would get no answer.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::http::header::CONNECTION;
use axum::http::{HeaderValue, Request};
use axum::response::Response;
use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use tokio::runtime::Handle;
use tokio::time::timeout;

/// A client that sends nothing for this long is not waiting to finish its body.
const SILENCE: Duration = Duration::from_secs(5);

/// A request's body, which notes when it has been read to its end.
pub(super) struct Watched {
    /// `None` only once this is dropped.
    body: Option<Incoming>,
    patience: Duration,
    is_read: Arc<AtomicBool>,
}

/// Returns the wrapped request, and a function that must be applied to its response.
pub(super) fn watch(
    request: Request<Incoming>,
    patience: Duration,
) -> (Request<Watched>, impl FnOnce(Response) -> Response) {
    let is_read = Arc::new(AtomicBool::new(request.body().is_end_stream()));
    let request = request.map(|body| Watched {
        body: Some(body),
        patience,
        is_read: is_read.clone(),
    });
    let announce = move |mut response: Response| {
        if !is_read.load(Relaxed) {
            response
                .headers_mut()
                .insert(CONNECTION, HeaderValue::from_static("close"));
        }
        response
    };
    (request, announce)
}

impl Body for Watched {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let Some(body) = &mut self.body else {
            return Poll::Ready(None);
        };
        let frame = ready!(Pin::new(body).poll_frame(context));
        if frame.is_none() || self.is_end_stream() {
            self.is_read.store(true, Relaxed);
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.as_ref().is_none_or(Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.body.as_ref().map(Body::size_hint).unwrap_or_default()
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        if let Some(body) = self.body.take().filter(|_| !self.is_read.load(Relaxed))
            && let Ok(runtime) = Handle::try_current()
        {
            runtime.spawn(timeout(self.patience, discard(body)));
        }
    }
}

async fn discard(mut body: Incoming) {
    while let Ok(Some(Ok(_))) = timeout(SILENCE, body.frame()).await {}
}
