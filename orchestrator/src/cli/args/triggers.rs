//! The flags of `queue`, `schedule` and `webhook`.

use clap::Subcommand;
use fcfaas_model::catalog::DEFAULT_GROUP;

use super::InputArgs;

#[derive(Debug, Subcommand)]
pub enum QueueAction {
    /// Create a mapping, and print its id
    Add(QueueArgs),
    /// List the mappings
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Stop taking messages
    Pause(MappingChoice),
    /// Take messages again
    Resume(MappingChoice),
    /// Delete a mapping, but not its queue
    Delete(MappingChoice),
}

#[derive(Debug, clap::Args)]
pub struct QueueArgs {
    /// The function, perhaps with :ALIAS
    pub function: String,
    /// The queue's ARN
    pub queue: String,
    /// The most messages in one event
    #[arg(long, value_name = "N", default_value = "10")]
    pub batch_size: u32,
    /// How long a batch may wait to fill up
    #[arg(long, value_name = "SECONDS", default_value = "0")]
    pub window: u32,
    /// The most batches that run at once
    #[arg(long, value_name = "N")]
    pub max_concurrency: Option<u32>,
    /// A pattern that messages must match, or else they are deleted; repeat it for alternatives
    #[arg(long = "filter", value_name = "JSON")]
    pub filters: Vec<String>,
    /// Give the function each message's body as its event, as for a bucket's notifications
    #[arg(long, conflicts_with_all = ["batch_size", "window"])]
    pub unwrap: bool,
}

#[derive(Debug, clap::Args)]
pub struct MappingChoice {
    /// The mapping's id, or its function or queue if that has only one
    pub mapping: String,
}

#[derive(Debug, Subcommand)]
pub enum ScheduleAction {
    /// Create a schedule, or replace and resume it, and print its next tick
    Set(ScheduleArgs),
    /// List the schedules
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Stop firing
    Pause(ScheduleChoice),
    /// Fire again, from the next tick
    Resume(ScheduleChoice),
    /// Delete a schedule
    Delete(ScheduleChoice),
}

#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("target").required(true))]
#[command(mut_arg("data", |it| it.help("The input [default: Scheduler's Scheduled Event]")))]
pub struct ScheduleArgs {
    #[command(flatten)]
    pub schedule: ScheduleChoice,
    /// 'rate(5 minutes)', 'cron(0 3 * * ? *)' or 'at(2030-01-31T09:00:00)'
    pub expression: String,
    /// The function to invoke, perhaps with :ALIAS
    #[arg(long, value_name = "NAME", group = "target")]
    pub function: Option<String>,
    /// The workflow to start, perhaps with :ALIAS
    #[arg(long, value_name = "NAME", group = "target")]
    pub workflow: Option<String>,
    /// The zone of the expression's times, such as Europe/Berlin
    #[arg(long, value_name = "ZONE", default_value = "UTC")]
    pub time_zone: String,
    /// Send the event that an EventBridge rule would send
    #[arg(long, conflicts_with_all = ["data", "file"])]
    pub as_rule: bool,
    #[command(flatten)]
    pub input: InputArgs,
}

#[derive(Debug, clap::Args)]
pub struct ScheduleChoice {
    /// The schedule
    pub name: String,
    /// The schedule's group
    #[arg(long, value_name = "NAME", default_value = DEFAULT_GROUP)]
    pub group: String,
}

#[derive(Debug, clap::Args)]
pub struct WebhookArgs {
    /// The function, perhaps with :ALIAS
    pub name: String,
    /// Delete the webhook instead
    #[arg(long)]
    pub delete: bool,
    /// Print JSON
    #[arg(long, conflicts_with = "delete")]
    pub json: bool,
}
