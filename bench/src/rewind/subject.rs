//! A process to rewind directly, with no daemon or agent. It needs root.

use std::fs::{self, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::{ChildStdin, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use fcfaas_rewind::{Method, Options, Rewinder, Tracker};

use super::workloads::{PAGES, pages_env, source};
use crate::package;

const PAGE: usize = 4096;
const NOBODY: u32 = 65534;
const RESIDENT_MIB: usize = 16;

/// A process of 16 MiB, whose every request writes the same scattered pages.
pub struct Subject {
    /// The rewinder that holds the process's checkpoint.
    pub rewinder: Rewinder,
    pid: libc::pid_t,
    input: ChildStdin,
    output: ChildStdout,
    dirty_addresses: Vec<usize>,
    filler: Vec<u8>,
}

impl Subject {
    /// Starts a process that writes `dirty_pages` per request, and maps `untouched_mib` that it
    /// never uses.
    pub fn start(tracker: Tracker, dirty_pages: usize, untouched_mib: usize) -> Result<Self> {
        let folder = package::compile(&[source!("c", "subject.c"), PAGES])?;
        fs::set_permissions(&folder, Permissions::from_mode(0o755))?;
        let mut command = Command::new(folder.path().join("bootstrap"));
        command.envs(pages_env(dirty_pages, RESIDENT_MIB, untouched_mib));
        command.uid(NOBODY).gid(NOBODY).current_dir("/");
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        command.stderr(Stdio::null());
        #[allow(unsafe_code)]
        // SAFETY: `prepare` makes system calls and allocates, and glibc keeps its
        // allocator usable in the child of a fork.
        unsafe {
            command.pre_exec(fcfaas_rewind::prepare)
        };
        let mut child = command.spawn()?;
        let input = child.stdin.take().context("no pipes")?;
        let mut output = child.stdout.take().context("no pipes")?;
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
            pid: child.id().try_into()?,
            input,
            output,
            dirty_addresses: pages.collect(),
            filler: vec![1; dirty_pages * PAGE],
        })
    }

    /// Runs one request to its end.
    pub fn request(&mut self) -> Result<()> {
        self.input.write_all(&[2])?;
        self.rewinder.resume()?;
        // A blocking read is safe: the subject makes no system call that waits for its tracer.
        read_address(&mut self.output).map(drop)
    }

    /// Times one `process_vm_writev` over the pages that a request writes.
    pub fn time_bare_write(&self) -> Result<Duration> {
        let range = |address: usize, iov_len| libc::iovec {
            iov_base: address as *mut _,
            iov_len,
        };
        let source = range(self.filler.as_ptr() as usize, self.filler.len());
        let pages = Vec::from_iter(self.dirty_addresses.iter().map(|&it| range(it, PAGE)));
        let started = Instant::now();
        #[allow(unsafe_code)]
        // SAFETY: in this process the kernel only reads `source`, `pages` and `filler`, which
        // outlive the call and have the stated lengths. It writes only to the child's memory.
        let written = unsafe {
            libc::process_vm_writev(self.pid, &source, 1, pages.as_ptr(), pages.len() as _, 0)
        };
        let elapsed = started.elapsed();
        let written = usize::try_from(written).map_err(|_| io::Error::last_os_error())?;
        ensure!(written == self.filler.len(), "a bare write was cut short");
        Ok(elapsed)
    }
}

fn read_address(output: &mut ChildStdout) -> Result<usize> {
    let mut bytes = [0; size_of::<usize>()];
    output.read_exact(&mut bytes).context("the subject ended")?;
    Ok(usize::from_ne_bytes(bytes))
}
