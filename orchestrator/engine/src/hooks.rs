//! What a higher layer attaches to a request, to count it or to hold it back.

use std::sync::Arc;

/// A value of a higher layer's, which acts when it is dropped.
pub type Guard = Box<dyn Send + Sync>;

/// Whether the memory for answers to one sender allows a further request to begin.
pub type Gate = Arc<dyn Fn() -> bool + Send + Sync>;

/// Counts a request against its limits on concurrency, from when it is made until it is dropped.
pub trait Permit: Send + Sync {
    /// Stops counting, or counts again whatever the limits.
    fn set_counted(&mut self, is_counted: bool);
}
