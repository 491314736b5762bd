//! A runtime that starts before its function is known, so that functions can share its memory.

use std::time::{Duration, Instant};

use fcfaas_protocol::FunctionSpec;

use super::Context;
use super::program::Program;
use crate::error::{Error, Result};
use crate::platform::Layout;
use crate::sandbox::LauncherOrder;
use crate::waiter::Waiter;

pub(crate) struct StartedRuntime {
    /// Declared before `context`, in whose network it runs.
    waiting: WaitingProgram,
    context: Context,
}

/// A launcher that waits for its function's code and variables.
pub(super) struct WaitingProgram {
    pub program: Program,
    /// How long it took to get there.
    pub took: Duration,
}

impl StartedRuntime {
    /// `spec` must be anonymous.
    pub fn start(spec: FunctionSpec, layout: &Layout, waiter: &mut Waiter) -> Result<Self> {
        let (context, started) = (Context::new(spec, layout)?, Instant::now());
        match Program::start(&context, &LauncherOrder::AwaitFunction, waiter)? {
            Ok(program) => {
                let took = started.elapsed();
                let waiting = WaitingProgram { program, took };
                Ok(Self { waiting, context })
            }
            Err(error) => Err(Error::Sandbox(String::from_utf8_lossy(&error).into())),
        }
    }

    pub(super) fn assign(self, spec: FunctionSpec) -> Result<(Context, WaitingProgram)> {
        if spec.anonymous().as_ref() != Some(&self.context.spec) {
            return Err(Error::OutOfTurn("a function for another runtime"));
        }
        Ok((
            Context {
                spec,
                ..self.context
            },
            self.waiting,
        ))
    }
}
