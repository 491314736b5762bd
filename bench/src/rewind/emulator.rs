//! A rewound no-op beside AWS's runtime interface emulator, which isolates nothing.

use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpStream};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use rustix::process::Signal;
use serde::Serialize;
use serde_json::json;
use tempfile::TempDir;

use super::function::Mode;
use super::{Testbed, free_port, turns};
use crate::client::Client;
use crate::findings::{Table, Unavailable};
use crate::package;
use crate::processes::ChildGuard;
use crate::rig::wait_until;
use crate::stats::{median, paired_ratio};
use crate::target::Target;

const PROGRAM: &str = "aws-lambda-rie";
const CLIENT: &str = "awslambdaric==4.2.3";
/// The system's Python, which on Debian 12 is the same version as the guests'.
const PYTHON: &str = "/usr/bin/python3";
const HANDLER: &str = "def handler(event, context):\n    return event\n";
const MODES: [Mode; 2] = [Mode::Default, Mode::Rewind];

/// The mean microseconds of a request, in each round.
#[derive(Debug, Serialize)]
pub(super) struct Times {
    emulator: Vec<f64>,
    /// The rewound function's times, in the order of [`MODES`].
    rewound: [Vec<f64>; 2],
}

struct Emulator {
    _process: ChildGuard,
    client: Client,
    _task: TempDir,
}

/// A folder with AWS's client for Python.
pub(super) fn fetch() -> Result<PathBuf> {
    let why = || Unavailable(format!("{PROGRAM} is not on PATH"));
    which::which(PROGRAM).map_err(|_| why())?;
    let script = "import sys; print('%d.%d' % sys.version_info[:2], end='')";
    let version = Command::new(PYTHON).args(["-c", script]).output()?.stdout;
    package::wheel(CLIENT, Some(&String::from_utf8(version)?))
}

impl Emulator {
    fn start() -> Result<Self> {
        let (packages, task) = (fetch()?, TempDir::new()?);
        fs::write(task.path().join("app.py"), HANDLER)?;
        let (port, api_port) = (free_port()?, free_port()?);
        // The emulator logs each request to a file, as the daemon does.
        let log = File::create(task.path().join("log"))?;
        let mut command = Command::new(PROGRAM);
        command.arg(format!(
            "--runtime-interface-emulator-address=127.0.0.1:{port}"
        ));
        command.arg(format!("--runtime-api-address=127.0.0.1:{api_port}"));
        command.args([PYTHON, "-m", "awslambdaric", "app.handler"]);
        command.env("PYTHONPATH", packages).current_dir(&task);
        command.stdin(Stdio::null());
        command.stdout(log.try_clone()?).stderr(log);
        let emulator = Self {
            // On SIGTERM the emulator also ends its Python process.
            _process: ChildGuard(command.spawn().context(PROGRAM)?, Signal::TERM),
            client: Client::new(&format!("http://127.0.0.1:{port}")),
            _task: task,
        };
        let listens = || Ok(TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_ok());
        wait_until("the emulator listens", listens).map(|()| emulator)
    }
}

pub(super) fn measure(testbed: &Testbed) -> Result<Times> {
    let why = "it runs natively, and so is a peer only for the process backend";
    ensure!(!testbed.host.has_vms(), Unavailable(why.to_owned()));
    let emulator = Emulator::start()?;
    eprintln!("  racing {PROGRAM}");
    let zip = package::python(HANDLER)?;
    let temps = MODES.map(|mode| testbed.temp_function(&mode.name()));
    for (mode, temp) in MODES.into_iter().zip(&temps) {
        let settings = json!({"warmup": (mode == Mode::Rewind).then_some("{}")});
        testbed.client.deploy(&temp.name, &zip, &settings)?;
    }
    let ours = temps.iter().map(|it| (&testbed.client, it.name.as_str()));
    let rivals = Vec::from_iter(ours.chain([(&emulator.client, "function")]));
    let events = Vec::from_iter((0..128).map(|it| format!(r#"{{"n": {it}}}"#)));
    let mut micros = <[Vec<f64>; 3]>::default();
    // The first rounds warm the emulator's Python, and are not counted.
    for (round, order) in (0..4 + testbed.count([31, 5, 5])).zip(turns::orders(3)) {
        for index in order {
            let (client, name) = rivals[index];
            let route = format!("2015-03-31/functions/{name}/invocations");
            let (answers, time) = turns::take(&events, |it| client.exchange(&route, it))?;
            ensure!(answers == events, "{name} gave back something else");
            micros[index].extend((round >= 4).then_some(time));
        }
    }
    let [default, warmed, emulator] = micros;
    let rewound = [default, warmed];
    Ok(Times { emulator, rewound })
}

impl Times {
    pub fn table(&self) -> Table {
        let all = [&self.emulator, &self.rewound[0], &self.rewound[1]];
        let cells = all.map(|it| format!("{:.0}", median(it.iter().copied())));
        let heads = ["AWS's emulator", "rewound, no warm-up", "with one"];
        Table::new("A Python no-op, back to back: µs", &heads, [cells.into()])
    }

    pub fn targets(&self) -> impl Iterator<Item = Target> {
        MODES.iter().zip(&self.rewound).map(|(mode, times)| {
            let measure = format!("A rewound no-op {}, to AWS's emulator", mode.warmth());
            let ratio = paired_ratio(times, &self.emulator);
            Target::at_most(measure, ratio, 0.7)
        })
    }
}
