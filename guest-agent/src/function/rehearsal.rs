//! Has a launcher rehearse the function's libraries, outside the function's memory limit.

use std::time::Duration;

use fcfaas_protocol::{FunctionSpec, Runtime};

use super::program::Program;
use crate::error::Result;
use crate::failure::OUT_OF_MEMORY;
use crate::runtime_api::Chore;
use crate::sandbox::anonymous_kib;
use crate::waiter::Waiter;

/// The time limit. A launcher starts nothing new after half of it, but may be slow to finish.
const TIME: Duration = Duration::from_secs(60);
/// The most memory that a rehearsal may keep, out of the guest's share for its kernel and agent.
const MAX_KEPT_MIB: u32 = 48;

/// Whether an init that failed with `error` might succeed if its code were not compiled ahead.
pub(super) fn may_have_caused(spec: &FunctionSpec, error: &[u8]) -> bool {
    let error = String::from_utf8_lossy(error);
    // V8 aborts at the limit of its own heap.
    let is_out_of_memory = error.contains(OUT_OF_MEMORY) || error.contains("SIGABRT");
    spec.launcher() == Runtime::Nodejs && is_out_of_memory
}

/// Runs the rehearsal. The inner error says why the program must be started again without one.
pub(super) fn run(program: &mut Program, waiter: &mut Waiter) -> Result<Result<(), String>> {
    let pid = program.sandbox.pid();
    let before = anonymous_kib(pid);
    if let Err(failure) = program.do_chore(Chore::Rehearse, TIME, waiter)? {
        return Ok(Err(failure.to_string()));
    }
    let kept_kib = anonymous_kib(pid).saturating_sub(before);
    let compiled = program.api.init_report().map_or(0, |it| it.compiled_bytes);
    match kept_kib.saturating_add(compiled >> 10) >> 10 {
        0 => Ok(Ok(())),
        mib @ ..MAX_KEPT_MIB => program.sandbox.memory.exempt(mib + 1).map(Ok),
        mib => Ok(Err(format!("it took {mib} MiB"))),
    }
}
