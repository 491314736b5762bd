//! An incremental parser of HTTP/1.1 requests that holds a bounded number of bytes.

use fcfaas_protocol::MAX_RESPONSE_BYTES;
use httparse::Status;

use super::launcher::LauncherState;
use super::stream::{self, ErrorTrailers, TRAILERS_AS_CHUNK};
use crate::passing::{INLINE_BYTES, MemoryFile};

const MAX_HEAD_BYTES: usize = 64 * 1024;
const MAX_HEADERS: usize = 64;

/// The bytes are not HTTP, and the connection cannot go on.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Malformed;

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Request {
    pub method: String,
    pub path: String,
    /// The body, or `None` if it was over the limit.
    pub body: Option<Vec<u8>>,
    /// A file that holds a large body instead.
    pub spool: Option<MemoryFile>,
    /// Whether the client expects the connection to end after the answer.
    pub last: bool,
    /// A managed launcher's list of the modules that the request imported.
    pub imported: Option<String>,
    /// The state that a managed launcher reports as it asks for an event or to be restored.
    pub state: LauncherState,
    pub init_report: Option<String>,
    pub is_stream: bool,
    /// The content type, kept only for a stream.
    pub content_type: Option<String>,
    pub trailers: ErrorTrailers,
}

#[derive(Debug, PartialEq, Eq)]
#[expect(
    clippy::large_enum_variant,
    reason = "there is one at a time, and it is nearly always a request"
)]
pub(super) enum Parsed {
    /// The client waits for `100 Continue` before it sends the body.
    Expectation,
    Request(Request),
}

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
enum State {
    #[default]
    Head,
    Body(u64),
    ChunkSize,
    /// In a stream, before a chunk of this size that may hold trailers.
    ChunkStart(usize),
    Chunk(u64),
    ChunkEnd,
    Trailer,
}

#[derive(Debug, Default)]
pub(super) struct Parser {
    input: Vec<u8>,
    consumed: usize,
    state: State,
    request: Request,
    pub body_limit: BodyLimit,
    /// Whether a large body goes straight into a file, for another agent.
    pub spools: bool,
}

/// The most bytes in a body. A longer body is dropped.
#[derive(Debug, Clone, Copy)]
pub(super) struct BodyLimit(pub usize);

impl Default for BodyLimit {
    fn default() -> Self {
        Self(MAX_RESPONSE_BYTES)
    }
}

impl Parser {
    pub fn feed(&mut self, bytes: &[u8]) {
        self.input.drain(..self.consumed);
        self.consumed = 0;
        self.input.extend_from_slice(bytes);
    }

    /// Whether no part of a request is held.
    pub fn is_idle(&self) -> bool {
        self.state == State::Head && self.pending().is_empty()
    }

    /// The request whose body is still arriving. The caller may take the bytes received so far.
    pub fn unfinished(&mut self) -> Option<&mut Request> {
        (self.state != State::Head).then_some(&mut self.request)
    }

    /// The next request or expectation, or `None` until more bytes are fed.
    pub fn next(&mut self) -> Result<Option<Parsed>, Malformed> {
        loop {
            match self.state {
                State::Body(0) => {
                    self.state = State::Head;
                    return Ok(Some(Parsed::Request(std::mem::take(&mut self.request))));
                }
                State::Chunk(0) => self.state = State::ChunkEnd,
                _ if self.pending().is_empty() => return Ok(None),
                State::Body(left) => self.state = State::Body(self.take_body(left)),
                State::Chunk(left) => self.state = State::Chunk(self.take_body(left)),
                State::Head => match self.take_head()? {
                    None => return self.wait_for_input(),
                    Some(true) => return Ok(Some(Parsed::Expectation)),
                    Some(false) => {}
                },
                State::ChunkSize => match httparse::parse_chunk_size(self.pending()) {
                    Err(_) => return Err(Malformed),
                    Ok(Status::Partial) => return self.wait_for_input(),
                    Ok(Status::Complete((length, size))) => {
                        self.consumed += length;
                        self.state = match usize::try_from(size) {
                            Ok(0) => State::Trailer,
                            Ok(size @ ..MAX_HEAD_BYTES)
                                if self.request.is_stream && size > TRAILERS_AS_CHUNK.len() =>
                            {
                                State::ChunkStart(size)
                            }
                            _ => State::Chunk(size),
                        };
                    }
                },
                State::ChunkStart(size) => match self.start_chunk(size) {
                    Some(state) => self.state = state,
                    None => return Ok(None),
                },
                State::ChunkEnd | State::Trailer => {
                    let line_end = self.pending().windows(2).position(|end| end == b"\r\n");
                    let Some(length) = line_end else {
                        return self.wait_for_input();
                    };
                    if length > 0 {
                        let line = &self.input[self.consumed..][..length];
                        self.request.trailers.read(line);
                    }
                    self.consumed += length + 2;
                    self.state = match (self.state, length) {
                        (State::ChunkEnd, 0) => State::ChunkSize,
                        (State::ChunkEnd, _) => return Err(Malformed),
                        (_, 0) => State::Body(0),
                        _ => State::Trailer,
                    };
                }
            }
        }
    }

    fn pending(&self) -> &[u8] {
        &self.input[self.consumed..]
    }

    fn wait_for_input(&self) -> Result<Option<Parsed>, Malformed> {
        if self.pending().len() > MAX_HEAD_BYTES {
            return Err(Malformed);
        }
        Ok(None)
    }

    /// Once the head is whole, returns whether the client expects `100 Continue`.
    fn take_head(&mut self) -> Result<Option<bool>, Malformed> {
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut head = httparse::Request::new(&mut headers);
        let parsed = head.parse(&self.input[self.consumed..]);
        let Status::Complete(length) = parsed.map_err(|_| Malformed)? else {
            return Ok(None);
        };
        let header = |name: &str| {
            let mut headers = head.headers.iter();
            let found = headers.find(|header| header.name.eq_ignore_ascii_case(name));
            found.map(|header| header.value.trim_ascii())
        };
        let says = |name, value: &[u8]| header(name).is_some_and(|v| v.eq_ignore_ascii_case(value));
        self.state = match (header("transfer-encoding"), header("content-length")) {
            (Some(_), _) if says("transfer-encoding", b"chunked") => State::ChunkSize,
            (Some(_), _) => return Err(Malformed),
            (None, Some(digits)) => {
                let length = str::from_utf8(digits).ok().and_then(|d| d.parse().ok());
                State::Body(length.ok_or(Malformed)?)
            }
            (None, None) => State::Body(0),
        };
        let text = |name| header(name).map(|value| String::from_utf8_lossy(value).into_owned());
        let is_stream = stream::is_announced(header);
        let expected = match self.state {
            State::Body(length) if !is_stream => usize::try_from(length).ok(),
            _ => None,
        };
        let capacity = expected.filter(|&length| length <= self.body_limit.0);
        let is_spooled = self.spools && capacity.is_some_and(|length| length > INLINE_BYTES);
        let spool = is_spooled.then(|| MemoryFile::of(&[]).ok()).flatten();
        let capacity = capacity.filter(|_| spool.is_none()).unwrap_or(0);
        self.request = Request {
            method: head.method.unwrap_or_default().to_owned(),
            path: head.path.unwrap_or_default().to_owned(),
            body: Some(Vec::with_capacity(capacity)),
            spool,
            imported: text("lambda-runtime-fcfaas-imported"),
            state: LauncherState::parse(header("lambda-runtime-fcfaas-state").unwrap_or_default()),
            init_report: text("lambda-runtime-fcfaas-init"),
            is_stream,
            content_type: is_stream.then(|| text("content-type")).flatten(),
            trailers: ErrorTrailers::default(),
            last: head.version == Some(0) || says("connection", b"close"),
        };
        self.consumed += length;
        Ok(Some(says("expect", b"100-continue")))
    }

    /// Consumes a chunk if it holds trailers. Returns the next state, or `None` if it needs more
    /// bytes.
    fn start_chunk(&mut self, size: usize) -> Option<State> {
        let pending = &self.input[self.consumed..];
        if pending.iter().zip(TRAILERS_AS_CHUNK).any(|(a, b)| a != b) {
            return Some(State::Chunk(size as u64));
        }
        for line in pending.get(..size)?.split(|&byte| byte == b'\n') {
            self.request.trailers.read(line);
        }
        self.consumed += size;
        Some(State::ChunkEnd)
    }

    /// Takes up to `left` bytes of body, and returns how many are still to come.
    fn take_body(&mut self, left: u64) -> u64 {
        let pending = &self.input[self.consumed..];
        let count = usize::try_from(left).map_or(pending.len(), |left| left.min(pending.len()));
        let body = &mut self.request.body;
        body.take_if(|body| body.len() + count > self.body_limit.0);
        match (&mut self.request.spool, body) {
            (Some(spool), body) => drop(body.take_if(|_| spool.append(&pending[..count]).is_err())),
            (None, Some(body)) => body.extend_from_slice(&pending[..count]),
            (None, None) => {}
        }
        self.consumed += count;
        left - count as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bodies(stream: &[u8], piece: usize) -> Result<Vec<Option<Vec<u8>>>, Malformed> {
        let mut parser = Parser::default();
        let mut bodies = Vec::new();
        for piece in stream.chunks(piece) {
            parser.feed(piece);
            while let Some(parsed) = parser.next()? {
                if let Parsed::Request(request) = parsed {
                    bodies.push(request.body);
                }
            }
        }
        Ok(bodies)
    }

    #[test]
    fn pipelined_requests_parse_however_they_are_cut() {
        let stream = b"POST /a HTTP/1.1\r\ncontent-LENGTH: 3\r\nExpect: 100-continue\r\n\r\none\
            POST /b HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n\
            1;x=y\r\nt\r\n2\r\nwo\r\n0\r\nTrailer: z\r\n\r\n\
            GET /c HTTP/1.1\r\n\r\n";
        let expected = ["one", "two", ""].map(|body| Some(body.as_bytes().to_vec()));
        for piece in 1..=stream.len() {
            assert_eq!(bodies(stream, piece).unwrap(), expected);
        }
    }

    #[test]
    fn trailers_in_a_chunk_are_no_part_of_a_stream_however_it_is_cut() {
        let trailers = format!("{}b29wcw==\r\n", String::from_utf8_lossy(TRAILERS_AS_CHUNK));
        let lookalike = trailers.replace("Body", "Bode");
        let size = trailers.len();
        let stream = format!(
            "POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\
             Lambda-Runtime-Function-Response-Mode: streaming\r\n\r\n\
             {size:x}\r\n{lookalike}\r\n{size:x}\r\n{trailers}\r\n0\r\n\r\n"
        );
        for piece in 1..=stream.len() {
            let bodies = bodies(stream.as_bytes(), piece).unwrap();
            assert_eq!(bodies, [Some(lookalike.clone().into_bytes())]);
        }
    }

    #[test]
    fn a_body_over_the_limit_is_dropped_and_the_stream_goes_on() {
        for (size, kept) in [(MAX_RESPONSE_BYTES, true), (MAX_RESPONSE_BYTES + 1, false)] {
            let body = "x".repeat(size);
            let stream = format!(
                "POST / HTTP/1.1\r\nContent-Length: {size}\r\n\r\n{body}GET / HTTP/1.1\r\n\r\n"
            );
            let bodies = bodies(stream.as_bytes(), 50_000).unwrap();
            assert_eq!((bodies[0].is_some(), bodies.len()), (kept, 2));
        }
    }

    #[test]
    fn garbage_and_endless_heads_are_malformed() {
        let endless = format!("GET / HTTP/1.1\r\nA: {}", "a".repeat(2 * MAX_HEAD_BYTES));
        for stream in [
            "\0\0\0",
            "POST / HTTP/1.1\r\nContent-Length: -1\r\n\r\n",
            "POST / HTTP/1.1\r\nTransfer-Encoding: gzip\r\n\r\n",
            "POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nab\r\n",
            &endless,
        ] {
            assert_eq!(bodies(stream.as_bytes(), 4096), Err(Malformed));
        }
    }
}
