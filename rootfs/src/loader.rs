//! Runs a tree's programs on the host, under the tree's own loader and libraries.
//! Unlike a chroot, that needs no privileges.

use std::env;
use std::path::Path;
use std::process::Command;

use crate::spec::LANG_PREFIX;

pub(crate) const LIBRARY_DIR: &str = "usr/lib/x86_64-linux-gnu";
pub(crate) const LOADER: &str = "usr/lib/x86_64-linux-gnu/ld-linux-x86-64.so.2";

/// Prefixes of the variables that would load the host's libraries or modules.
const HOSTS_OWN: &[&str] = &[
    "CLASSPATH",
    "JAVA_",
    "JDK_",
    "LD_",
    "NODE_OPTIONS",
    "PYTHON",
    "_JAVA_",
];

/// A command that runs in `tree`, with the host's proxies, mirrors and certificates.
pub(crate) fn command(tree: &Path, program: impl AsRef<Path>) -> Command {
    let mut command = Command::new(tree.join(LOADER));
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if HOSTS_OWN.iter().any(|start| text.starts_with(start)) {
            command.env_remove(&name);
        }
    }
    let libraries = format!("{LANG_PREFIX}/lib:{LIBRARY_DIR}");
    command.current_dir(tree);
    command.args(["--inhibit-cache", "--library-path", &libraries]);
    command.arg(program.as_ref());
    command
}

/// The program that a command runs, through a loader or not.
pub(crate) fn program_of(command: &Command) -> &Path {
    let program = Path::new(command.get_program());
    let loaded = command
        .get_args()
        .skip_while(|it| *it != "--library-path")
        .nth(2);
    loaded
        .filter(|_| program.ends_with(LOADER))
        .map_or(program, Path::new)
}
