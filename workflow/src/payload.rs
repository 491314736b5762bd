//! JSON text that passes between states and functions.

use std::any::Any;
use std::fmt;
use std::rc::Rc;

/// JSON text in storage of its owner's choice, such as a file that is mapped on first use.
///
/// Text that a workflow only passes on is never read. It must not change.
pub trait Text: Any {
    /// Its size in bytes, without reading it.
    fn len(&self) -> usize;
    /// The text, which need not be valid JSON.
    fn bytes(&self) -> &[u8];
    /// Whether it has no bytes.
    fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

impl Text for Vec<u8> {
    fn len(&self) -> usize {
        Vec::len(self)
    }

    fn bytes(&self) -> &[u8] {
        self
    }
}

impl fmt::Debug for dyn Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Text({} bytes)", self.len())
    }
}

/// Shared JSON text.
pub type Payload = Rc<dyn Text>;
