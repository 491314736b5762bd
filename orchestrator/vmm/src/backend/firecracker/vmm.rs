//! A jailed Firecracker with no guest yet, which can boot a guest or load a snapshot.

use std::fs;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use fcfaas_model::Result;
use fcfaas_model::catalog::Shape;
use fcfaas_network::{Link, TAP_NAME};
use futures_util::FutureExt;
use serde_json::json;

use super::api::Api;
use super::jail::{API_SOCKET, Jail, Jailed};
use super::vm::{VSOCK_SOCKET, Vm};
use crate::backend::filling::note_load;
use crate::backend::memory_file::MEMORY_FILE_NAME;
use crate::backend::process_id::ProcessId;
use crate::backend::trimmer::MappedFile;
use crate::backend::{Child, GuestMemory, GuestProcess, GuestSpec, Restore, drive_names};
use crate::host::Cgroup;
use crate::phases::{self, Phase};

// File names in the jail.
pub const KERNEL: &str = "vmlinux";
pub const INITRAMFS: &str = "initramfs";
const LOADED_STATE: &str = "loaded.state";

const MAPPING_POLL: Duration = Duration::from_micros(200);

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

    /// Loads a snapshot, and fills its memory meanwhile. The jail must already hold the drives.
    ///
    /// Firecracker maps the memory first. The rest of its load reads nothing from there.
    pub async fn load(mut self, shape: Shape, from: Restore) -> Result<Vm> {
        self.jail.link(from.memory.path(), MEMORY_FILE_NAME)?;
        self.jail.write(&from.device_state, LOADED_STATE)?;
        self.child.keep(Box::new(MappedFile::new(&from.memory)));
        phases::ended(Phase::Prepare);
        let request = json!({
            "snapshot_path": LOADED_STATE,
            "mem_backend": {"backend_type": "File", "backend_path": MEMORY_FILE_NAME},
            // Without tracking, a save would write every cached page of the memory file.
            "track_dirty_pages": true,
            "resume_vm": false,
        });
        let (id, is_filled) = (self.child.id.clone(), AtomicBool::new(false));
        let loading = Arc::new(());
        let is_loading = Arc::downgrade(&loading);
        let load = async {
            self.api.put("/snapshot/load", request).await?;
            phases::ended(Phase::Load);
            drop(loading);
            match is_filled.load(Relaxed) {
                true => Ok(()),
                // Devices run once the load ends, and must not meet stale virtio rings.
                false => self.api.set_state("Paused").await,
            }
        };
        let locate = move || await_mapping(&id, shape, &is_loading);
        let working_set = from.filling.working_set.clone();
        let fill = (from.filling.apply(locate)).inspect(|_| is_filled.store(true, Relaxed));
        let both = async {
            // A failed load ends Firecracker, so its error is the cause of the other.
            let (loaded, filled) = tokio::join!(load, fill);
            let mut memory = loaded.and(filled)?;
            note_load(&mut memory, &working_set).map(|()| memory)
        };
        let memory = self.child.step("load the VM", both).await?;
        phases::ended(Phase::Pages);
        Ok(Vm::new(self, shape, Some(memory)))
    }
}

/// Blocks until the VMM has mapped its memory file and then a vCPU, or `load` has been dropped.
///
/// Until then the load changes its address space often, and writes would hold that up. After it,
/// the load mostly waits for KVM.
fn await_mapping(vmm: &ProcessId, shape: Shape, load: &Weak<()>) -> Result<GuestMemory> {
    let maps = || vmm.with(|pid| Ok(fs::read_to_string(format!("/proc/{pid}/maps"))?));
    let began = Instant::now();
    while load.strong_count() > 0 && !maps()?.contains("kvm-vcpu") {
        // A look holds the load up too, so a slow host gets no more of them than a quick one.
        std::thread::sleep(MAPPING_POLL.max(began.elapsed() / 4));
    }
    GuestMemory::locate(vmm.clone(), shape.ram_bytes())
}
