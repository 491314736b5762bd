//! One run of a workflow, and the state that its caller and its instance share.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use fcfaas_memory::budget::Lineage;
use fcfaas_model::catalog::{Target, WorkflowRecord};
use fcfaas_model::checks::check_json;
use fcfaas_protocol::MAX_REQUEST_BYTES;
use fcfaas_protocol::workflow::{self as wire, Call, CallKind, CallOutcome};
use fcfaas_vmm::host::cpu;
use fcfaas_workflow::Failure;
use futures_util::future::BoxFuture;
use tokio_util::sync::CancellationToken;

use super::journal::GuestEnd;
use super::{History, Workflow, locate};
use crate::answer::{Answer, Origin};
use crate::hooks::{Gate, Guard};
use crate::nesting::Nesting;

/// A request to run a workflow.
#[derive(Default)]
pub struct Run {
    /// The end of the execution's ARN: its name, and then `:UUID` if the name was in use.
    pub name: String,
    /// The state machine to run, if it may differ from the workflow's latest.
    pub machine: Option<Arc<WorkflowRecord>>,
    pub mode: Mode,
    /// As `mode` says.
    pub input: Bytes,
    pub trace_id: Option<String>,
    pub depth: u32,
    /// Set if no client waits for the result.
    pub is_background: bool,
    /// Dropped when the execution leaves its workflow's queue.
    pub queue_place: Option<Guard>,
    pub gate: Option<Gate>,
    /// Aborts the execution, even while it is queued.
    pub stop: CancellationToken,
    /// Receives the execution's events as it runs.
    pub history: History,
}

#[derive(Default)]
pub enum Mode {
    /// The input is valid JSON.
    #[default]
    Express,
    /// The execution began at this time. The input is from [`link`](super::journal::link).
    Standard(SystemTime, GuestEnd),
    /// The input is a [`Trial`](fcfaas_workflow::Trial), as JSON.
    Trial,
}

/// The result of an execution.
pub struct Ran {
    /// `None` if a Standard execution has been parked.
    pub ending: Option<Ending>,
    /// `None` if the execution never had an instance.
    pub origin: Option<Origin>,
    /// How many tasks ran in their functions' own instances because the workflow's VM was full.
    pub spilled_tasks: u32,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Ending {
    /// Holds the output, which is valid JSON.
    Succeeded(Vec<u8>),
    Failed(Failure),
    TimedOut,
    Aborted,
}

impl Ending {
    fn failure(error: &str, cause: String) -> Self {
        Self::Failed(Failure {
            error: Some(error.to_owned()),
            cause: Some(cause),
        })
    }
}

/// A task that leaves the workflow's VM. Nothing in `call` or `event` is trusted.
pub struct Task {
    pub machine: Arc<WorkflowRecord>,
    /// The execution's name, as in its [`Run`].
    pub execution: String,
    pub call: Call,
    pub event: Bytes,
    pub trace_id: Option<String>,
    pub nesting: Nesting,
}

/// Runs tasks in their functions' own instances.
pub trait TaskRunner: Send + Sync {
    /// Dropping the future stops the function.
    fn run(self: Arc<Self>, task: Task) -> BoxFuture<'static, (CallOutcome, Bytes)>;

    /// The revision that a request to `target` would run now.
    fn revision_of(&self, target: &Target) -> Option<String>;
}

pub struct Execution {
    pub workflow: Arc<Workflow>,
    machine: Arc<WorkflowRecord>,
    mode: Mode,
    pub stop: CancellationToken,
    pub history: History,
    /// Weak, since the runner leads back to the pool in whose queue this execution may wait.
    runner: Weak<dyn TaskRunner>,
    name: String,
    trace_id: Option<String>,
    depth: u32,
    spilled_tasks: Arc<AtomicU32>,
    ending: OnceLock<wire::Ending>,
}

impl Execution {
    pub fn new(runner: Arc<dyn TaskRunner>, workflow: Arc<Workflow>, run: Run) -> Self {
        Self {
            machine: run.machine.unwrap_or_else(|| workflow.record.clone()),
            mode: run.mode,
            stop: run.stop,
            history: run.history,
            name: run.name,
            trace_id: run.trace_id,
            depth: run.depth,
            spilled_tasks: Arc::default(),
            ending: OnceLock::new(),
            workflow,
            runner: Arc::downgrade(&runner),
        }
    }

    /// The definition, unless it is the one that the workflow's guests have loaded.
    pub fn other_definition(&self) -> Option<Bytes> {
        let (own, loaded) = (&self.machine, &self.workflow.record);
        (own.revision != loaded.revision).then(|| own.definition.clone().into())
    }

    /// Set if the execution is Standard.
    pub fn journal(&self) -> Option<&GuestEnd> {
        match &self.mode {
            Mode::Standard(_, journal) => Some(journal),
            Mode::Express | Mode::Trial => None,
        }
    }

    /// Marks the execution as begun, and describes it for the guest.
    pub fn begin(&self, heartbeat: Duration) -> wire::Execution {
        let (workflow, record) = (&self.workflow, &self.machine);
        let began = self.history.begin();
        let (mode, started) = match &self.mode {
            Mode::Express => (wire::Mode::Express, began),
            Mode::Trial => (wire::Mode::Trial, began),
            Mode::Standard(started, GuestEnd { age: (age, at), .. }) => {
                (wire::Mode::Standard(*age + at.elapsed()), *started)
            }
        };
        let idle_cpus = workflow.fans_out().then(cpu::idle_count);
        wire::Execution {
            arn: record.execution_arn(&self.name),
            name: self.name.split(':').next().unwrap_or_default().to_owned(),
            machine_arn: record.arn(),
            machine_name: record.name.short.clone(),
            role_arn: record.role_arn(),
            mode,
            started,
            trace_id: self.trace_id.clone(),
            records_data: record.records_data || self.journal().is_some(),
            heartbeat,
            free_host_cpus: idle_cpus
                .unwrap_or(0)
                .saturating_sub(workflow.settings.vcpus),
        }
    }

    /// Runs a task outside the workflow's VM.
    pub fn call(
        &self,
        call: Call,
        event: Bytes,
        lineage: &Lineage,
    ) -> impl Future<Output = (CallOutcome, Bytes)> + use<> {
        let (runner, workflow) = (self.runner.upgrade(), self.workflow.clone());
        let (trace_id, nesting) = (
            self.trace_id.clone(),
            Nesting::within(self.depth, lineage.clone()),
        );
        let (machine, execution) = (self.machine.clone(), self.name.clone());
        let spills = (call.kind == CallKind::Spill).then(|| self.spilled_tasks.clone());
        async move {
            let may_run = |runner: &Arc<dyn TaskRunner>| {
                spills.is_none() || is_member_current(&workflow, &call.function, &**runner)
            };
            let Some(runner) = runner.filter(may_run) else {
                return (CallOutcome::Declined, Bytes::new());
            };
            let task = Task {
                machine,
                execution,
                call,
                event,
                trace_id,
                nesting,
            };
            let answer = runner.run(task).await;
            if let Some(spills) = spills.filter(|_| answer.0 != CallOutcome::Declined) {
                spills.fetch_add(1, Relaxed);
            }
            answer
        }
    }

    pub fn end(&self, ending: wire::Ending) {
        self.ending.get_or_init(|| ending);
    }

    /// `answer` is `None` if the execution was stopped before it had an instance.
    pub fn outcome(&self, answer: Option<Answer>) -> Ran {
        let (origin, output) = match answer {
            Some(answer) => (Some(answer.origin), answer.payload),
            None => Default::default(),
        };
        let ending = match self.ending.get().cloned() {
            Some(wire::Ending::Succeeded) => Some(checked(output)),
            Some(wire::Ending::Failed { error, cause }) => Some(Ending::Failed(Failure::new(
                error.as_deref(),
                cause.as_deref(),
            ))),
            Some(wire::Ending::TimedOut) => Some(Ending::TimedOut),
            Some(wire::Ending::Parked) if self.journal().is_some() => None,
            Some(wire::Ending::Aborted | wire::Ending::Parked) | None => Some(Ending::Aborted),
        };
        let spilled_tasks = self.spilled_tasks.load(Relaxed);
        Ran {
            ending,
            origin,
            spilled_tasks,
        }
    }
}

/// Whether the workflow's VM has the same revision of `function` as the function's own instances.
fn is_member_current(workflow: &Workflow, function: &str, runner: &dyn TaskRunner) -> bool {
    let target = locate(function, &workflow.record.name.tenant).ok();
    let mut members = workflow.members.iter();
    let member = members.find(|it| Some(&it.target) == target.as_ref());
    member.is_some_and(|it| {
        runner.revision_of(&it.target).as_ref() == Some(&it.function.version.revision)
    })
}

fn checked(output: Vec<u8>) -> Ending {
    if output.len() > MAX_REQUEST_BYTES {
        let cause = format!(
            "the execution's output has {} bytes; the limit is {MAX_REQUEST_BYTES}",
            output.len()
        );
        return Ending::failure("States.DataLimitExceeded", cause);
    }
    match check_json("the execution's output", &output) {
        Ok(()) => Ending::Succeeded(output),
        Err(error) => Ending::failure("States.Runtime", error.to_string()),
    }
}
