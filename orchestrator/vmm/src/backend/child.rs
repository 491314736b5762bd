//! A VMM or agent process, and the resources that are freed when it ends.

use std::collections::VecDeque;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use fcfaas_model::text::printable;
use fcfaas_model::{Context, Error, Result, host_error};
use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio_util::sync::CancellationToken;

use super::process_id::ProcessId;
use super::{GuestProcess, Pausable};
use crate::host::Host;
use crate::host::memory::ProcessMemory;

const CONSOLE_BYTES: usize = 4096;
const CONSOLE_LINES_SHOWN: usize = 12;
/// Out of memory, the kernel ends a guest before a daemon that holds under nine tenths of it.
const OOM_SCORE_ADJUSTMENT: &str = "900";

/// A child process that is killed in the background when this value is dropped.
///
/// The process is not reaped before then, so its pid cannot be reused even if it dies.
pub struct Child {
    pub id: ProcessId,
    pub pausable: Arc<PausableProcess>,
    name: Arc<Mutex<String>>,
    /// The time limit for one [`Self::step`].
    pub patience: Duration,
    guard: Option<ProcessGuard>,
    console: Arc<Mutex<VecDeque<u8>>>,
    exited: CancellationToken,
}

/// Dropping this kills the process, blocks until it has exited, and then frees `resources`.
struct ProcessGuard {
    process: std::process::Child,
    id: ProcessId,
    resources: Vec<Box<dyn Send + Sync>>,
}

pub struct PausableProcess {
    id: ProcessId,
    memory: Option<ProcessMemory>,
}

impl PausableProcess {
    fn signal(&self, signal: Signal) {
        let _has_ended = self.id.with(|pid| Ok(kill_process(pid, signal)?));
    }
}

impl Pausable for PausableProcess {
    fn held_bytes(&self) -> Option<u64> {
        self.memory.as_ref()?.held_bytes()
    }

    fn set_paused(&self, is_paused: bool) {
        self.signal(if is_paused {
            Signal::STOP
        } else {
            Signal::CONT
        });
    }

    fn kill(&self) {
        self.signal(Signal::KILL);
    }
}

impl Drop for ProcessGuard {
    fn drop(&mut self) {
        let killed = self.process.kill();
        self.id.retire();
        if let Err(error) = killed.and_then(|()| self.process.wait()) {
            tracing::warn!(pid = self.process.id(), "cannot end a child: {error}");
        }
    }
}

impl Child {
    /// Starts `command`, and keeps `resources` until the process has exited. This call blocks.
    pub fn spawn(
        host: &Host,
        name: &str,
        mut command: Command,
        resources: impl Send + Sync + 'static,
    ) -> Result<Self> {
        let (output, input) = io::pipe()?;
        let output = pipe::Receiver::from_owned_fd(output.into())?;
        host.mark(&mut command);
        // A separate process group, so that Ctrl-C reaches only the daemon, which drains first.
        command
            .stdout(input.try_clone()?)
            .stderr(input)
            .process_group(0);
        let process = command
            .spawn()
            .with_context(|| format!("cannot run {}", command.get_program().display()))?;
        let score = format!("/proc/{}/oom_score_adj", process.id());
        let _has_ended = std::fs::write(score, OOM_SCORE_ADJUSTMENT);
        let id = ProcessId::new(Pid::from_child(&process));
        let memory = ProcessMemory::open(process.id());
        let child = Self {
            id: id.clone(),
            pausable: Arc::new(PausableProcess {
                id: id.clone(),
                memory,
            }),
            name: Arc::new(Mutex::new(name.to_owned())),
            patience: host.patience,
            guard: Some(ProcessGuard {
                process,
                id,
                resources: vec![Box::new(resources)],
            }),
            console: Arc::default(),
            exited: CancellationToken::new(),
        };
        let (console, exited) = (child.console.clone(), child.exited.clone());
        tokio::spawn(read_console(child.name.clone(), output, console, exited));
        Ok(child)
    }

    pub fn rename(&self, name: &str) {
        name.clone_into(&mut self.name.lock());
    }

    pub fn has_exited(&self) -> bool {
        self.exited.is_cancelled()
    }

    /// Runs a step that needs the child, and fails if it exits or hangs meanwhile.
    pub async fn step<T>(&self, name: &str, step: impl Future<Output = Result<T>>) -> Result<T> {
        let outcome = tokio::select! {
            biased;
            outcome = step => outcome,
            () = self.exited.cancelled() => Err(host_error!("the process exited")),
            () = tokio::time::sleep(self.patience) => Err(host_error!("no answer in {:?}", self.patience)),
        };
        match outcome {
            Ok(value) => Ok(value),
            Err(error) => Err(self.explain(error.context(format!("cannot {name}"))).await),
        }
    }
}

#[async_trait]
impl GuestProcess for Child {
    fn patience(&self) -> Duration {
        self.patience
    }

    fn keep(&mut self, resource: Box<dyn Send + Sync>) {
        if let Some(guard) = &mut self.guard {
            guard.resources.push(resource);
        }
    }

    async fn explain(&self, error: Error) -> Error {
        // A dying child's sockets may close before its output is read.
        let _ = tokio::time::timeout(Duration::from_millis(200), self.exited.cancelled()).await;
        let console = Vec::from(self.console.lock().clone());
        let console = String::from_utf8_lossy(&console);
        let lines: Vec<_> = console.trim().lines().collect();
        if lines.is_empty() {
            return error;
        }
        let last = lines[lines.len().saturating_sub(CONSOLE_LINES_SHOWN)..].join("\n");
        let message = format!("{error}; its console ends:\n{}", printable(&last));
        Error::new(error.kind, message)
    }

    async fn end(&mut self) {
        let guard = self.guard.take();
        let _ = tokio::task::spawn_blocking(|| drop(guard)).await;
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        // A runtime that is shutting down drops the closure unrun, which also drops `guard`.
        if let Some(guard) = self.guard.take()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn_blocking(|| drop(guard));
        }
    }
}

async fn read_console(
    name: Arc<Mutex<String>>,
    mut output: pipe::Receiver,
    console: Arc<Mutex<VecDeque<u8>>>,
    exited: CancellationToken,
) {
    let mut chunk = [0; 512];
    let mut line = Vec::new();
    while let Ok(read @ 1..) = output.read(&mut chunk).await {
        let mut console = console.lock();
        console.extend(&chunk[..read]);
        let excess = console.len().saturating_sub(CONSOLE_BYTES);
        console.drain(..excess);
        for &byte in &chunk[..read] {
            line.push(byte);
            if byte == b'\n' || line.len() == CONSOLE_BYTES {
                let text = String::from_utf8_lossy(&line);
                tracing::debug!(
                    instance = *name.lock(),
                    "console: {}",
                    printable(text.trim_end())
                );
                line.clear();
            }
        }
    }
    exited.cancel();
}
