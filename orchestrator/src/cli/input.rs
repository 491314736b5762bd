//! Reads a command's JSON input from `--data` or `--file`.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use fcfaas_model::checks::check_json;
use fcfaas_package::decode_text;
use fcfaas_protocol::MAX_REQUEST_BYTES;

use super::args::InputArgs;

impl InputArgs {
    /// `what` names the input in error messages.
    pub fn read(&self, what: &str) -> Result<String> {
        let json = match (&self.data, &self.file) {
            (Some(data), _) => data.clone(),
            (None, Some(file)) => read_file(file, MAX_REQUEST_BYTES)
                .with_context(|| format!("cannot read {what} from {}", file.display()))?,
            (None, None) => "{}".to_owned(),
        };
        if let Err(error) = check_json(what, json.as_bytes()) {
            if json.starts_with('@') || json.starts_with("file") {
                bail!("{error}; to read it from a file, pass --file PATH");
            }
            bail!(r#"{error}; write it like '{{"key": "value"}}'"#);
        }
        Ok(json)
    }
}

/// Reads text that is at most `limit` bytes once in UTF-8. The path `-` is standard input.
pub fn read_file(path: &Path, limit: usize) -> Result<String> {
    let source: Box<dyn Read> = match path.to_str() {
        Some("-") => Box::new(io::stdin()),
        _ => Box::new(File::open(path)?),
    };
    // A file in UTF-16 can be twice as large, plus a byte order mark.
    let (mut bytes, most_read) = (Vec::new(), 2 * limit + 2);
    source.take(most_read as u64 + 1).read_to_end(&mut bytes)?;
    let too_large = || format!("it is over the limit of {limit} bytes");
    ensure!(bytes.len() <= most_read, too_large());
    let text = decode_text(bytes)?;
    ensure!(text.len() <= limit, too_large());
    Ok(text)
}
