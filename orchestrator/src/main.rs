//! Runs AWS Lambda functions in Firecracker microVMs.
//!
//! A request goes down these layers: [`api`], [`service`], [`scheduler`],
//! [`instance`], [`guest`], [`backend`]. New instances come from a
//! [`deployment`], which clones a [`snapshot`]. The [`governor`] decides
//! what is kept between requests, within the [`budget`]. The [`catalog`] is
//! what users deployed, and [`events`] and [`executions`] are what nobody waits for.
//! A [`workflow`] goes down the same layers as a function: each is a [`workload`].

mod access;
mod api;
mod backend;
mod background;
mod bucket;
mod catalog;
mod checks;
mod cli;
mod config;
mod deployment;
mod events;
mod executions;
mod function;
mod governor;
mod guest;
mod health;
mod histogram;
mod host;
mod instance;
mod launcher;
mod log_files;
mod logs;
mod meters;
mod phases;
mod refusal;
mod roster;
mod scheduler;
mod service;
mod snapshot;
mod spelling;
mod start;
mod text;
mod uplink;
mod workflow;
mod workload;

fn main() -> std::process::ExitCode {
    cli::main()
}
