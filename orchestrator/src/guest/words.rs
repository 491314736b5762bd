//! What a guest says of its failures, made fit to show.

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
