//! Holds a Standard execution's tasks back until the host has stored the step that begins them.

use std::time::Duration;

use fcfaas_protocol::workflow::{CallKind, Report};
use fcfaas_workflow::TaskId;
use fcfaas_workflow::durable::Step;

use super::sandbox_handle::Task;
use crate::channel::Channel;
use crate::error::{Result, Step as _};

/// One step is on its way at a time, and the changes that come meanwhile share the next.
#[derive(Default)]
pub(super) struct Journal {
    /// The execution's age when this guest took it up.
    pub age_at_start: Duration,
    /// Whether to start no further task, so that the execution can be parked.
    pub is_pausing: bool,
    /// Whether a step is on its way to the disk.
    pub is_writing: bool,
    /// The tasks that the next step begins.
    unsent: Vec<(Task, CallKind)>,
    /// The tasks that the step on its way begins.
    sent: Vec<(Task, CallKind)>,
}

impl Journal {
    pub fn at(age_at_start: Duration) -> Self {
        Self {
            age_at_start,
            ..Self::default()
        }
    }

    pub fn hold(&mut self, task: Task, kind: CallKind) {
        self.unsent.push((task, kind));
    }

    pub fn cancel(&mut self, id: TaskId) {
        for tasks in [&mut self.unsent, &mut self.sent] {
            tasks.retain(|(task, _)| task.id != id);
        }
    }

    pub fn send(&mut self, step: &Step, is_last: bool, channel: &mut Channel) -> Result<()> {
        let step = postcard::to_stdvec(step).map_err(std::io::Error::other);
        channel.send(
            &Report::Step { is_last }.into(),
            &step.step("save the execution")?,
        )?;
        self.sent.append(&mut self.unsent);
        self.is_writing = true;
        Ok(())
    }

    /// Takes note that the step is stored, and returns the tasks that may now start.
    pub fn confirm(&mut self) -> Vec<(Task, CallKind)> {
        self.is_writing = false;
        std::mem::take(&mut self.sent)
    }
}
