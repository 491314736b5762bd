//! Text as users' editors save it, and as terminals may safely show it.

use std::borrow::Cow;

use anyhow::{Context, Result, ensure};

/// Reads UTF-8, with or without a byte order mark, or UTF-16.
pub fn decode(bytes: Vec<u8>) -> Result<String> {
    match bytes.as_slice() {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        // JSON and TOML start with ASCII, and neither allows a NUL.
        [1..=127, 0, ..] => utf16(&bytes, u16::from_le_bytes),
        [0, 1..=127, ..] => utf16(&bytes, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] => utf8(rest.to_vec()),
        _ => utf8(bytes),
    }
}

fn utf8(bytes: Vec<u8>) -> Result<String> {
    String::from_utf8(bytes).context("it is neither UTF-8 nor UTF-16; save it as UTF-8")
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String> {
    let (pairs, odd) = bytes.as_chunks();
    ensure!(odd.is_empty(), "it is UTF-16 that ends in mid-character");
    char::decode_utf16(pairs.iter().copied().map(unit))
        .collect::<Result<_, _>>()
        .context("it is not valid UTF-16; save it as UTF-8")
}

/// Spells out control characters, so that a function cannot drive a terminal.
pub fn printable(text: &str) -> Cow<'_, str> {
    let unsafe_to_show = |c: char| c.is_control() && c != '\t' && c != '\n';
    if !text.contains(unsafe_to_show) {
        return text.into();
    }
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if unsafe_to_show(c) {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_usual_encoding_gives_the_same_text() {
        let text = "{\"name\": \"Zoë 🙂\"}";
        let marked = format!("\u{feff}{text}");
        let le = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let be = |text: &str| text.encode_utf16().flat_map(u16::to_be_bytes).collect();
        let forms: [Vec<u8>; 6] = [
            text.into(),
            marked.clone().into(),
            le(text),
            le(&marked),
            be(text),
            be(&marked),
        ];
        for bytes in forms {
            assert_eq!(decode(bytes).unwrap(), text);
        }
    }

    #[test]
    fn another_encoding_is_refused_rather_than_guessed() {
        assert!(decode(b"{\"name\": \"Zo\xeb\"}".to_vec()).is_err());
    }

    #[test]
    fn escapes_are_spelled_out() {
        assert_eq!(printable("a\x1b[2J\r\u{9b}\tb"), "a\\u{1b}[2J\\r\\u{9b}\tb");
    }
}
