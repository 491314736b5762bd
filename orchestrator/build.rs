//! Records the commit of a release build, for benchmarks' reports.

use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // Any other would be compiled again after each commit.
    if std::env::var("PROFILE").as_deref() != Ok("release") {
        return;
    }
    let Some(commit) = git("describe --always --dirty --abbrev=12 --exclude=*") else {
        return;
    };
    println!("cargo::rustc-env=FCFAAS_COMMIT={commit}");
    let moves = git("rev-parse --git-path logs/HEAD").filter(|it| std::fs::metadata(it).is_ok());
    let sources = git("ls-files -- ../*/src/*").unwrap_or_default();
    for path in sources.lines().chain(moves.as_deref()) {
        println!("cargo::rerun-if-changed={path}");
    }
}

fn git(arguments: &str) -> Option<String> {
    let output = Command::new("git").args(arguments.split(' ')).output();
    let printed = output.ok().filter(|it| it.status.success())?.stdout;
    Some(String::from_utf8(printed).ok()?.trim().to_owned())
}
