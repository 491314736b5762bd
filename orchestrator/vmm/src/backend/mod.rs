//! The three ways to run a guest, behind one trait: Firecracker, QEMU and host processes.

mod child;
mod choice;
pub mod code_drive;
mod cpu_share;
mod filling;
mod firecracker;
mod guest_memory;
mod memory_file;
mod namespaces;
mod pagemap;
mod process;
mod process_id;
mod qemu;
mod remote;
mod socket;
mod trimmer;

use std::fmt;
use std::fs::File;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use child::Child;
pub use choice::{BackendChoice, BackendOptions, agent_binary, check, choose, create};
use fcfaas_dedup::Pages;
use fcfaas_memory::budget::{Owner, Reservation};
use fcfaas_model::catalog::Shape;
use fcfaas_model::{Context, Error, Result, bail};
use fcfaas_network::Link;
use fcfaas_rootfs::Root;
pub use filling::{Filling, Layers, WorkingSet};
pub use firecracker::{
    FirecrackerConfig, check_version as firecracker_version, find_binaries as find_firecracker,
};
pub use guest_memory::GuestMemory;
pub use memory_file::MemoryFile;
pub use qemu::NO_JAIL;
use serde::{Deserialize, Serialize};
use tokio::net::UnixStream;

use crate::host::{Staged, cpu};

/// The memory that a VMM may need besides guest RAM, with the holes that stay filled in its file.
const VMM_OVERHEAD_BYTES: u64 = (16 << 20) + trimmer::SLACK_WHILE_MAPPED;
const STARTING_BYTES: u64 = 20 << 20;

const CODE_DRIVE: &str = "code";

const KERNEL_ARGS: &str = "console=ttyS0 quiet panic=-1 pci=off swiotlb=noforce \
    i8042.noaux i8042.nomux i8042.nokbd i8042.dumbkbd \
    transparent_hugepage=never tsc=reliable nowatchdog audit=0 cryptomgr.notests";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum BackendKind {
    Firecracker,
    Qemu,
    Process,
}

impl BackendKind {
    /// Whether guests are VMs, which can be saved and take their code as a drive.
    pub fn is_vm(self) -> bool {
        self != Self::Process
    }
}

impl fmt::Display for BackendKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// The size, drives and host resources that a guest is started with.
#[derive(Clone)]
pub struct GuestSpec {
    pub shape: Shape,
    /// Never empty. A workflow has one root image for each of its runtimes.
    pub roots: Vec<Arc<Root>>,
    /// A padded image for a VM; otherwise a folder.
    pub code: Arc<Staged>,
    /// The number of host user ids that the guest's sandboxes need on the process backend.
    pub users: u32,
    /// The guest's share of the memory budget, if the guest runs a function.
    pub reservation: Option<Arc<Reservation>>,
}

impl GuestSpec {
    /// The function whose share of the processors the guest uses.
    fn owner(&self) -> Option<Owner> {
        self.reservation.as_ref()?.owner().cloned()
    }

    /// The resources to keep until the guest's process has exited, even if its start fails.
    fn resources(&self) -> impl Send + Sync + 'static {
        (self.code.clone(), self.reservation.clone())
    }
}

/// The names of a VM's drives, in the order that its agent expects them.
fn drive_names(roots: usize) -> impl Iterator<Item = String> {
    let further = (1..roots).map(root_drive);
    [root_drive(0), CODE_DRIVE.to_owned()]
        .into_iter()
        .chain(further)
}

fn root_drive(index: usize) -> String {
    format!("root{index}")
}

/// The state of a stopped guest, excluding the memory file that it started from.
#[derive(Debug)]
pub struct Saved {
    pub device_state: Vec<u8>,
    /// The pages that may differ from the memory file, or from zeros if the guest was booted.
    pub pages: Pages,
}

/// A saved guest, ready to run again.
pub struct Restore {
    /// Mapped copy-on-write, so guests restored from the same file share its unwritten pages.
    pub memory: Arc<MemoryFile>,
    pub filling: Filling,
    pub device_state: Vec<u8>,
}

impl Restore {
    /// Restores a guest with no pages written over `memory`.
    pub fn plain(memory: Arc<MemoryFile>, device_state: Vec<u8>) -> Self {
        Self {
            memory,
            filling: Filling::of(Layers::new()),
            device_state,
        }
    }
}

pub struct Started {
    pub machine: Box<dyn Machine>,
    pub channel: UnixStream,
}

/// Measures a guest's unshared memory, in bytes. Calling it blocks.
pub type Gauge = Arc<dyn Fn() -> Option<u64> + Send + Sync>;

#[async_trait]
pub trait Backend: Send + Sync {
    fn kind(&self) -> BackendKind;

    /// Whether guests run under emulation, where timings are useful only relative to each other.
    fn is_emulated(&self) -> bool {
        cpu::is_emulated()
    }

    fn vmm(&self) -> Option<&str> {
        None
    }

    /// Changes whenever this backend's earlier snapshots might not run.
    fn fingerprint(&self) -> &str;

    /// Whether guests run on KVM, which takes a fault at a guest's first use of each page.
    fn uses_kvm(&self) -> bool {
        false
    }

    /// Whether a spare VMM is being replaced, or is about to be.
    fn is_refilling(&self) -> bool {
        false
    }

    /// The most host memory that one running guest can use.
    fn running_bytes(&self, shape: Shape) -> u64 {
        shape.ram_bytes() + VMM_OVERHEAD_BYTES
    }

    /// The memory to expect a new guest to hold, until its function has been measured.
    fn starting_bytes(&self) -> u64 {
        STARTING_BYTES
    }

    /// Has the kernel slow all guests if together they pass `bytes`, where it can. The daemon
    /// pauses them sooner, so this matters only if the daemon itself has stalled.
    fn slow_guests_above(&self, _bytes: u64) {}

    /// Does the one-time setup for guests that use this root image. This call blocks.
    fn prepare(&self, _root: &Root) -> Result<()> {
        Ok(())
    }

    /// Opens the copy of a prepared root image that guests read.
    fn open_root(&self, root: &Root) -> Result<File> {
        File::open(&root.image).context("cannot open a root image")
    }

    async fn boot(&self, id: &str, guest_spec: &GuestSpec) -> Result<Started>;

    /// Saves a guest right after power-on, even on a host where the guest could not finish booting.
    async fn save_unbooted(&self, _id: &str, _: &GuestSpec) -> Result<Saved> {
        bail!(
            "the {} backend cannot save a guest before it has booted",
            self.kind()
        )
    }

    /// Restores a saved guest, and leaves it paused.
    async fn load(&self, _id: &str, _: &GuestSpec, _: Restore) -> Result<Box<dyn Machine>> {
        bail!("the {} backend has no snapshots", self.kind())
    }
}

/// A guest. Dropping it ends the guest and frees its resources.
#[async_trait]
pub trait Machine: Send + Sync {
    fn process(&mut self) -> &mut dyn GuestProcess;

    fn gauge(&self) -> Gauge;

    /// The host's end of the guest's network link.
    fn link(&self) -> Link;

    fn pausable(&self) -> Arc<dyn Pausable>;

    /// The guest's RAM, if the VMM maps it from a memory file.
    fn memory(&self) -> Option<&GuestMemory> {
        None
    }

    /// Stops the guest, and reads its state.
    async fn save(&mut self) -> Result<Saved> {
        bail!("this backend has no snapshots")
    }

    /// Runs a loaded or saved guest. Returns a new stream to the agent, unless the old one works.
    async fn resume(&mut self) -> Result<Option<UnixStream>> {
        bail!("this backend has no snapshots")
    }
}

/// A guest as the host's kernel sees it. No call blocks, or needs the guest's cooperation.
pub trait Pausable: Send + Sync {
    /// The bytes of host memory that ending the guest would free. `None` once it has ended.
    fn held_bytes(&self) -> Option<u64>;

    /// Stops or resumes every thread of the guest. The guest's clocks run on meanwhile.
    fn set_paused(&self, is_paused: bool);

    fn kill(&self);
}

/// The host process that holds a guest: its VMM, or its agent where there is no VM.
#[async_trait]
pub trait GuestProcess: Send + Sync {
    /// The time limit for one step of the process, such as a load or a save.
    fn patience(&self) -> Duration;

    /// Keeps `resource` until the process has exited.
    fn keep(&mut self, resource: Box<dyn Send + Sync>);

    /// Adds the last lines of the process's console output to an error.
    async fn explain(&self, error: Error) -> Error;

    /// Kills the process, and waits until it has exited and its resources are freed.
    async fn end(&mut self);
}

#[derive(Debug)]
struct BootFiles {
    kernel: fcfaas_rootfs::Kernel,
    /// A copy, so that a later build in the shared cache cannot remove the file.
    initramfs: Staged,
    kernel_args: String,
    fingerprint: String,
}

fn program_version(program: &Path) -> Result<String> {
    let output = std::process::Command::new(program)
        .arg("--version")
        .output()
        .with_context(|| format!("cannot run {}", program.display()))?;
    let printed = String::from_utf8_lossy(&output.stdout);
    Ok(printed.lines().next().unwrap_or_default().to_owned())
}
