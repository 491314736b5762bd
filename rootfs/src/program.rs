//! Finds and runs the host's programs.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::error::{Error, IoContext, MissingProgram};
use crate::loader;

/// Only the runtimes from conda-forge need it.
pub const MICROMAMBA: &str = "micromamba";

/// The programs that building the assets needs.
pub const HOST_PROGRAMS: &[&str] = &["apt-get", "dpkg-deb", "mkfs.erofs", "xz"];

/// An ordinary user's PATH often lacks these.
const SBIN: [&str; 3] = ["/usr/local/sbin", "/usr/sbin", "/sbin"];

/// How much of a failed program's output an error keeps.
const OUTPUT_LINES: usize = 12;

/// Looks for a program on PATH, and then in the `sbin` folders.
pub fn find_program(name: &str) -> Result<PathBuf, MissingProgram> {
    let in_sbin = |_| which::which_in(name, Some(SBIN.join(":")), "/");
    which::which(name)
        .or_else(in_sbin)
        .map_err(|_| MissingProgram {
            name: name.to_owned(),
            remedy: remedy(name),
        })
}

fn remedy(name: &str) -> String {
    match package_of(name) {
        Some(package) => format!("run `sudo apt-get install --no-install-recommends {package}`"),
        None if name == MICROMAMBA => {
            "put the program from its own release in /usr/local/bin".to_owned()
        }
        None => "install it and put it on PATH".to_owned(),
    }
}

fn package_of(program: &str) -> Option<&'static str> {
    Some(match program {
        "apt-get" => "apt",
        "debugfs" => "e2fsprogs",
        "dpkg-deb" => "dpkg",
        "unsquashfs" => "squashfs-tools",
        "mkfs.erofs" | "fsck.erofs" => "erofs-utils",
        "qemu-system-x86_64" => "qemu-system-x86",
        "xz" => "xz-utils",
        _ => return None,
    })
}

/// A command for one of the host's programs.
pub(crate) fn command(name: &str) -> Result<Command, Error> {
    let mut command = Command::new(find_program(name)?);
    // This variable would make mkfs.erofs clamp file times.
    command.env_remove("SOURCE_DATE_EPOCH");
    Ok(command)
}

/// Runs a command to its end, and returns its standard output.
pub(crate) fn run(command: &mut Command) -> Result<Vec<u8>, Error> {
    let output = command.stdin(Stdio::null()).output();
    let program = loader::program_of(command);
    let output = output.context("run", program)?;
    if output.status.success() {
        return Ok(output.stdout);
    }
    let (stdout, stderr) = (&output.stdout, &output.stderr);
    let text = String::from_utf8_lossy(if stderr.is_empty() { stdout } else { stderr });
    let lines: Vec<&str> = text.trim().lines().collect();
    let name = program.file_name().unwrap_or_default();
    Err(Error::Program {
        program: name.to_string_lossy().into_owned(),
        status: output.status,
        output: lines[lines.len().saturating_sub(OUTPUT_LINES)..].join("\n"),
    })
}

pub(crate) fn unxz(file: &Path) -> Result<Vec<u8>, Error> {
    run(command("xz")?.args(["--decompress", "--stdout"]).arg(file))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_program_says_how_to_get_it() {
        assert_eq!(
            remedy("qemu-system-x86_64"),
            "run `sudo apt-get install --no-install-recommends qemu-system-x86`"
        );
        let unknown = find_program("fcfaas-no-such-program").unwrap_err();
        assert!(unknown.to_string().ends_with("put it on PATH"));
        assert!(HOST_PROGRAMS.iter().all(|name| package_of(name).is_some()));
    }

    #[test]
    fn a_program_under_a_loader_has_its_own_name() {
        let command = loader::command(Path::new("/tree"), "bin/java");
        assert_eq!(loader::program_of(&command), Path::new("bin/java"));
    }

    #[test]
    fn a_failure_keeps_the_end_of_the_output() {
        let script = "seq 100 >&2; exit 3";
        let error = run(command("sh").unwrap().args(["-c", script])).unwrap_err();
        let message = error.to_string();
        assert!(message.starts_with("sh failed (exit status: 3):\n89\n"));
        assert!(message.ends_with("\n100"));
    }
}
