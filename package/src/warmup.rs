//! The warm-up event that a package may hold.

use serde::de::IgnoredAny;

use crate::{Error, decode_text};

const MAX_BYTES: u64 = 256 << 10;

/// The text of a file of `size` bytes, which `read` is asked for only if it is small enough.
pub fn event(size: u64, read: impl FnOnce() -> Result<Vec<u8>, Error>) -> Result<String, Error> {
    if size > MAX_BYTES {
        let problem = format!("it is over {} KiB; use a smaller event", MAX_BYTES >> 10);
        return Err(Error::Warmup(problem));
    }
    let text = decode_text(read()?).map_err(|error| Error::Warmup(error.to_string()))?;
    match serde_json::from_str::<IgnoredAny>(&text) {
        Ok(_) => Ok(text),
        Err(error) => Err(Error::Warmup(format!(
            "it is not JSON ({error}); put one event in it"
        ))),
    }
}
