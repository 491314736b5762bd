//! The output of a workflow's sandboxes, which goes to their functions' logs and to the workflow's.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use fcfaas_model::catalog::VersionId;
use fcfaas_model::text::brief;
use fcfaas_protocol::network::Station;
use fcfaas_protocol::workflow::{Activity, MAX_SANDBOXES};

use crate::logs::LogWriter;
use crate::workflow::Workflow;

#[derive(Default)]
pub(super) struct SandboxLogs {
    /// The workflow, and the id of the instance that runs it.
    workflow: Option<(Arc<Workflow>, String)>,
    logs: HashMap<Station, SandboxLog>,
}

pub(super) struct SandboxLog {
    writer: LogWriter,
    /// Copies the running task's output to the workflow's log. Made at the first output.
    echo: Option<LogWriter>,
    version: VersionId,
    memory_mb: u32,
}

impl SandboxLogs {
    pub fn open(&mut self, workflow: &Arc<Workflow>, instance: &str) {
        (self.workflow).get_or_insert_with(|| (workflow.clone(), instance.to_owned()));
    }

    /// `None` before the first execution, and for a sandbox that cannot exist.
    pub fn of(&mut self, station: Station) -> Option<&mut SandboxLog> {
        let (workflow, instance) = self.workflow.as_ref()?;
        let member = workflow.members.get(usize::from(station.function))?;
        if self.logs.len() >= MAX_SANDBOXES as usize {
            return self.logs.get_mut(&station);
        }
        let writer = || {
            let mut writer = member.log.writer(instance);
            writer.logging = member.function.version.logging();
            writer
        };
        Some(self.logs.entry(station).or_insert_with(|| SandboxLog {
            writer: writer(),
            echo: None,
            version: member.function.id,
            memory_mb: member.function.settings().memory_mb,
        }))
    }
}

impl SandboxLog {
    pub fn record(&mut self, activity: Activity, output: &[u8], workflow_log: &LogWriter) {
        let writer = &mut self.writer;
        match activity {
            Activity::Started(id) => {
                self.echo = None;
                writer.start_request(&brief(&id), self.version);
            }
            Activity::Log => {
                writer.write(output);
                self.echo
                    .get_or_insert_with(|| workflow_log.sibling())
                    .write(output);
            }
            Activity::Ended(mut response) => {
                response.request_id = brief(&response.request_id);
                writer.report(&response, self.memory_mb, Duration::ZERO);
                writer.leave_request();
                self.echo = None;
            }
            Activity::Tainted(cause) => writer.note(&format!("TAINTED {}", brief(&cause))),
        }
    }
}
