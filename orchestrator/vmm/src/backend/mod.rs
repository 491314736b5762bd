//! The three ways to run a guest, behind one trait.

mod child;
mod choice;
pub mod code_drive;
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
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use fcfaas_dedup::Pages;
use fcfaas_model::catalog::Shape;
use fcfaas_model::{Context, Error, Result, bail};
use fcfaas_network::Link;
use fcfaas_rootfs::Root;
use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};
use tokio::net::UnixStream;

use crate::host::{Staged, cpu};
use child::Child;
pub use choice::{BackendChoice, BackendOptions, agent_binary, check, choose, create};
use fcfaas_memory::budget::Reservation;
pub use filling::{Filling, WorkingSet};
pub use firecracker::{
    FirecrackerConfig, check_version as firecracker_version, find_binaries as find_firecracker,
};
pub use guest_memory::GuestMemory;
pub use memory_file::MemoryFile;

/// What a VMM, or the agent where there is none, may need besides guest RAM.
const MONITOR_BYTES: u64 = 16 << 20;

const CODE_DRIVE: &str = "code";

/// What every guest kernel is told.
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

/// The most that a VM's RAM can cost its host.
fn exposure_bytes(shape: Shape) -> u64 {
    let untrimmed = trimmer::UNTRIMMED_BYTES_PER_VCPU * u64::from(shape.vcpus);
    shape.ram_bytes() + untrimmed.min(shape.ram_bytes())
}

/// What a guest is made of.
#[derive(Clone)]
pub struct Blueprint {
    pub shape: Shape,
    /// Never empty. A workflow has one for each of its runtimes.
    pub roots: Vec<Arc<Root>>,
    /// A padded image for a VM; otherwise a folder.
    pub code: Arc<Staged>,
    /// How many of the host's user ids its sandboxes need, where there is no VM.
    pub users: u32,
    /// Its share of the budget, if it is an instance.
    pub reservation: Option<Arc<Reservation>>,
}

impl Blueprint {
    /// What must last until the guest's process has gone, even if its start fails.
    fn belongings(&self) -> impl Send + Sync + 'static {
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

/// A stopped guest, apart from the memory file that it started from.
#[derive(Debug)]
pub struct Saved {
    pub device_state: Vec<u8>,
    /// The pages that may differ from that file, or from zeros after a boot.
    pub pages: Pages,
}

/// A saved guest, ready to run again.
pub struct Restore {
    /// Mapped privately, and so shared with every other guest restored from it.
    pub memory: Arc<MemoryFile>,
    /// It is decoded while the VMM starts.
    pub filling: BoxFuture<'static, Result<Filling>>,
    pub device_state: Vec<u8>,
}

impl Restore {
    /// A guest whose RAM is `memory` as it stands.
    pub fn plain(memory: Arc<MemoryFile>, device_state: Vec<u8>) -> Self {
        Self {
            memory,
            filling: Box::pin(async { Ok(Filling::default()) }),
            device_state,
        }
    }
}

/// A guest that runs, and the stream to its agent.
pub struct Started {
    pub machine: Box<dyn Machine>,
    pub channel: UnixStream,
}

/// Reads how many bytes of a guest's memory it shares with no other. It blocks.
pub type Gauge = Arc<dyn Fn() -> Option<u64> + Send + Sync>;

#[async_trait]
pub trait Backend: Send + Sync {
    fn kind(&self) -> BackendKind;

    /// Whether guests run under emulation, where times are good for ratios only.
    fn is_emulated(&self) -> bool {
        cpu::is_emulated()
    }

    /// The name and version of its VMM, if it has one.
    fn vmm(&self) -> Option<&str> {
        None
    }

    /// Changes whenever this backend's earlier snapshots might not run.
    fn fingerprint(&self) -> &str;

    /// Whether a spare VMM is being replaced, or is about to be.
    fn is_refilling(&self) -> bool {
        false
    }

    /// The most host memory that one running guest can take.
    fn running_bytes(&self, shape: Shape) -> u64 {
        exposure_bytes(shape) + MONITOR_BYTES
    }

    /// Does once what every guest with this root needs. It blocks.
    fn prepare(&self, _root: &Root) -> Result<()> {
        Ok(())
    }

    /// Starts a guest from nothing.
    async fn boot(&self, id: &str, blueprint: &Blueprint) -> Result<Started>;

    /// Saves a guest as soon as it has started, whether or not it can run.
    async fn save_unbooted(&self, _id: &str, _: &Blueprint) -> Result<Saved> {
        bail!("the {} backend cannot do that", self.kind())
    }

    /// Brings a guest back to where it was saved, short of running it.
    async fn load(&self, _id: &str, _: &Blueprint, _: Restore) -> Result<Box<dyn Machine>> {
        bail!("the {} backend has no snapshots", self.kind())
    }
}

/// A guest. Dropping it ends the guest and frees all that it held.
#[async_trait]
pub trait Machine: Send + Sync {
    fn process(&mut self) -> &mut dyn GuestProcess;

    fn gauge(&self) -> Gauge;

    /// The host's end of its network.
    fn link(&self) -> Link;

    /// Measures what ending it would free.
    fn held_gauge(&self) -> Gauge;

    /// Its RAM, if it was loaded from a snapshot.
    fn memory(&self) -> Option<&GuestMemory> {
        None
    }

    /// Stops the guest, and reads its state.
    async fn save(&mut self) -> Result<Saved> {
        bail!("this backend has no snapshots")
    }

    /// Runs a guest that was loaded or saved. Gives a stream unless the last one still works.
    async fn resume(&mut self) -> Result<Option<UnixStream>> {
        bail!("this backend has no snapshots")
    }
}

/// The host process that holds a guest: its VMM, or its agent where there is no VM.
#[async_trait]
pub trait GuestProcess: Send + Sync {
    /// How long the process may take over one step.
    fn patience(&self) -> Duration;

    /// Keeps `belonging` until the process has gone.
    fn keep(&mut self, belonging: Box<dyn Send + Sync>);

    /// Adds the end of the process's console to an error.
    async fn explain(&self, error: Error) -> Error;

    /// Kills the process, and waits until it and its belongings have gone.
    async fn end(&mut self);
}

/// The kernel and initramfs that VMs boot.
#[derive(Debug)]
struct BootFiles {
    kernel: fcfaas_rootfs::Kernel,
    /// A copy, which a later build in the shared cache cannot take away.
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
