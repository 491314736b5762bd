//! One Firecracker process: its boot or load, and its save.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Weak};

use anyhow::Result;
use async_trait::async_trait;
use fcfaas_dedup::{PAGE_SIZE, PageIndex, Pages};
use fcfaas_network::{Link, TAP_NAME};
use serde_json::json;
use tokio::net::UnixStream;

use super::api::{Api, connect_vsock};
use super::jail::{API_SOCKET, Jail, Jailed};
use crate::backend::guest_memory::GuestMemory;
use crate::backend::memory_file::MEMORY_FILE_NAME;
use crate::backend::{Blueprint, Child, Gauge, Layers, Machine, Saved, drive_names};
use crate::background::blocking;
use crate::host::memory::held_by_vmm;
use crate::host::{Cgroup, data_extents};
use crate::phases::{self, Phase};

// Names in the jail. A snapshot records the socket's, as it does the drives'.
pub const KERNEL: &str = "vmlinux";
pub const INITRAMFS: &str = "initramfs";
pub const LOADED_STATE: &str = "loaded.state";
const SAVED_STATE: &str = "saved.state";
const SAVED_DIFF: &str = "saved.diff";
const VSOCK_SOCKET: &str = "vsock.sock";

const MAX_STATE_BYTES: u64 = 10 << 20;

pub struct Vm {
    pub child: Child,
    pub jail: Jail,
    pub cgroup: Weak<Cgroup>,
    api: Api,
    link: Link,
    /// 0 until it has a guest.
    pub ram_bytes: u64,
    /// `None` after a boot, when RAM is anonymous.
    restored: Option<Arc<Restored>>,
}

struct Restored {
    memory: GuestMemory,
    /// The pages that the load itself wrote: VMGenID, VMClock and kvmclock's.
    /// Saving them would undo the next load's, and clones would share a VMGenID.
    written_by_load: Pages,
}

impl Vm {
    pub async fn attach(
        Jailed {
            child,
            jail,
            link,
            cgroup,
        }: Jailed,
    ) -> Result<Self> {
        let socket = jail.path(API_SOCKET);
        Ok(Self {
            api: child
                .step("start Firecracker", Api::connect(&socket))
                .await?,
            child,
            jail,
            link,
            cgroup,
            ram_bytes: 0,
            restored: None,
        })
    }

    pub async fn power_on(&self, blueprint: &Blueprint, kernel_args: &str) -> Result<()> {
        let shape = blueprint.shape;
        let drives = drive_names(blueprint.roots.len()).map(|name| {
            let drive = json!({
                "drive_id": name,
                "path_on_host": name,
                "is_root_device": false,
                "is_read_only": true,
            });
            (format!("/drives/{name}"), drive)
        });
        let machine = json!({
            "vcpu_count": shape.vcpus,
            "mem_size_mib": shape.ram_mib(),
            "track_dirty_pages": true,
        });
        let source = json!({
            "kernel_image_path": KERNEL,
            "initrd_path": INITRAMFS,
            "boot_args": format!("reboot=k {kernel_args}"),
        });
        let calls = [
            ("/machine-config", machine),
            ("/boot-source", source),
            (
                "/network-interfaces/net",
                json!({"iface_id": "net", "host_dev_name": TAP_NAME}),
            ),
            ("/vsock", json!({"guest_cid": 3, "uds_path": VSOCK_SOCKET})),
            ("/actions", json!({"action_type": "InstanceStart"})),
        ];
        for (path, body) in drives.chain(calls.map(|(path, body)| (path.to_owned(), body))) {
            self.child
                .step("boot the VM", self.api.put(&path, body))
                .await?;
        }
        Ok(())
    }

    pub async fn load(mut self, layers: Layers) -> Result<Self> {
        let load = json!({
            "snapshot_path": LOADED_STATE,
            "mem_backend": {"backend_type": "File", "backend_path": MEMORY_FILE_NAME},
            // Without it a save would write all of the memory file that is cached.
            "track_dirty_pages": true,
            "resume_vm": false,
        });
        let (pid, ram_bytes) = (self.child.pid(), self.ram_bytes);
        let restore = async {
            self.api.put("/snapshot/load", load).await?;
            phases::ended(Phase::Load);
            let layers = layers.await?;
            if !layers.is_empty() {
                // Devices run as soon as the load ends, and would meet the parent's rings.
                self.api.set_state("Paused").await?;
            }
            let write = move || {
                let memory = GuestMemory::locate(pid, ram_bytes)?;
                let written_by_load = memory.read_private()?;
                layers.iter().try_for_each(|pages| memory.write(pages))?;
                Ok(Restored {
                    memory,
                    written_by_load,
                })
            };
            blocking(write).await
        };
        self.restored = Some(Arc::new(self.child.step("load the VM", restore).await?));
        phases::ended(Phase::Pages);
        Ok(self)
    }

    pub async fn connect(&self) -> Result<UnixStream> {
        let socket = self.jail.path(VSOCK_SOCKET);
        self.child
            .step("reach the agent", connect_vsock(&socket))
            .await
    }
}

#[async_trait]
impl Machine for Vm {
    fn child(&mut self) -> &mut Child {
        &mut self.child
    }

    fn link(&self) -> Link {
        self.link.clone()
    }

    fn gauge(&self) -> Gauge {
        match &self.restored {
            Some(restored) => restored.memory.gauge(),
            // Its RAM cannot be told from the little that the VMM has besides.
            None => {
                let pid = self.child.pid();
                Arc::new(move || held_by_vmm(pid))
            }
        }
    }

    fn memory(&self) -> Option<&GuestMemory> {
        self.restored.as_ref().map(|restored| &restored.memory)
    }

    async fn resume(&mut self) -> Result<Option<UnixStream>> {
        self.child
            .step("resume the VM", self.api.set_state("Resumed"))
            .await?;
        self.connect().await.map(Some)
    }

    async fn save(&mut self) -> Result<Saved> {
        let snapshot = json!({
            "snapshot_type": "Diff",
            "snapshot_path": SAVED_STATE,
            "mem_file_path": SAVED_DIFF,
        });
        let (jail, restored, ram_bytes) =
            (self.jail.clone(), self.restored.clone(), self.ram_bytes);
        let read = move || {
            let mut device_state = Vec::new();
            let state_file = jail.open(SAVED_STATE, MAX_STATE_BYTES)?;
            state_file
                .take(MAX_STATE_BYTES)
                .read_to_end(&mut device_state)?;
            let pages = match restored {
                // The diff lacks the pages that a wake wrote from outside.
                Some(restored) => {
                    jail.remove(SAVED_DIFF)?;
                    restored.changed_pages()?
                }
                None => read_sparse(&jail.open(SAVED_DIFF, ram_bytes)?)?,
            };
            Ok(Saved {
                device_state,
                pages,
            })
        };
        let save = async {
            self.api.set_state("Paused").await?;
            self.api.put("/snapshot/create", snapshot).await?;
            blocking(read).await
        };
        self.child.step("save the VM", save).await
    }
}

impl Restored {
    fn changed_pages(&self) -> Result<Pages> {
        let mut pages = self.memory.read_private()?;
        pages.retain(|index, page| self.written_by_load.get(index) != Some(page));
        Ok(pages)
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
