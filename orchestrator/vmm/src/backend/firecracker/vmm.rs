//! A jailed Firecracker with no guest yet, which can boot a guest or load a snapshot.

use std::sync::{Arc, Weak};

use fcfaas_model::Result;
use fcfaas_model::catalog::Shape;
use fcfaas_network::{Link, TAP_NAME};
use serde_json::json;

use super::api::Api;
use super::jail::{API_SOCKET, Jail, Jailed};
use super::vm::{Restored, VSOCK_SOCKET, Vm};
use crate::backend::memory_file::MEMORY_FILE_NAME;
use crate::backend::trimmer::MappedFile;
use crate::backend::{
    Child, GuestMemory, GuestProcess, GuestSpec, MemoryFile, Restore, drive_names,
};
use crate::host::Cgroup;
use crate::phases::{self, Phase};

// File names in the jail.
pub const KERNEL: &str = "vmlinux";
pub const INITRAMFS: &str = "initramfs";
const LOADED_STATE: &str = "loaded.state";

pub struct Vmm {
    pub child: Child,
    pub jail: Jail,
    pub cgroup: Weak<Cgroup>,
    pub api: Api,
    pub link: Link,
}

impl Vmm {
    pub async fn attach(jailed: Jailed) -> Result<Self> {
        let socket = jailed.jail.path(API_SOCKET);
        let connect = Api::connect(&socket);
        Ok(Self {
            api: jailed.child.step("start Firecracker", connect).await?,
            child: jailed.child,
            jail: jailed.jail,
            cgroup: jailed.cgroup,
            link: jailed.link,
        })
    }

    /// Boots a guest. The jail must already hold the drives, the kernel and the initramfs.
    pub async fn power_on(self, guest_spec: &GuestSpec, kernel_args: &str) -> Result<Vm> {
        let shape = guest_spec.shape;
        let drives = drive_names(guest_spec.roots.len()).map(|name| {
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
        Ok(Vm::new(self, shape, None))
    }

    /// Loads a snapshot. The jail must already hold the drives. Call [`Self::fill`] next.
    pub async fn load(&mut self, memory: &Arc<MemoryFile>, device_state: &[u8]) -> Result<()> {
        self.jail.link(memory.path(), MEMORY_FILE_NAME)?;
        self.jail.write(device_state, LOADED_STATE)?;
        self.child.keep(Box::new(MappedFile::new(memory)));
        phases::ended(Phase::Prepare);
        let load = json!({
            "snapshot_path": LOADED_STATE,
            "mem_backend": {"backend_type": "File", "backend_path": MEMORY_FILE_NAME},
            // Without tracking, a save would write every cached page of the memory file.
            "track_dirty_pages": true,
            "resume_vm": false,
        });
        let load = self.api.put("/snapshot/load", load);
        self.child.step("load the VM", load).await?;
        phases::ended(Phase::Load);
        Ok(())
    }

    pub async fn fill(self, shape: Shape, from: Restore) -> Result<Vm> {
        let fill = async {
            // Pause: devices run once the load ends, and would read stale virtio rings.
            let (paused, id) = (self.api.set_state("Paused"), self.child.id.clone());
            let locate = async { GuestMemory::locate(id, shape.ram_bytes()) };
            let ((), memory, filling) = tokio::try_join!(paused, locate, from.filling)?;
            Ok(Restored {
                written_by_load: filling.apply(&memory, from.memory).await?,
                memory,
            })
        };
        let restored = self.child.step("fill the VM's memory", fill).await?;
        phases::ended(Phase::Pages);
        Ok(Vm::new(self, shape, Some(Arc::new(restored))))
    }
}
