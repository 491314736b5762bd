//! The baseline: Firecracker alone restores a function's snapshot, and its guest answers.
//!
//! It has no jailer, no cgroup and no HTTP, and its network namespace is made beforehand.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::symlink;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::{Barrier, OnceLock};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, ensure};
use fcfaas_network::{Link, Namespace};
use fcfaas_protocol::{Decoder, GuestMessage, Hello, HostMessage, Invocation, VSOCK_PORT, encode};
use rustix::process::Signal;
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use serde_json::json;
use tempfile::TempDir;

use super::Subject;
use super::phases::Sample;
use crate::client::Phases;
use crate::processes::{ChildGuard, descendants};
use crate::program::Program;
use crate::stats::millis;
use crate::threads::map_on_threads;

/// The files in a clone's jail. The snapshot refers to the drives by these names.
const FILES: [&str; 5] = ["firecracker", "loaded.state", "guest.mem", "root0", "code"];
const POLL: Duration = Duration::from_micros(100);
const MAX_WAIT: Duration = Duration::from_secs(300);

pub(super) struct PlainRestore<'a> {
    subject: &'a Subject<'a>,
    /// Holding these open keeps the files alive after the jail is gone.
    files: Vec<File>,
}

impl<'a> PlainRestore<'a> {
    /// Takes the files from the jail of the subject's first clone.
    pub fn of(subject: &'a Subject<'a>) -> Result<Self> {
        // The jail exists at least until the clone has answered, so look for it during a request.
        let (program, client, name) = (subject.program, &subject.rig.client, &subject.name);
        let daemon = subject.rig.daemon.pid();
        subject.rig.settle();
        let open_all = |pid| {
            let open = |name| File::open(format!("/proc/{pid}/root/{name}")).ok();
            FILES.into_iter().map(open).collect::<Option<Vec<_>>>()
        };
        let files = std::thread::scope(|scope| {
            let call = scope.spawn(|| program.call(client, name));
            loop {
                let has_answered = call.is_finished();
                match descendants(daemon).into_iter().find_map(open_all) {
                    None if !has_answered => std::thread::sleep(POLL),
                    files => break files,
                }
            }
        });
        Ok(Self {
            files: files.context("cannot find a clone's jail")?,
            subject,
        })
    }

    pub fn sample(&self) -> Result<Sample> {
        self.burst(1)?.pop().context("nothing was restored")
    }

    /// Restores `count` guests at once. They all run until the last has answered, as clones do.
    pub fn burst(&self, count: usize) -> Result<Vec<Sample>> {
        let places: Vec<_> = (0..count).map(|_| self.place()).collect::<Result<_>>()?;
        let (program, zero) = (self.subject.program, OnceLock::new());
        self.subject.rig.settle();
        let (ready, done) = (Barrier::new(count), Barrier::new(count));
        // Each enters its namespace on a thread of its own, which its Firecracker then inherits.
        map_on_threads(count, &places, |(folder, namespace, _link)| {
            let entered = File::open(namespace.path()).and_then(|it| {
                Ok(move_into_link_name_space(
                    it.as_fd(),
                    Some(LinkNameSpaceType::Network),
                )?)
            });
            ready.wait();
            let zero = *zero.get_or_init(Instant::now);
            let restored = entered
                .map_err(Into::into)
                .and_then(|()| restore(folder.path(), program, zero));
            done.wait();
            restored.map(|(phases, _vmm)| Sample::of(phases))
        })
    }

    fn place(&self) -> Result<(TempDir, Namespace, Link)> {
        let folder = TempDir::with_prefix("fcfaas-bench-")?;
        for (name, file) in FILES.iter().zip(&self.files) {
            let open = format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd());
            symlink(open, folder.path().join(name))?;
        }
        let (namespace, link) = Namespace::for_vmm()?;
        Ok((folder, namespace, link))
    }
}

fn restore(folder: &Path, program: &Program, began: Instant) -> Result<(Phases, ChildGuard)> {
    let (mut phases, mut last_ended) = (Phases::new(), began);
    let mut ended = |phase: &str| {
        let began = std::mem::replace(&mut last_ended, Instant::now());
        phases.insert(phase.to_owned(), millis(last_ended - began));
    };
    let mut firecracker = Command::new(folder.join("firecracker"));
    firecracker.args(["--api-sock", "api.sock", "--level", "Error"]);
    firecracker.current_dir(folder);
    firecracker.stdin(Stdio::null()).stdout(Stdio::null());
    let mut vmm = ChildGuard(firecracker.spawn()?, Signal::KILL);
    let api = loop {
        match UnixStream::connect(folder.join("api.sock")) {
            Ok(api) => break api,
            Err(_) => ensure!(vmm.0.try_wait()?.is_none(), "Firecracker ended"),
        }
        std::thread::sleep(POLL);
    };
    ended("vmm");

    let memory = json!({"backend_type": "File", "backend_path": "guest.mem"});
    let load = json!({"snapshot_path": "loaded.state", "mem_backend": memory, "resume_vm": true})
        .to_string();
    let length = load.len();
    let request = format!("PUT /snapshot/load HTTP/1.1\r\nContent-Length: {length}\r\n\r\n{load}");
    let status = ask(&api, &request)?;
    ensure!(status.contains(" 204"), "Firecracker's load gave {status}");
    ended("load");

    let agent = UnixStream::connect(folder.join("vsock.sock"))?;
    let greeting = ask(&agent, &format!("CONNECT {VSOCK_PORT}\n"))?;
    ensure!(greeting.starts_with("OK "), "vsock answered {greeting:?}");
    ended("resume");

    let handler_ms = invoke(agent, program)?;
    ended("guest");
    phases
        .entry("guest".to_owned())
        .and_modify(|it| *it -= handler_ms);
    phases.insert("handler".to_owned(), handler_ms);
    Ok((phases, vmm))
}

/// Sends `request`, and returns the first line of the reply. The rest may be discarded.
fn ask(mut stream: &UnixStream, request: &str) -> Result<String> {
    stream.set_read_timeout(Some(MAX_WAIT))?;
    stream.write_all(request.as_bytes())?;
    let mut line = String::new();
    BufReader::new(stream).read_line(&mut line)?;
    Ok(line)
}

/// Sends one request to the agent, and returns the milliseconds that the handler took.
fn invoke(mut agent: UnixStream, program: &Program) -> Result<f64> {
    let mut hello = Hello {
        now: SystemTime::now(),
        entropy: [0; 32],
    };
    fastrand::Rng::new().fill(&mut hello.entropy);
    let invoke = HostMessage::Invoke(Invocation {
        request_id: "plain".to_owned(),
        ..Invocation::default()
    });
    let mut request = Vec::new();
    encode(&HostMessage::Hello(hello), &[], &mut request)?;
    encode(&invoke, program.event.as_bytes(), &mut request)?;
    agent.write_all(&request)?;
    let (mut decoder, mut buffer) = (Decoder::default(), [0; 16 << 10]);
    loop {
        let Some(frame) = decoder.next_frame()? else {
            let count = agent.read(&mut buffer)?;
            ensure!(count > 0, "the guest hung up");
            decoder.feed(&buffer[..count]);
            continue;
        };
        if let GuestMessage::Response(response) = frame.message {
            ensure!(
                !response.failed,
                "the function failed: {}",
                String::from_utf8_lossy(&frame.payload)
            );
            program.check(&frame.payload)?;
            return Ok(millis(response.duration));
        }
    }
}
