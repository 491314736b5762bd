//! The answer to a request.

use std::time::Duration;

use bytes::Bytes;
use fcfaas_model::catalog::VersionId;
use fcfaas_model::start::Start;
use fcfaas_vmm::phases::Phases;

/// The instance that answered a request, and how it was started.
#[derive(Debug, Clone)]
pub struct Origin {
    pub start: Start,
    pub instance: String,
    pub version: VersionId,
}

impl Origin {
    pub fn of_boot(instance: String, version: VersionId) -> Self {
        Self {
            start: Start::Boot,
            instance,
            version,
        }
    }
}

/// A part of a streamed response.
#[derive(Debug)]
pub enum Piece {
    /// The first piece, with the content type.
    Head(Origin, Option<String>),
    Data(Bytes),
}

/// A function's error or result. A streamed result is not in `payload`.
#[derive(Debug)]
pub struct Answer {
    pub payload: Vec<u8>,
    pub failed: bool,
    pub log_tail: Option<Vec<u8>>,
    pub origin: Origin,
    /// The handler's running time, as the guest reports it.
    pub duration: Duration,
    pub phases: Option<Phases>,
}
