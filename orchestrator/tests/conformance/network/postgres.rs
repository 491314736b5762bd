//! A PostgreSQL server of the scenario's own, on loopback.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use rustix::process::Signal;
use tempfile::TempDir;

use crate::daemon::succeeds;
use crate::host::{self, eventually};

const NOBODY: u32 = 65_534;

pub struct Postgres {
    server: Child,
    _data: TempDir,
}

impl Postgres {
    pub fn start() -> Self {
        let installed =
            std::fs::read_dir("/usr/lib/postgresql").expect("`make test` installs PostgreSQL");
        let programs = installed.map(|version| version.unwrap().path().join("bin"));
        let programs = programs
            .filter(|it| it.join("initdb").exists())
            .max()
            .unwrap();
        let data = TempDir::new().unwrap();
        std::os::unix::fs::chown(&data, Some(NOBODY), None).unwrap();
        let command = |program: &str, words: &str| {
            let mut command = Command::new(programs.join(program));
            command
                .uid(NOBODY)
                .gid(NOBODY)
                .current_dir(&data)
                .env_clear()
                .args(words.split(' '));
            command
        };
        succeeds(&mut command(
            "initdb",
            "--no-sync --auth=trust --username=app .",
        ));
        let mut serve = command("postgres", "-D . -h 127.0.0.1 -c unix_socket_directories=");
        let server = serve.stderr(Stdio::null()).spawn().unwrap();
        eventually("PostgreSQL answers", || {
            command("pg_isready", "-qh 127.0.0.1")
                .status()
                .unwrap()
                .success()
        });
        Self {
            server,
            _data: data,
        }
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        host::signal(self.server.id(), Signal::QUIT);
        self.server.wait().unwrap();
    }
}
