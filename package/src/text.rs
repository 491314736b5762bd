//! Text as users' editors save it.

use crate::Error;

/// Reads UTF-8, with or without a byte order mark, or UTF-16.
pub fn decode_text(bytes: Vec<u8>) -> Result<String, Error> {
    match bytes.as_slice() {
        [0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..] => Err(Error::Encoding("it is UTF-32")),
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        // JSON and TOML start with ASCII, and neither allows a NUL.
        [1..=127, 0, ..] => utf16(&bytes, u16::from_le_bytes),
        [0, 1..=127, ..] => utf16(&bytes, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] => utf8(rest.to_vec()),
        _ => utf8(bytes),
    }
}

fn utf8(bytes: Vec<u8>) -> Result<String, Error> {
    String::from_utf8(bytes).map_err(|_| Error::Encoding("it is neither UTF-8 nor UTF-16"))
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, Error> {
    let (pairs, []) = bytes.as_chunks() else {
        return Err(Error::Encoding("it is UTF-16 that ends in mid-character"));
    };
    char::decode_utf16(pairs.iter().copied().map(unit))
        .collect::<Result<_, _>>()
        .map_err(|_| Error::Encoding("it is not valid UTF-16"))
}
