//! What a guest says of its failures, made fit to show.

use crate::text::printable;

/// How much of a guest's own words is kept.
const MAX_REASON_CHARS: usize = 500;

/// The type and the message in Lambda's error JSON, or what there is in their place.
pub fn summarise_error(json: &[u8]) -> (String, String) {
    #[derive(Default, serde::Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Fields {
        error_type: Option<String>,
        error_message: Option<String>,
    }
    let fields: Fields = serde_json::from_slice(json).unwrap_or_default();
    let as_it_is = || String::from_utf8_lossy(json).into_owned();
    (
        fields.error_type.unwrap_or_else(|| "Unhandled".to_owned()),
        fields.error_message.unwrap_or_else(as_it_is),
    )
}

/// A guest's words, fit for one line of a log or a terminal.
pub fn brief(words: &str) -> String {
    let kept: String = words.chars().take(MAX_REASON_CHARS).collect();
    printable(&kept).replace('\n', " ")
}
