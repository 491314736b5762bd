//! A state machine with the functions that share its VM.

mod execution;
mod history;
pub mod journal;
mod lanes;
mod sizing;

use std::sync::Arc;

pub use execution::{Ending, Execution, Mode, Ran, Run, Task, TaskRunner};
use fcfaas_model::catalog::{
    FunctionVersion, Isolation, Lanes, Name, Reference, Settings, Target, WorkflowRecord,
    function_arn,
};
use fcfaas_model::error::{NotFound, Rejected};
use fcfaas_model::{Error, Result, require};
use fcfaas_protocol::workflow::{self as wire, Capacity, MAX_MEMBERS, RunsIn};
use fcfaas_protocol::{FunctionSpec, Runtime, RuntimeName};
use fcfaas_store::Digest;
use fcfaas_workflow::{FunctionUse, MachineType, StateMachine};
pub use history::History;
use sizing::{Need, Size};

use crate::logs::FunctionLog;
use crate::program::Spec;

/// The parts of a definition that the host needs: its functions, and any warning.
pub struct Outline {
    uses: Vec<FunctionUse>,
    pub warning: Option<String>,
}

impl Outline {
    /// Parses a workflow's definition. It blocks.
    pub fn of(definition: &str, of_type: MachineType) -> Result<Arc<Self>> {
        let machine = StateMachine::parse(definition)?;
        machine.check_type(of_type)?;
        let long_wait = machine.too_long_a_wait_for_express();
        let long_wait = long_wait.filter(|_| of_type == MachineType::Express);
        Ok(Arc::new(Self {
            uses: machine.functions(),
            warning: long_wait.map(|state| {
                format!("state {state:?} waits longer than an Express execution may last; use --type standard")
            }),
        }))
    }

    pub fn names(&self, function: &Name) -> bool {
        let names = |it: &FunctionUse| locate(&it.name, &function.tenant);
        (self.uses.iter().map(names)).any(|it| it.is_ok_and(|it| it.name == *function))
    }
}

/// A workflow is immutable: a change to its record or to one of its functions makes a new value.
pub struct Workflow {
    /// Without its versions and aliases.
    pub record: Arc<WorkflowRecord>,
    pub outline: Arc<Outline>,
    pub members: Vec<Member>,
    /// The functions that run in VMs of their own, each with the reason.
    pub outside: Vec<(String, &'static str)>,
    /// The functions that do not exist, each with what is wrong.
    pub unresolved: Vec<(String, String)>,
    /// For each function that was to be a thread and keeps its sandbox, the reason.
    pub lane_warnings: Vec<String>,
    /// A digest of the revisions of the record and of every member.
    pub revision: String,
    /// The settings of the workflow's VM.
    pub settings: Settings,
    shared_mib: u32,
}

/// Where a function that a workflow names can run.
pub enum Placement {
    Inside(Box<FunctionVersion>, FunctionLog),
    /// In VMs of its own, for this reason.
    Outside(&'static str),
}

/// A function that runs in the workflow's VM.
pub struct Member {
    pub function: FunctionVersion,
    pub log: FunctionLog,
    target: Target,
    /// The function's names, as the tasks write them.
    names: Vec<String>,
    /// How many tasks may call the function at once.
    width: u32,
    runs_alone: bool,
    runs_beside_others: bool,
    runs_in: RunsIn,
}

/// Resolves the function name in a task of `tenant`. No task can name another tenant's function.
pub fn locate(name: &str, tenant: &str) -> Result<Target, Rejected> {
    let reference = Reference::parse(name, None)?;
    require!(
        reference.tenant.is_none_or(|it| it == tenant),
        "a workflow runs only its own tenant's functions"
    );
    Ok(Target {
        name: Name::new(reference.name, tenant),
        qualifier: reference.qualifier.map(str::to_owned),
    })
}

impl Workflow {
    /// Decides where each function runs, and how large the VM is.
    pub fn plan(
        record: &WorkflowRecord,
        outline: Arc<Outline>,
        find: impl Fn(&Target) -> Result<Placement, NotFound>,
        spare_cpus: u32,
    ) -> Self {
        let (mut members, mut outside, mut unresolved) = (Vec::<Member>::new(), vec![], vec![]);
        for used in &outline.uses {
            let resolve = || {
                let target = locate(&used.name, &record.name.tenant)?;
                Ok::<_, Error>((find(&target)?, target))
            };
            match resolve() {
                Ok((Placement::Inside(function, log), target)) => {
                    let (names, width) = (vec![used.name.clone()], used.width);
                    let new = Member {
                        function: *function,
                        log,
                        target,
                        names,
                        width,
                        runs_alone: used.runs_alone,
                        runs_beside_others: used.runs_beside_others,
                        runs_in: RunsIn::Sandboxes,
                    };
                    match members.iter().position(|it| it.target == new.target) {
                        Some(known) => members[known].absorb(new),
                        None if members.len() < MAX_MEMBERS => members.push(new),
                        None => outside.push((used.name.clone(), "the VM has its most functions")),
                    }
                }
                Ok((Placement::Outside(reason), _)) => outside.push((used.name.clone(), reason)),
                Err(error) => {
                    let FunctionUse { state, field, .. } = used;
                    let fault = format!("state {state:?}, field {field}: {error}");
                    unresolved.push((used.name.clone(), fault));
                }
            }
        }
        let lane_warnings = match record.lanes {
            Lanes::Processes => Vec::new(),
            Lanes::TrustingThreads => assign_lanes(&mut members),
        };
        let settings = || members.iter().map(|member| member.function.settings());
        let needs: Vec<_> = members.iter().flat_map(Member::needs).collect();
        let size = Size::of(&needs, record.memory_mb, record.vcpus, spare_cpus);
        let keeps_state = settings().any(|it| it.isolation == Isolation::None);
        let revisions = members
            .iter()
            .map(|it| (&it.names, &it.function.version.revision));
        let made_from = format!("{} {:?}", record.revision, Vec::from_iter(revisions));
        Self {
            revision: Digest::of(made_from.as_bytes()).to_string(),
            settings: Settings {
                memory_mb: size.memory_mib,
                tmp_mb: sizing::tmp_mib(settings().map(|it| it.tmp_mb)),
                vcpus: size.vcpus,
                isolation: if keeps_state {
                    Isolation::None
                } else {
                    Isolation::Rewind
                },
                max_age_seconds: settings().filter_map(|it| it.max_age_seconds).min(),
                ..Settings::default()
            },
            shared_mib: size.shared_mib,
            record: record.latest().into(),
            outline,
            members,
            outside,
            unresolved,
            lane_warnings,
        }
    }

    /// The members' runtimes, sorted so that workflows with the same runtimes share a base.
    pub fn runtimes(&self) -> Vec<RuntimeName> {
        let mut runtimes = Vec::from_iter(self.members.iter().map(|it| it.function.runtime()));
        runtimes.sort_by_key(ToString::to_string);
        runtimes.dedup();
        if runtimes.is_empty() {
            runtimes.push(Runtime::Provided.into());
        }
        runtimes
    }

    pub fn fans_out(&self) -> bool {
        self.members.iter().any(|member| member.width > 1)
    }

    /// The workflow as its agent must know it, given each member's spec.
    pub fn spec(&self, specs: Vec<FunctionSpec>, has_snapshot: bool) -> Spec {
        let runtimes = self.runtimes();
        let describe = |(member, spec): (&Member, FunctionSpec)| {
            let root = runtimes
                .iter()
                .position(|it| *it == member.function.runtime());
            let at_once = if self.shared_mib == 0 {
                1
            } else {
                self.settings.vcpus.max(2)
            };
            wire::Member {
                names: member.all_names(),
                qualifier: member.target.qualifier.clone(),
                root: root.and_then(|it| it.try_into().ok()).unwrap_or(0),
                sandboxes: member.width.clamp(1, at_once).try_into().unwrap_or(1),
                runs_in: member.runs_in,
                spec,
            }
        };
        Spec::Workflow {
            definition: self.record.definition.clone().into(),
            members: self.members.iter().zip(specs).map(describe).collect(),
            capacity: Capacity {
                cpus: self.settings.vcpus,
                memory_mib: self.settings.shape().memory_mib,
                shared_mib: self.shared_mib,
                interpreter_mib: sizing::INTERPRETER_MIB,
                has_snapshot,
            },
        }
    }
}

/// Returns a warning for each member that keeps its sandbox.
fn assign_lanes(members: &mut [Member]) -> Vec<String> {
    let candidates = members.iter().map(|it| lanes::Candidate {
        function: &it.function,
        runs_alone: it.runs_alone,
        runs_beside_others: it.runs_beside_others,
    });
    let chosen = lanes::choose(&Vec::from_iter(candidates));
    let assign = |(member, lane): (&mut Member, Result<RunsIn, String>)| {
        let why = lane.map(|it| member.runs_in = it).err()?;
        Some(format!(
            "{} keeps its sandbox, as {why}",
            member.function.name.short
        ))
    };
    members.iter_mut().zip(chosen).filter_map(assign).collect()
}

impl Member {
    fn absorb(&mut self, other: Self) {
        self.names.extend(other.names);
        self.width = self.width.saturating_add(other.width);
        self.runs_alone |= other.runs_alone;
        self.runs_beside_others |= other.runs_beside_others;
    }

    /// A function that is a thread and also has sandboxes needs its memory twice.
    fn needs(&self) -> impl Iterator<Item = Need> {
        let shape = self.function.settings().shape_without_tmp();
        let widths = [
            Some(self.width),
            (self.runs_in == RunsIn::ThreadAndSandboxes).then_some(1),
        ];
        widths.into_iter().flatten().map(move |width| Need {
            memory_mib: shape.memory_mib,
            vcpus: shape.vcpus,
            width,
        })
    }

    /// The names in the definition, and those that a task is likely to compute at run time.
    fn all_names(&self) -> Vec<String> {
        let (name, qualifier) = (&self.target.name.short, self.target.qualifier.as_deref());
        let arn = function_arn(&self.function.settings().region, name, qualifier);
        let short = qualifier.map_or_else(|| name.clone(), |it| format!("{name}:{it}"));
        [&self.names[..], &[short, arn]].concat()
    }
}
