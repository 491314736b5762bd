//! The agent by itself, for a build that has no need of the daemon, such as Buildroot's.

fn main() -> std::process::ExitCode {
    fcfaas_guest_agent::main()
}
