//! Runs AWS Lambda functions in Firecracker microVMs.
//!
//! A request goes down these layers: [`api`], [`service`], [`scheduler`],
//! [`instance`], [`guest`], [`backend`]. New instances come from a
//! [`deployment`], which clones a [`snapshot`].

mod api;
mod backend;
mod cli;
mod config;
mod deployment;
mod function;
mod guest;
mod health;
mod host;
mod instance;
mod launcher;
mod logs;
mod package;
mod roster;
mod scheduler;
mod service;
mod snapshot;
mod text;

fn main() -> std::process::ExitCode {
    cli::main()
}

/// Runs file or CPU work where it cannot stall requests.
async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> anyhow::Result<T> + Send + 'static,
) -> anyhow::Result<T> {
    tokio::task::spawn_blocking(work).await?
}
