//! The guest agent. It ships with `fcfaas`, which copies it into the initramfs.

fn main() -> std::process::ExitCode {
    fcfaas_guest_agent::main()
}
