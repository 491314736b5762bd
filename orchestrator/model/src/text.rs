//! Makes untrusted text safe to show on a terminal.

use std::borrow::Cow;

const MAX_REASON_CHARS: usize = 500;

/// Shortens and escapes untrusted text, so that it is safe as one line of a log or a terminal.
pub fn brief(words: &str) -> String {
    let kept: String = words.chars().take(MAX_REASON_CHARS).collect();
    printable(&kept).replace('\n', " ")
}

/// Escapes control characters, so that a function cannot send commands to a terminal.
pub fn printable(text: &str) -> Cow<'_, str> {
    // Unicode's direction controls can reverse the rest of a line.
    let reorders = |c| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let unsafe_to_show = |c: char| c.is_control() && c != '\t' && c != '\n' || reorders(c);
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

/// The string that a value serialises to in JSON, such as the name of an enum's variant.
pub fn name_of(value: &impl serde::Serialize) -> String {
    let name = serde_json::to_value(value).unwrap_or_default();
    name.as_str().unwrap_or_default().to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_are_spelled_out() {
        assert_eq!(printable("a\x1b[2J\r\u{9b}\tb"), "a\\u{1b}[2J\\r\\u{9b}\tb");
    }
}
