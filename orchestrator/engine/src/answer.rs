//! What a request gets back.

use std::time::Duration;

use bytes::Bytes;
use fcfaas_model::catalog::VersionId;
use fcfaas_model::start::Start;
use fcfaas_vmm::phases::Phases;

/// What answered a request.
#[derive(Debug, Clone)]
pub struct Origin {
    pub start: Start,
    pub instance: String,
    pub version: VersionId,
}

/// A part of a streamed response.
#[derive(Debug)]
pub enum Piece {
    /// The first, with the content type.
    Head(Origin, Option<String>),
    Data(Bytes),
}

/// A function's error, or else its result, unless that was streamed.
#[derive(Debug)]
pub struct Answer {
    pub payload: Vec<u8>,
    pub failed: bool,
    pub log_tail: Option<Vec<u8>>,
    pub origin: Origin,
    /// The handler's own time, as its guest tells it.
    pub duration: Duration,
    pub phases: Option<Phases>,
}
