//! QEMU's `microvm`, with or without KVM.

mod qmp;

use std::fs::{self, File};
use std::io::Read;
use std::os::fd::AsRawFd;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use async_trait::async_trait;
use fcfaas_dedup::Pages;
use fcfaas_model::catalog::Shape;
use fcfaas_model::principal::Tenancy;
use fcfaas_model::{Context, Result, ensure};
use fcfaas_network::Link;
use qmp::Qmp;
use rustix::fs::{MemfdFlags, memfd_create};
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::net::{UnixListener, UnixStream};

use super::cpu_share::share_processors;
use super::guest_memory::GuestMemory;
use super::memory_file::MEMORY_FILE_NAME;
use super::socket::ShortPath;
use super::trimmer::MappedFile;
use super::{
    Backend, BackendKind, BootFiles, CODE_DRIVE, Child, Gauge, GuestProcess, GuestSpec, Machine,
    MemoryFile, Pausable, Restore, Saved, Started, drive_names, program_version, root_drive,
};
use crate::background::blocking;
use crate::host::{Cgroups, Host, cpu};
use crate::phases::{self, Phase};

pub const PROGRAM: &str = "qemu-system-x86_64";
/// QEMU cannot be jailed as Firecracker is: before version 8.2, it must be able to write to the
/// memory file that it shares with other guests.
pub const NO_JAIL: &str = "QEMU has no jail, so it runs no tenant's code; the operator must use \
                           Firecracker, or set trust_tenants = true";

/// The arguments for every VM. Paths are relative to the VM's folder; stdin is its network socket.
const MACHINE_ARGS: &str = "\
    -nodefaults -no-user-config -display none -no-reboot -serial file:/proc/self/fd/1 \
    -sandbox on,obsolete=deny,elevateprivileges=deny,spawn=deny \
    -machine microvm,memory-backend=ram,acpi=on,rtc=on,suppress-vmdesc=on \
    -global migration.send-configuration=off \
    -global virtio-mmio.force-legacy=off \
    -chardev socket,id=qmp,path=qmp.sock -mon chardev=qmp,mode=control \
    -netdev socket,id=net,fd=0 -device virtio-net-device,netdev=net \
    -chardev socket,id=agent,path=agent.sock \
    -device virtio-serial-device,max_ports=2 -device virtserialport,chardev=agent";

const DRIVE_OPTIONS: &str = "format=raw,if=none,readonly=on,file.locking=off";

const KVM_ARGS: &str = "-accel kvm -cpu host";
/// Five-level paging is off, because it makes every emulated TLB miss slower.
const EMULATION_ARGS: &str = "-accel tcg,tb-size=128 -cpu max,la57=off";

/// QEMU's own memory. Under emulation, translated code needs `TRANSLATION_BYTES` more.
const VMM_OVERHEAD_BYTES: u64 = 32 << 20;
const TRANSLATION_BYTES: u64 = 128 << 20;
const STARTING_BYTES: u64 = 44 << 20;

pub struct Qemu {
    /// `None` if this user cannot make cgroups. Guests then share the processors by thread.
    cgroups: Option<Arc<Cgroups>>,
    untrusted: Option<Arc<dyn Tenancy>>,
    host: Arc<Host>,
    program: PathBuf,
    boot: BootFiles,
    has_kvm: bool,
    version: String,
    fingerprint: String,
}

struct Vm {
    child: Child,
    qmp: Qmp,
    link: Link,
    memory: GuestMemory,
    /// The stream to the agent, until the guest first runs.
    channel: Option<UnixStream>,
}

impl Qemu {
    pub(super) fn new(
        host: Arc<Host>,
        mut boot: BootFiles,
        untrusted: Option<Arc<dyn Tenancy>>,
    ) -> Result<Self> {
        let program = fcfaas_rootfs::find_program(PROGRAM)?;
        let has_kvm = cpu::check_kvm().is_ok();
        let version = program_version(&program)?;
        boot.kernel_args += " reboot=t FCFAAS_CHANNEL=serial";
        if !has_kvm {
            boot.kernel_args += &format!(" tsc_early_khz={}", cpu::tsc_khz());
        }
        Ok(Self {
            fingerprint: format!("{version} {has_kvm} {MACHINE_ARGS} {}", boot.fingerprint),
            cgroups: Cgroups::create(&host.tag).ok().map(Arc::new),
            untrusted,
            host,
            program,
            boot,
            has_kvm,
            version,
        })
    }

    /// Starts QEMU with a private mapping of `memory` as RAM. `finish` adds the last arguments.
    async fn launch(
        &self,
        id: &str,
        guest_spec: &GuestSpec,
        memory: Arc<MemoryFile>,
        finish: impl FnOnce(&mut Command),
    ) -> Result<(Vm, ShortPath)> {
        if let Some((tenancy, owner)) = self.untrusted.as_ref().zip(guest_spec.owner()) {
            ensure!(!tenancy.is_tenant(&owner.tenant), "{NO_JAIL}");
        }
        let dir = self.host.scratch.stage(id);
        fs::create_dir(&dir)?;
        // QEMU's option syntax cannot express every path, so QEMU gets links with plain names.
        for (index, root) in guest_spec.roots.iter().enumerate() {
            symlink(&root.image, dir.join(root_drive(index)))?;
        }
        symlink(&**guest_spec.code, dir.join(CODE_DRIVE))?;
        symlink(memory.path(), dir.join(MEMORY_FILE_NAME))?;
        let sockets = ShortPath::to(&dir)?;
        let qmp = UnixListener::bind(sockets.path().join("qmp.sock"))?;
        let agent = UnixListener::bind(sockets.path().join("agent.sock"))?;

        let size = format!("{}M", guest_spec.shape.ram_mib());
        let ram = format!("memory-backend-file,id=ram,mem-path={MEMORY_FILE_NAME},share=off");
        let accelerator = if self.has_kvm {
            KVM_ARGS
        } else {
            EMULATION_ARGS
        };
        let mut command = Command::new(&self.program);
        let (link, far_end) = Link::for_qemu()?;
        command.current_dir(&dir).stdin(far_end);
        command.args([
            "-name",
            &self.host.tag,
            "-smp",
            &guest_spec.shape.vcpus.to_string(),
        ]);
        command.args(["-m", &size, "-object", &format!("{ram},size={size}")]);
        command
            .args(MACHINE_ARGS.split(' '))
            .args(accelerator.split(' '));
        for name in drive_names(guest_spec.roots.len()) {
            command.args(["-drive", &format!("id={name},file={name},{DRIVE_OPTIONS}")]);
            command.args(["-device", &format!("virtio-blk-device,drive={name}")]);
        }
        finish(&mut command);

        let id = id.to_owned();
        let resources = (dir, MappedFile::new(&memory), guest_spec.resources());
        let host = self.host.clone();
        let mut child = blocking(move || Child::spawn(&host, &id, command, resources)).await?;
        if let Some(cgroups) = &self.cgroups {
            share_processors(&mut child, cgroups.clone(), guest_spec, None);
        }
        phases::ended(Phase::Prepare);
        let attach = async {
            let qmp = Qmp::open(qmp.accept().await?.0).await?;
            let memory = GuestMemory::locate(child.id.clone(), guest_spec.shape.ram_bytes())?;
            Ok((qmp, memory, agent.accept().await?.0))
        };
        let (qmp, memory, channel) = child.step("start QEMU", attach).await?;
        phases::ended(Phase::Vmm);
        let channel = Some(channel);
        Ok((
            Vm {
                child,
                qmp,
                link,
                memory,
                channel,
            },
            sockets,
        ))
    }
}

#[async_trait]
impl Backend for Qemu {
    fn kind(&self) -> BackendKind {
        BackendKind::Qemu
    }

    fn is_emulated(&self) -> bool {
        !self.has_kvm || cpu::is_emulated()
    }

    fn uses_kvm(&self) -> bool {
        self.has_kvm
    }

    fn vmm(&self) -> Option<&str> {
        Some(&self.version)
    }

    fn fingerprint(&self) -> &str {
        &self.fingerprint
    }

    fn running_bytes(&self, shape: Shape) -> u64 {
        let translation = if self.has_kvm { 0 } else { TRANSLATION_BYTES };
        shape.ram_bytes() + VMM_OVERHEAD_BYTES + translation
    }

    fn starting_bytes(&self) -> u64 {
        STARTING_BYTES
    }

    fn slow_guests_above(&self, bytes: u64) {
        self.cgroups.iter().for_each(|it| it.slow_above(bytes));
    }

    async fn boot(&self, id: &str, guest_spec: &GuestSpec) -> Result<Started> {
        let zeros = MemoryFile::new(
            &self.host.scratch,
            guest_spec.shape.ram_bytes(),
            &Pages::default(),
        )?;
        let kernel = |command: &mut Command| {
            command.arg("-kernel").arg(&self.boot.kernel.vmlinux);
            command.arg("-initrd").arg(&*self.boot.initramfs);
            command.args(["-append", &self.boot.kernel_args]);
        };
        let (mut vm, _) = self.launch(id, guest_spec, Arc::new(zeros), kernel).await?;
        let channel = vm.channel.take().context("QEMU has no channel")?;
        let machine = Box::new(vm);
        Ok(Started { machine, channel })
    }

    async fn load(
        &self,
        id: &str,
        guest_spec: &GuestSpec,
        from: Restore,
    ) -> Result<Box<dyn Machine>> {
        let incoming = |command: &mut Command| {
            command.args(["-S", "-incoming", "unix:state.sock"]);
        };
        let (mut vm, sockets) = self
            .launch(id, guest_spec, from.memory.clone(), incoming)
            .await?;
        let restore = async {
            // Write the pages first: loading a device checks its virtio rings in guest memory.
            let memory = vm.memory.clone();
            from.filling.apply(|| Ok(memory)).await?;
            phases::ended(Phase::Pages);
            let mut state = UnixStream::connect(sockets.path().join("state.sock")).await?;
            state.write_all(&from.device_state).await?;
            state.shutdown().await?;
            vm.qmp.wait_until_loaded().await
        };
        vm.child.step("load the VM", restore).await?;
        phases::ended(Phase::Load);
        Ok(Box::new(vm))
    }
}

#[async_trait]
impl Machine for Vm {
    fn process(&mut self) -> &mut dyn GuestProcess {
        &mut self.child
    }

    fn pausable(&self) -> Arc<dyn Pausable> {
        self.child.pausable.clone()
    }

    fn link(&self) -> Link {
        self.link.clone()
    }

    fn gauge(&self) -> Gauge {
        self.memory.gauge()
    }

    fn memory(&self) -> Option<&GuestMemory> {
        Some(&self.memory)
    }

    async fn resume(&mut self) -> Result<Option<UnixStream>> {
        self.child
            .step("resume the VM", self.qmp.execute("cont", json!({})))
            .await?;
        Ok(self.channel.take())
    }

    async fn save(&mut self) -> Result<Saved> {
        // Registers may hold data from requests, so the device state stays off the disk.
        let mut file = File::from(memfd_create("device-state", MemfdFlags::CLOEXEC)?);
        let path = format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd());
        let memory = self.memory.clone();
        let save = async {
            self.qmp.execute("stop", json!({})).await?;
            // The only command that saves devices without RAM. Despite its name, it needs no Xen.
            let arguments = json!({"filename": path, "live": false});
            self.qmp
                .execute("xen-save-devices-state", arguments)
                .await?;
            let mut device_state = Vec::new();
            file.read_to_end(&mut device_state)?;
            let pages = blocking(move || memory.read_private()).await?;
            Ok(Saved {
                device_state,
                pages,
            })
        };
        self.child.step("save the VM", save).await
    }
}
