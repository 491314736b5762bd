//! Runs AWS Lambda functions in Firecracker microVMs.
//!
//! This crate is the top layer: the commands in [`cli`]. `docs/architecture.md` shows the crates
//! below it.

mod cli;

fn main() -> std::process::ExitCode {
    cli::main()
}
