//! Encodings, and the warm-up file.

use fcfaas_package::{WARMUP_FILE, decode_text};

use crate::build_zip::{item, write};
use crate::support::{HANDLER, assert_refused, encodings, open, package};

const EVENT: &str = "{\"name\":\r\n \"Zoë 🙂\", \"n\": 1.50}\r\n";

fn with_warmup(content: &[u8]) -> Vec<u8> {
    write(
        &[item("app.py", HANDLER), item(WARMUP_FILE, content)],
        false,
    )
}

#[test]
fn every_usual_encoding_gives_the_same_text() {
    for bytes in encodings(EVENT) {
        let outcome = open(package(&with_warmup(&bytes))).unwrap();
        assert_eq!(outcome.opened.warmup.unwrap(), EVENT);
        assert_eq!(decode_text(bytes).unwrap(), EVENT);
    }
}

#[test]
fn another_encoding_is_refused_rather_than_guessed() {
    for (bytes, cause) in [
        (&b"Zo\xeb"[..], "not valid UTF-8"),
        (b"\xff\xfe{", "not valid UTF-16LE"),
        (b"\xfe\xff\xd8\0", "not valid UTF-16BE"),
        (b"\xff\xfe\0\0{\0\0\0", "NUL"),
        (b"{\0}\0", "without a byte order mark"),
    ] {
        assert_refused(decode_text(bytes.to_vec()), &[cause, "save it as UTF-8"]);
    }
}

#[test]
fn a_bad_warmup_file_is_named() {
    let large = format!("\"{}\"", "x".repeat(256 << 10));
    for (content, why) in [
        (&b"{'a': 1}"[..], "not JSON"),
        (b"", "not JSON"),
        (b"{} {}", "not JSON"),
        (b"\"\xeb\"", "UTF-8"),
        (large.as_bytes(), "256 KiB"),
    ] {
        assert_refused(open(package(&with_warmup(content))), &[WARMUP_FILE, why]);
    }
}
