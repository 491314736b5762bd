//! The messages exchanged with a guest from a request to its response.

use std::time::Duration;

use bytes::Bytes;
use fcfaas_model::{Result, ensure};
use fcfaas_protocol::{Afterwards, GuestMessage, HostMessage, MAX_STREAM_BYTES, Response, Status};

use super::{Guest, LATE_INIT_TIME, MAX_OUTPUT_BYTES};
use crate::answer::{Origin, Piece};
use crate::request::Request;

const FELL_BEHIND: &str = r#"{"errorType":"Sandbox.Timedout","errorMessage":"The response was not read within the function's time-out"}"#;

impl Guest {
    /// Runs one request as far as its response. [`Self::settle`] must follow.
    /// A slow reader of a stream holds the function back, but not past the function's time-out.
    pub async fn invoke(
        &mut self,
        request: &mut Request,
        afterwards: Afterwards,
        function_timeout: Duration,
        origin: &Origin,
    ) -> Result<(Response, Vec<u8>)> {
        let (request_id, invocation) = (&request.id, request.invocation(afterwards));
        self.update_network(request.depth)?;
        self.channel.expect_at_most(invocation.response_limit());
        self.channel
            .queue_with(&HostMessage::Invoke(invocation), request.event.clone())?;
        self.log.start_request(request_id, origin.version);
        let listener = request.stream.as_ref().map(|pieces| (pieces, origin));
        let mut deadline = self.clock.now() + function_timeout;
        (self.is_unacknowledged, self.deadline) = (true, Some(deadline));
        self.output_bytes_left = Some(MAX_OUTPUT_BYTES);
        let (mut streamed, mut has_fallen_behind) = (None, false);
        // A guest may extend the time-out once, to finish its init.
        let (mut may_initialise, mut is_initialising) = (true, false);
        let mut task = request.task.as_ref();
        loop {
            let mut limit = (deadline + self.grace()).saturating_duration_since(self.clock.now());
            // An agent soon says that it is busy, however long the handler takes.
            let is_first = self.is_unacknowledged;
            if is_first {
                limit = limit.min(self.patience());
            }
            let next = self.wait("run the request", limit, |frame| match &frame.message {
                GuestMessage::Status(Status::Busy) if is_first || is_initialising => {
                    Ok(Some(frame))
                }
                GuestMessage::Status(Status::Initialising) if may_initialise => Ok(Some(frame)),
                GuestMessage::Welcome | GuestMessage::Status(Status::Busy) => Ok(None),
                GuestMessage::Response(it) if it.request_id == *request_id => Ok(Some(frame)),
                GuestMessage::Streaming(_) if listener.is_some() && streamed.is_none() => {
                    Ok(Some(frame))
                }
                GuestMessage::Piece if streamed.is_some() => Ok(Some(frame)),
                _ => Err(frame.message),
            });
            let frame = match task {
                Some(task) => task.run_until_cancelled(next).await,
                None => Some(next.await),
            };
            let Some(frame) = frame.transpose()? else {
                (task, self.is_unacknowledged) = (None, false);
                self.channel.queue(&HostMessage::Cancel)?;
                continue;
            };
            // The request can no longer go to another instance, so free its possibly large event.
            request.event = Bytes::new();
            if let GuestMessage::Status(status) = frame.message {
                is_initialising = status == Status::Initialising;
                may_initialise &= !is_initialising;
                if is_initialising {
                    deadline += LATE_INIT_TIME;
                } else if !may_initialise {
                    deadline = self.clock.now() + function_timeout;
                }
                self.deadline = Some(deadline);
                continue;
            }
            // An empty piece counts too, so that no guest can go on for ever.
            let total = streamed.insert(streamed.unwrap_or(0) + frame.payload.len().max(1) as u64);
            let (piece, pieces) = match (frame.message, listener) {
                (GuestMessage::Response(mut response), _) if has_fallen_behind => {
                    response.failed = true;
                    return Ok((response, FELL_BEHIND.into()));
                }
                (GuestMessage::Response(response), _) => return Ok((response, frame.payload)),
                (GuestMessage::Streaming(content_type), Some((pieces, origin))) => {
                    (Piece::Head(origin.clone(), content_type), pieces)
                }
                (_, Some((pieces, _))) => (Piece::Data(frame.payload.into()), pieces),
                (_, None) => continue,
            };
            ensure!(
                *total <= MAX_STREAM_BYTES + 1,
                "the guest streamed too much"
            );
            // If the reader has hung up, the send fails at once, which is not falling behind.
            let left = deadline.saturating_duration_since(self.clock.now());
            has_fallen_behind =
                has_fallen_behind || self.clock.within(left, pieces.send(piece)).await.is_none();
        }
    }
}
