//! Fuzzes the workflow crate's JSON parser and writer, with serde_json as the oracle.

use fcfaas_workflow::{MAX_JSON_DEPTH, read_json, validate_json};
use serde::de::IgnoredAny;

/// Checks that both parsers accept the same inputs, and read the same values from them.
pub fn check(input: &[u8]) -> bool {
    let (value, depth) = (read_json(input), validate_json(input));
    assert_eq!(value.as_ref().err(), depth.as_ref().err());
    // With `IgnoredAny`, serde_json checks the grammar but not UTF-8, and has no depth limit.
    let is_json =
        str::from_utf8(input).is_ok() && serde_json::from_slice::<IgnoredAny>(input).is_ok();
    let Ok(value) = value else {
        assert!(
            !is_json || nesting(input) > MAX_JSON_DEPTH,
            "JSON is refused"
        );
        return false;
    };
    assert!(is_json, "malformed text is accepted");
    assert_eq!(depth, Ok(nesting(input)));

    let written = value.to_compact().expect("a parsed value can be written");
    let reread = read_json(written.as_bytes()).and_then(|it| it.to_compact());
    assert_eq!(reread.as_ref(), Ok(&written));
    // serde_json builds no value from a lone surrogate, or from a number too large for `f64`.
    if let Ok(expected) = serde_json::from_slice::<serde_json::Value>(input) {
        assert_eq!(serde_json::from_str(&written).ok(), Some(expected));
    }
    true
}

/// Returns how deeply the arrays and objects of well-formed JSON nest.
fn nesting(json: &[u8]) -> usize {
    let (mut bytes, mut in_string) = (json.iter(), false);
    let (mut depth, mut deepest) = (0, 0);
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => _ = bytes.next(),
            b'"' => in_string = !in_string,
            b'[' | b'{' if !in_string => depth += 1,
            b']' | b'}' if !in_string => depth -= 1,
            _ => {}
        }
        deepest = deepest.max(depth);
    }
    deepest
}

/// Documents with every kind of token and escape, repeated names, and the deepest allowed nesting.
pub fn seeds() -> Vec<Vec<u8>> {
    let members = Vec::from_iter((0..24).map(|number| format!(r#""k{}":{number}"#, number % 20)));
    let documents = [
        "{ \"a\": [true, false, null], \"b\": {\"a\": {}}, \"c\": [],\r\n\t\"b\": \"again\" }",
        "[0,-0,1.50,-2e-3,1E+2,9223372036854775807,-9223372036854775809]",
        r#"["\"\\\/\b\f\n\r\t","\u00e9\ud83d\ude42\u0000","Zoë 🙂 [in more than sixteen bytes]"]"#,
        r#"["\ud83d","\ude42\ud83dx",1e999]"#,
        &format!("{{{}}}", members.join(",")),
        &("[".repeat(MAX_JSON_DEPTH) + &"]".repeat(MAX_JSON_DEPTH)),
    ];
    documents.map(|it| it.as_bytes().to_vec()).to_vec()
}
