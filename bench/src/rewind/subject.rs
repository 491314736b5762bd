//! A process to rewind directly, with no daemon or agent. It needs root.

use std::fs::{self, Permissions};
use std::io::{IoSlice, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::{ChildStdin, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use fcfaas_rewind::{Method, Options, Rewinder, Tracker};
use nix::sys::uio::{RemoteIoVec, process_vm_writev};
use nix::unistd::Pid;

use super::workloads::{PAGES, pages_env, source};
use crate::package;

const PAGE: usize = 4096;
const NOBODY: u32 = 65534;
const RESIDENT_MIB: usize = 16;

/// A process of 16 MiB, whose every request writes the same scattered pages.
pub struct Subject {
    /// Its checkpoint.
    pub rewinder: Rewinder,
    pid: Pid,
    input: ChildStdin,
    output: ChildStdout,
    dirty_pages: Vec<RemoteIoVec>,
    filler: Vec<u8>,
}

impl Subject {
    /// Starts one that writes `dirty_pages`, and maps `untouched_mib` that it never uses.
    pub fn start(tracker: Tracker, dirty_pages: usize, untouched_mib: usize) -> Result<Self> {
        let folder = package::compile(&[source!("c", "subject.c"), PAGES])?;
        fs::set_permissions(&folder, Permissions::from_mode(0o755))?;
        let mut command = Command::new(folder.path().join("bootstrap"));
        command.envs(pages_env(dirty_pages, RESIDENT_MIB, untouched_mib));
        command.uid(NOBODY).gid(NOBODY).current_dir("/");
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null());
        #[allow(unsafe_code)]
        // SAFETY: `prepare` makes system calls and allocates, and glibc keeps its
        // allocator usable in the child of a fork.
        unsafe {
            command.pre_exec(fcfaas_rewind::prepare)
        };
        let mut child = command.spawn()?;
        let (input, mut output) = child
            .stdin
            .take()
            .zip(child.stdout.take())
            .context("no pipes")?;
        let first_page = read_address(&mut output)?;
        let pages = (first_page..).step_by(2 * PAGE).take(dirty_pages);
        let options = Options {
            tracker,
            method: Method::default(),
            scratch: &[],
            links: &[],
        };
        Ok(Self {
            rewinder: Rewinder::checkpoint(child.id(), &options)?,
            pid: Pid::from_raw(child.id().try_into()?),
            input,
            output,
            dirty_pages: pages.map(|base| RemoteIoVec { base, len: PAGE }).collect(),
            filler: vec![1; dirty_pages * PAGE],
        })
    }

    /// Runs one request to its end.
    pub fn request(&mut self) -> Result<()> {
        self.input.write_all(&[2])?;
        self.rewinder.resume()?;
        // The subject makes no call that waits for its tracer.
        read_address(&mut self.output).map(drop)
    }

    /// Times one `process_vm_writev` over the pages that a request writes.
    pub fn time_bare_write(&self) -> Result<Duration> {
        let started = Instant::now();
        let written =
            process_vm_writev(self.pid, &[IoSlice::new(&self.filler)], &self.dirty_pages)?;
        let elapsed = started.elapsed();
        ensure!(written == self.filler.len(), "a bare write was cut short");
        Ok(elapsed)
    }
}

fn read_address(output: &mut ChildStdout) -> Result<usize> {
    let mut bytes = [0; size_of::<usize>()];
    output.read_exact(&mut bytes).context("the subject ended")?;
    Ok(usize::from_ne_bytes(bytes))
}
