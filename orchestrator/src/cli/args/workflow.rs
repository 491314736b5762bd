//! The commands and flags of `fcfaas workflow`. Their comments are the help text.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::{Subcommand, ValueEnum};
use fcfaas_model::catalog::Lanes;

use super::InputArgs;

#[derive(Debug, Subcommand)]
pub enum WorkflowAction {
    /// Create or replace a workflow, with its functions in one VM
    Deploy(WorkflowDeployArgs),
    /// Run a deployed workflow, or a definition; one without tasks needs no daemon
    Run(WorkflowRunArgs),
    /// Start an execution without waiting for it, and print its name
    Start(WorkflowStartArgs),
    /// List a workflow's executions, newest first
    Executions(ExecutionsArgs),
    /// Show an execution's timeline, and what it waits for
    Show {
        #[command(flatten)]
        execution: ExecutionArgs,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Abort an execution
    Stop(ExecutionArgs),
    /// Let a Standard execution that did not succeed go on from where it stopped
    Redrive(ExecutionArgs),
    /// List the workflows
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Delete a workflow, with its executions
    Delete {
        /// The workflow
        name: String,
    },
}

#[derive(Debug, clap::Args)]
pub struct WorkflowDeployArgs {
    /// Letters, digits, -, _ and dots
    pub name: String,
    /// Its definition in the Amazon States Language; - reads standard input
    pub file: PathBuf,
    /// How its executions run [default: as before, or express]
    #[arg(long = "type", value_name = "TYPE", ignore_case = true)]
    pub of_type: Option<TypeChoice>,
    /// The memory of its VM [default: from its functions]
    #[arg(long, value_name = "MB")]
    pub memory: Option<u32>,
    /// Virtual CPUs of its VM [default: from its functions]
    #[arg(long, value_name = "N")]
    pub vcpus: Option<u32>,
    /// What its functions run as: processes, or trusting-threads, which is faster and lets them
    /// read each other's memory [default: processes]
    #[arg(long, value_name = "KIND", value_parser = |it: &str| it.parse::<Lanes>())]
    pub lanes: Option<Lanes>,
    /// Whose workflow it is [default: the key's tenant, or the one who has it already]
    #[arg(long, value_name = "NAME")]
    pub tenant: Option<String>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Debug, clap::Args)]
pub struct WorkflowRunArgs {
    /// A deployed workflow, or a file with a definition
    #[arg(value_name = "NAME|FILE")]
    pub target: String,
    #[command(flatten)]
    pub input: InputArgs,
    /// Draw the states and their times on standard error
    #[arg(long)]
    pub timeline: bool,
}

#[derive(Debug, clap::Args)]
pub struct WorkflowStartArgs {
    /// The workflow, with :VERSION or :ALIAS if it has one
    pub workflow: String,
    #[command(flatten)]
    pub input: InputArgs,
    /// The execution's name, which a Standard workflow starts only once [default: a random one]
    #[arg(long)]
    pub name: Option<String>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Debug, clap::Args)]
pub struct ExecutionsArgs {
    /// The workflow, with :VERSION or :ALIAS if it has one
    pub workflow: String,
    /// Only those with this status
    #[arg(long, ignore_case = true)]
    pub status: Option<StatusChoice>,
    /// The most to list
    #[arg(long, value_name = "N", default_value = "50")]
    pub limit: NonZeroUsize,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Debug, clap::Args)]
pub struct ExecutionArgs {
    /// The workflow
    pub workflow: String,
    /// The execution's name
    pub execution: String,
}

#[derive(Debug, Clone, Copy, ValueEnum)]
pub enum TypeChoice {
    /// Fastest; lasts at most 5 minutes, and may run a task again after a crash
    Express,
    /// Durable; lasts up to a year, and can wait for callbacks
    Standard,
}

#[derive(Debug, Clone, Copy, ValueEnum)]
pub enum StatusChoice {
    Running,
    Succeeded,
    Failed,
    #[value(alias = "timed_out")]
    TimedOut,
    Aborted,
}
