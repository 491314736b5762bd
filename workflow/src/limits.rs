//! The stated limits.

use std::time::Duration;

/// The size of any state's input or output, and of any task's payload or result.
pub const MAX_PAYLOAD_BYTES: usize = 64 << 20;
/// How long an execution may run.
pub const MAX_DURATION: Duration = Duration::from_secs(300);
/// The size of a definition.
pub const MAX_DEFINITION_BYTES: usize = 1 << 20;
/// The size of a failure's error name. Longer ones are cut.
pub const MAX_ERROR_BYTES: usize = 256;
/// The size of a failure's cause. Longer ones are cut.
pub const MAX_CAUSE_BYTES: usize = 32 << 10;
