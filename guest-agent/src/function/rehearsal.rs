//! Having a launcher rehearse the function's libraries, at no cost to the function's memory.

use std::time::Duration;

use fcfaas_protocol::{FunctionSpec, Runtime};

use super::program::Program;
use crate::error::Result;
use crate::runtime_api::Chore;
use crate::waiter::Waiter;

/// A launcher starts nothing new after half of this, but an emulated guest is slow to finish.
const TIME: Duration = Duration::from_secs(60);
/// The most that a rehearsal may keep. It comes out of the guest's room for its kernel and agent.
const MAX_KEPT_MIB: u32 = 48;

/// Whether it is at a point where it can, and its requests would otherwise all be first ones.
pub(super) fn is_due(spec: &FunctionSpec, program: &Program) -> bool {
    // Node.js stops in the middle of a call, where its event loop cannot run.
    let is_able = program.api.is_waiting() || spec.launcher() == Runtime::Python3;
    spec.checkpoint && is_able && program.api.init_report().is_some()
}

/// The inner error says why the program must be started again without.
pub(super) fn run(program: &mut Program, waiter: &mut Waiter) -> Result<Result<(), String>> {
    let before = program.sandbox.anonymous_kib();
    if let Err(failure) = program.do_chore(Chore::Rehearse, TIME, waiter)? {
        return Ok(Err(failure.to_string()));
    }
    let kept_kib = program.sandbox.anonymous_kib().saturating_sub(before);
    match kept_kib >> 10 {
        0 => Ok(Ok(())),
        mib @ ..MAX_KEPT_MIB => program.sandbox.exempt_memory(mib + 1).map(Ok),
        mib => Ok(Err(format!("it took {mib} MiB"))),
    }
}
