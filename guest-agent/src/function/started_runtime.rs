//! A runtime that starts before its function is known, so that functions can share its memory.

use std::time::Instant;

use fcfaas_protocol::FunctionSpec;

use super::Context;
use super::program::Program;
use crate::error::{Error, Result};
use crate::platform::Layout;
use crate::sandbox::LauncherOrder;
use crate::waiter::Waiter;

pub(crate) struct StartedRuntime {
    /// Declared before `context`, in whose network it runs.
    program: Program,
    context: Context,
}

impl StartedRuntime {
    /// `spec` must be anonymous.
    pub fn start(spec: FunctionSpec, layout: &Layout, waiter: &mut Waiter) -> Result<Self> {
        let (context, started) = (Context::new(spec, layout)?, Instant::now());
        match Program::start(&context, &LauncherOrder::AwaitFunction, waiter)? {
            Ok(mut program) => {
                program.head_start = started.elapsed();
                Ok(Self { program, context })
            }
            Err(error) => Err(Error::Sandbox(String::from_utf8_lossy(&error).into())),
        }
    }

    pub(super) fn assign(self, spec: FunctionSpec) -> Result<(Context, Program)> {
        if spec.anonymous().as_ref() != Some(&self.context.spec) {
            return Err(Error::OutOfTurn("a function for another runtime"));
        }
        Ok((
            Context {
                spec,
                ..self.context
            },
            self.program,
        ))
    }
}
