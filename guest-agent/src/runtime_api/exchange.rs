//! The Runtime API's routes, and what a runtime may post when.

use super::connection::{Connection, Role};
use super::http::{BodyLimit, Malformed, Parsed, Request};
use super::launcher::{InitReport, RecordedAnswers};
use super::stream::Relay;
use crate::failure::Failure;
use crate::passing::{Body, MemoryFile};

/// The runtime's answer: a result, or the error of a request or of init.
pub(crate) struct Outcome {
    pub failed: bool,
    pub payload: Vec<u8>,
    /// A file that holds the payload instead, if the event asked for one.
    pub spool: Option<MemoryFile>,
    pub imported: Option<String>,
}

impl Outcome {
    pub fn error(payload: Vec<u8>) -> Self {
        Self {
            failed: true,
            payload,
            spool: None,
            imported: None,
        }
    }
}

/// Decides which posts the runtime may make now.
#[derive(Default)]
pub(super) enum Phase {
    #[default]
    Init,
    Request {
        id: String,
        takes_stream: bool,
    },
    Between,
}

#[derive(Default)]
pub(super) struct Exchange {
    pub phase: Phase,
    /// The runtime's answer. After a `Failure`, the runtime cannot be used again.
    pub outcome: Option<Result<Outcome, Failure>>,
    pub relay: Relay,
    pub body_limit: BodyLimit,
    pub spools: bool,
    /// The latest report that a managed launcher sent.
    pub init_report: Option<InitReport>,
    pub answers: RecordedAnswers,
}

enum Route<'a> {
    Next,
    RestoreNext,
    InitError,
    RecordedAnswer(&'a str),
    Response(&'a str),
    Error(&'a str),
    Unknown,
}

impl<'a> Route<'a> {
    fn of(request: &'a Request) -> Self {
        let path = request.path.strip_prefix("/2018-06-01/runtime/");
        let path = path.unwrap_or_default();
        let invocation = path.strip_prefix("invocation/");
        let posted = invocation.and_then(|rest| rest.split_once('/'));
        match (request.method.as_str(), path, posted) {
            ("GET", "invocation/next", _) => Self::Next,
            ("GET", "restore/next", _) => Self::RestoreNext,
            ("POST", "init/error" | "restore/error", _) => Self::InitError,
            ("GET" | "POST", _, _) if path.starts_with("fcfaas/answers/") => {
                Self::RecordedAnswer(path)
            }
            ("POST", _, Some((id, "response"))) => Self::Response(id),
            ("POST", _, Some((id, "error"))) => Self::Error(id),
            _ => Self::Unknown,
        }
    }
}

impl Exchange {
    /// Answers every request that the client has sent so far.
    pub fn serve(&mut self, connection: &mut Connection) {
        (connection.parser.body_limit, connection.parser.spools) = (self.body_limit, self.spools);
        while !connection.role.is_blocked() {
            match connection.parser.next() {
                Ok(Some(Parsed::Expectation)) => {
                    connection.outbox.push(b"HTTP/1.1 100 Continue\r\n\r\n")
                }
                Ok(Some(Parsed::Request(request))) => self.answer(request, connection),
                incomplete_or_malformed => {
                    if let Some(request) = connection.parser.unfinished() {
                        self.follow_stream(request, &mut connection.role);
                    }
                    return connection.broken |= incomplete_or_malformed == Err(Malformed);
                }
            }
        }
    }

    /// Takes note of a client that has gone.
    pub fn lose(&mut self, connection: &Connection) {
        if matches!(connection.role, Role::Streaming { .. }) {
            self.outcome.get_or_insert(Err(Failure::Truncated));
        }
    }

    /// If `request` streams the awaited response, marks the connection and relays the body so far.
    fn follow_stream(&mut self, request: &mut Request, role: &mut Role) {
        if request.is_stream
            && let Phase::Request { id, takes_stream } = &self.phase
            && matches!(Route::of(request), Route::Response(posted) if posted == id)
        {
            let relayed = *takes_stream;
            if relayed {
                self.relay.open(request.content_type.take());
            }
            *role = Role::Streaming { relayed };
            self.phase = Phase::Between;
        }
        if let (Role::Streaming { relayed: true }, Some(body)) = (*role, &mut request.body)
            && let Err(failure) = self.relay.take_from(body)
        {
            self.outcome = Some(Err(failure));
        }
    }

    fn answer(&mut self, mut request: Request, connection: &mut Connection) {
        connection.last = request.last;
        self.follow_stream(&mut request, &mut connection.role);
        let was_streaming = std::mem::replace(&mut connection.role, Role::Free) != Role::Free;
        if let Some(report) = &request.init_report {
            self.init_report = serde_json::from_str(report).ok();
        }
        let failed = match (Route::of(&request), &self.phase) {
            _ if was_streaming => false,
            (Route::Next, _) => return connection.role = Role::Waiting(request.state),
            (Route::RestoreNext, Phase::Init) => {
                return connection.role = Role::Restoring(request.state);
            }
            (Route::RecordedAnswer(key), Phase::Init) => {
                if request.method == "POST" {
                    (self.answers).put(key, request.body.clone().unwrap_or_default());
                    return connection.answer("202 Accepted", "", Body::Bytes(Vec::new()));
                }
                return match self.answers.get(key) {
                    Some(answer) => connection.answer("200 OK", "", Body::Bytes(answer)),
                    None => refuse(connection, "404 Not Found", "NotRecorded"),
                };
            }
            (Route::InitError, Phase::Init) => true,
            (Route::InitError | Route::RestoreNext | Route::RecordedAnswer(_), _) => {
                return refuse(connection, "403 Forbidden", "InvalidStateTransition");
            }
            (Route::Response(posted), Phase::Request { id, .. }) if posted == id => false,
            (Route::Error(posted), Phase::Request { id, .. }) if posted == id => true,
            (Route::Response(_) | Route::Error(_), _) => {
                return refuse(connection, "400 Bad Request", "InvalidRequestID");
            }
            (Route::Unknown, _) => return refuse(connection, "404 Not Found", "UnknownRoute"),
        };
        self.phase = Phase::Between;
        let outcome = accept(request, failed, connection);
        self.outcome.get_or_insert(Ok(outcome));
    }
}

fn accept(request: Request, failed: bool, connection: &mut Connection) -> Outcome {
    let Some(body) = request.body else {
        refuse(connection, "413 Payload Too Large", "RequestEntityTooLarge");
        let failure = Failure::ResponseTooLarge(connection.parser.body_limit.0);
        return Outcome::error(failure.to_json(None));
    };
    let receipt = Body::Bytes(br#"{"status":"OK"}"#.to_vec());
    connection.answer("202 Accepted", "", receipt);
    let late_error = request.trailers.into_json();
    Outcome {
        failed: failed || late_error.is_some(),
        payload: late_error.unwrap_or(body),
        spool: request.spool,
        imported: request.imported,
    }
}

fn refuse(connection: &mut Connection, status: &str, error_type: &str) {
    let body = serde_json::json!({"errorType": error_type, "errorMessage": status});
    connection.answer(status, "", Body::Bytes(body.to_string().into_bytes()));
}
