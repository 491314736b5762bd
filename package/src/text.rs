//! Decodes users' text files.

use crate::Error;

/// Decodes `bytes` as UTF-8, or as UTF-16 if they start with its byte order mark.
/// The mark is removed. Text that contains a NUL character is refused.
pub fn decode_text(bytes: Vec<u8>) -> Result<String, Error> {
    match encoding_rs::UTF_8.decode(&bytes) {
        (_, encoding, true) => Err(Error::Encoding(encoding.name())),
        (text, ..) if text.contains('\0') => Err(Error::NulInText),
        (text, ..) => Ok(text.into_owned()),
    }
}
