//! A Firecracker process that has a guest, which it can resume and save.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use async_trait::async_trait;
use fcfaas_dedup::{PAGE_SIZE, PageIndex, Pages};
use fcfaas_model::Result;
use fcfaas_model::catalog::Shape;
use fcfaas_network::Link;
use serde_json::json;
use tokio::net::UnixStream;

use super::api::connect_vsock;
use super::vmm::Vmm;
use crate::backend::{Child, Gauge, GuestMemory, GuestProcess, Machine, Pausable, Saved};
use crate::background::blocking;
use crate::host::data_extents;

// File names in the jail. A snapshot records the names of the socket and the drives.
pub const VSOCK_SOCKET: &str = "vsock.sock";
const SAVED_STATE: &str = "saved.state";
const SAVED_DIFF: &str = "saved.diff";

const MAX_STATE_BYTES: u64 = 10 << 20;

pub struct Vm {
    vmm: Vmm,
    shape: Shape,
    /// `None` after a boot, when RAM is anonymous.
    memory: Option<GuestMemory>,
}

impl Vm {
    pub fn new(vmm: Vmm, shape: Shape, memory: Option<GuestMemory>) -> Self {
        Self { vmm, shape, memory }
    }

    pub fn child(&mut self) -> &mut Child {
        &mut self.vmm.child
    }

    pub async fn connect(&self) -> Result<UnixStream> {
        let Vmm { child, jail, .. } = &self.vmm;
        let socket = jail.path(VSOCK_SOCKET);
        child.step("reach the agent", connect_vsock(&socket)).await
    }
}

#[async_trait]
impl Machine for Vm {
    fn process(&mut self) -> &mut dyn GuestProcess {
        &mut self.vmm.child
    }

    fn pausable(&self) -> Arc<dyn Pausable> {
        self.vmm.child.pausable.clone()
    }

    fn link(&self) -> Link {
        self.vmm.link.clone()
    }

    fn gauge(&self) -> Gauge {
        match &self.memory {
            Some(memory) => memory.gauge(),
            // A booted guest's RAM cannot be told from the VMM's own small memory, so count both.
            None => {
                let vmm = self.pausable();
                Arc::new(move || vmm.held_bytes())
            }
        }
    }

    fn memory(&self) -> Option<&GuestMemory> {
        self.memory.as_ref()
    }

    async fn resume(&mut self) -> Result<Option<UnixStream>> {
        let Vmm { child, api, .. } = &self.vmm;
        child
            .step("resume the VM", api.set_state("Resumed"))
            .await?;
        self.connect().await.map(Some)
    }

    async fn save(&mut self) -> Result<Saved> {
        let snapshot = json!({
            "snapshot_type": "Diff",
            "snapshot_path": SAVED_STATE,
            "mem_file_path": SAVED_DIFF,
        });
        let Vmm { child, api, .. } = &self.vmm;
        let (jail, memory, shape) = (self.vmm.jail.clone(), self.memory.clone(), self.shape);
        let read = move || {
            let mut device_state = Vec::new();
            let state_file = jail.open(SAVED_STATE, MAX_STATE_BYTES)?;
            state_file
                .take(MAX_STATE_BYTES)
                .read_to_end(&mut device_state)?;
            let pages = match memory {
                // Firecracker's diff lacks the pages that the daemon wrote into the guest's RAM.
                Some(memory) => {
                    jail.remove(SAVED_DIFF)?;
                    memory.read_private()?
                }
                None => read_sparse(&jail.open(SAVED_DIFF, shape.ram_bytes())?)?,
            };
            Ok(Saved {
                device_state,
                pages,
            })
        };
        let save = async {
            api.set_state("Paused").await?;
            api.put("/snapshot/create", snapshot).await?;
            blocking(read).await
        };
        child.step("save the VM", save).await
    }
}

/// The pages of `file` that are not holes.
fn read_sparse(file: &File) -> Result<Pages> {
    let page = |offset: u64| u32::try_from(offset / PAGE_SIZE as u64);
    let mut indexes = Vec::new();
    for extent in data_extents(file)? {
        indexes.extend((page(extent.start)?..page(extent.end)?).map(PageIndex));
    }
    let mut pages = Pages::with_indexes(indexes);
    for (first, run) in pages.runs_mut() {
        file.read_exact_at(run, first.offset())?;
    }
    Ok(pages)
}
