//! Runs a definition without Task states inside this process, with no daemon.

use std::path::Path;
use std::rc::Rc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, anyhow};
use fcfaas_engine::workflow::Ending;
use fcfaas_model::catalog::{DEFAULT_TENANT, Name, WorkflowRecord, new_id, parse_workflow};
use fcfaas_workflow::history::timeline;
use fcfaas_workflow::{
    Call, Context, Environment, Event, Execution, Outcome, Progress, StateMachine, TaskId,
};

use super::run::Report;
use fcfaas_api::wire::workflow_result;

struct Local {
    began: Instant,
    /// `None` unless a timeline was asked for.
    events: Option<Vec<Event>>,
    no_randomness: Option<getrandom::Error>,
}

impl Environment for Local {
    fn elapsed(&self) -> Duration {
        self.began.elapsed()
    }

    fn fill_random(&mut self, bytes: &mut [u8]) {
        self.no_randomness = self.no_randomness.or(getrandom::fill(bytes).err());
    }

    // The definition has no tasks.
    fn start_task(&mut self, _: TaskId, _: Call) {}

    fn task_age(&self, _: TaskId) -> Duration {
        Duration::ZERO
    }

    fn cancel_task(&mut self, _: TaskId) {}

    fn record(&mut self, event: Event) {
        if let Some(events) = &mut self.events {
            events.push(event);
        }
    }
}

pub fn run(
    machine: StateMachine,
    path: &Path,
    input: String,
    wants_timeline: bool,
) -> Result<Report> {
    let input = Rc::new(input.into_bytes());
    let mut execution = Execution::new(Rc::new(machine), context(path), input);
    let mut local = Local {
        began: Instant::now(),
        events: wants_timeline.then(Vec::new),
        no_randomness: None,
    };
    let outcome = loop {
        let progress = execution.advance(&mut local);
        if let Some(error) = local.no_randomness {
            return Err(anyhow!("the kernel gives no random numbers: {error}"));
        }
        match progress {
            Progress::Waiting { until } => {
                std::thread::sleep(until.saturating_sub(local.elapsed()))
            }
            Progress::Done(outcome) => break outcome,
        }
    };
    let ending = match outcome {
        Outcome::Succeeded(output) => Ending::Succeeded(output.bytes().to_vec()),
        Outcome::Failed(failure) => Ending::Failed(failure),
        Outcome::TimedOut => Ending::TimedOut,
    };
    Ok(Report {
        result: workflow_result(ending.into()),
        spans: timeline(local.events.iter().flatten().filter_map(Event::mark)),
        spilled_tasks: 0,
    })
}

/// The context that the definition would have if it were deployed under its file's name.
fn context(path: &Path) -> Context {
    let file = path.file_name().and_then(|name| name.to_str());
    let stem = file.and_then(|name| parse_workflow(name.split('.').next()?).ok());
    let name = Name::new(stem.map_or("workflow", |(name, _)| name), DEFAULT_TENANT);
    let (record, execution_name) = (WorkflowRecord::new(name, String::new()), new_id());
    Context {
        execution_arn: record.execution_arn(&execution_name),
        execution_name,
        machine_arn: record.arn(),
        role_arn: record.role_arn(),
        machine_name: record.name.short,
        started: SystemTime::now(),
        records_data: false,
    }
}
