//! File names as other systems write them.

use std::borrow::Cow;

use icu_normalizer::ComposingNormalizerBorrowed;

/// macOS decomposes accents in file names, whereas source code has them composed.
pub fn composed(name: &str) -> Cow<'_, str> {
    ComposingNormalizerBorrowed::new_nfc().normalize(name)
}

/// A handler as its runtime needs it, even if it was typed on Windows.
pub fn handler(typed: &str) -> String {
    composed(typed).replace('\\', "/")
}

/// Whether the name is that of a file manager's metadata.
pub fn is_metadata(name: &str) -> bool {
    name.starts_with("._") || ["__MACOSX", ".DS_Store", "Thumbs.db", "desktop.ini"].contains(&name)
}
