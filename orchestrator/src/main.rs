//! Runs AWS Lambda functions in Firecracker microVMs.
//!
//! This crate is the top layer: the HTTP [`api`], the commands in [`cli`], and the [`config`] file.
//! `docs/architecture.md` shows the crates below it.

mod api;
mod cli;
mod config;
mod signature;

fn main() -> std::process::ExitCode {
    cli::main()
}
