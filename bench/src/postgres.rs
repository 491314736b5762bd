//! A PostgreSQL server on loopback, which takes a password by SCRAM.

use std::fs;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use anyhow::Result;
use fcfaas_protocol::network::HOST_NAME;
use rustix::process::Signal;
use tempfile::TempDir;

use crate::package;
use crate::processes::ChildGuard;
use crate::rig::{require_root, wait_until};

const NOBODY: u32 = 65_534;

/// A running server. Dropping this ends the server and deletes its data.
pub struct Postgres {
    /// The URL by which a function reaches the server.
    pub url: String,
    _server: ChildGuard,
    _folder: TempDir,
}

impl Postgres {
    /// Starts the server and waits until it answers. Debian's programs are preferred to `PATH`.
    pub fn start(port: u16) -> Result<Self> {
        require_root()?;
        let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten();
        let programs = versions.flatten().map(|it| it.path().join("bin"));
        let programs = programs.filter(|it| it.join("initdb").exists()).max();
        let programs = programs.unwrap_or_default();
        let (folder, password) = (TempDir::new()?, format!("{:x}", fastrand::u128(..)));
        fs::write(folder.path().join("password"), &password)?;
        std::os::unix::fs::chown(&folder, Some(NOBODY), None)?;
        let command = |program: &str, words: &str| {
            let mut command = Command::new(programs.join(program));
            command.uid(NOBODY).gid(NOBODY).current_dir(&folder);
            command.env("LC_ALL", "C").env("PGPORT", port.to_string());
            command.args(words.split(' '));
            command
        };
        let words = "--no-sync --auth=scram-sha-256 --username=app --pwfile=password -E UTF8 data";
        package::run(&mut command("initdb", words))?;
        let words = "-D data -h 127.0.0.1 -c unix_socket_directories=";
        let server = command("postgres", words).stderr(Stdio::null()).spawn()?;
        let mut probe = command("pg_isready", "-qh 127.0.0.1");
        let postgres = Self {
            url: format!("postgresql://app:{password}@{HOST_NAME}:{port}/postgres"),
            _server: ChildGuard(server, Signal::QUIT),
            _folder: folder,
        };
        wait_until("PostgreSQL answers", || Ok(probe.status()?.success()))?;
        Ok(postgres)
    }
}
