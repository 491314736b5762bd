//! The documented limits. Each constant is the greatest value allowed.

use std::time::Duration;

/// The size of any state's input or output, and of any task's payload or result.
pub const MAX_PAYLOAD_BYTES: usize = 64 << 20;
/// How deeply arrays and objects may nest, in a definition or a payload.
pub const MAX_JSON_DEPTH: usize = 120;
/// The size of all variables that a state can see.
pub const MAX_VARIABLE_BYTES: usize = 128 << 20;
/// The memory of all data that the executions of one thread hold at one time.
pub const MAX_HELD_BYTES: usize = 1 << 30;

/// The size of the state that a Standard execution saves in its journal.
pub const MAX_SAVED_BYTES: usize = 32 << 20;

/// How long an Express execution may run.
pub const MAX_EXPRESS_DURATION: Duration = Duration::from_secs(300);
/// How long a Standard execution may last.
pub const MAX_STANDARD_DURATION: Duration = Duration::from_secs(366 * 86_400);
/// The states that an execution may enter or retry, over all of its branches and iterations.
pub const MAX_TRANSITIONS: u64 = 1_000_000;
/// The iterations of one Map that run at one time, whatever its `MaxConcurrency`.
pub const MAX_CONCURRENCY: usize = 1_000;
/// With this many branches and iterations running, a Parallel or Map starts one at a time.
pub const MAX_LIVE_BRANCHES: usize = 10_000;

/// The size of a failure's error name. Longer ones are cut.
pub const MAX_ERROR_BYTES: usize = 256;
/// The size of a failure's cause. Longer ones are cut.
pub const MAX_CAUSE_BYTES: usize = 32 << 10;

/// The size of a definition.
pub const MAX_DEFINITION_BYTES: usize = 1 << 20;
/// How deeply Parallel and Map states may nest.
pub const MAX_NESTING: usize = 25;
/// The length of a state's or a variable's name.
pub const MAX_NAME_CHARS: usize = 80;
/// The most faults that are reported for one definition.
pub const MAX_PROBLEMS: usize = 100;

/// How deeply intrinsic functions may nest, and so may the filters of a path.
pub const MAX_EXPRESSION_DEPTH: usize = 16;
/// The values that one path may visit.
pub const MAX_PATH_VISITS: usize = 50_000_000;
/// The items that `States.ArrayRange` may give.
pub const MAX_RANGE_ITEMS: usize = 1_000;

/// The size of one JSONata expression.
pub const MAX_JSONATA_BYTES: usize = 32 << 10;
/// How deeply one JSONata expression may nest. Each bracket and each operator of a chain is a
/// level.
pub const MAX_JSONATA_NESTING: usize = 400;
/// The work of parsing all JSONata of a definition. A token counts 16, and a path of n steps n²
/// more.
pub const MAX_JSONATA_PARSE_WORK: usize = 4_000_000;
/// The functions that one JSONata expression holds at one time; fewer if it is longer than 1 KiB.
pub const MAX_JSONATA_FUNCTIONS: usize = 5_000;
/// How long one JSONata expression may run.
pub const MAX_JSONATA_DURATION: Duration = Duration::from_secs(10);
/// How deeply a JSONata expression may recurse. A call that is no tail call takes some 4 levels.
pub const MAX_JSONATA_DEPTH: usize = 2_000;
/// The items of a sequence or a range in JSONata.
pub const MAX_JSONATA_ITEMS: usize = 2_000_000;
/// The size of all values that one JSONata expression builds, intermediate ones included.
pub const MAX_JSONATA_BUILT_BYTES: usize = 512 << 20;
