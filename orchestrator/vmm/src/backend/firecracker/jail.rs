//! One chroot, user, cgroup and network namespace for each VMM.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Arc, Weak};

use fcfaas_model::{Context, Result, ensure};
use fcfaas_network::{Link, Namespace};
use fcfaas_rootfs::FirecrackerBinaries;
use rustix::fs::{Mode, OFlags};

use crate::backend::cpu_share::share_processors;
use crate::backend::namespaces::Namespaces;
use crate::backend::{Child, GuestSpec};
use crate::host::{Cgroup, Cgroups, Host, Limits, Staged, User};

/// Directly in the jail's root, because the VMM could replace a subfolder with a symbolic link.
pub const API_SOCKET: &str = "api.sock";

const FIRECRACKER: &str = "firecracker";
const JAILER: &str = "jailer";

/// The memory that Firecracker and KVM need besides guest RAM.
const VMM_BYTES: u64 = 64 << 20;
/// CPU quota beyond the vCPUs, for the VMM's device thread and its mostly idle API thread.
const VMM_CPUS: u32 = 1;

pub struct Jailer {
    host: Arc<Host>,
    pub cgroups: Arc<Cgroups>,
    namespaces: Namespaces,
    /// Copies of both binaries, so that an upgrade cannot change the VMM while the daemon runs.
    programs: Staged,
}

/// The host resources of one VMM, which are released when the VMM has ended.
struct JailResources {
    id: String,
    cgroup: Arc<Cgroup>,
    dir: Staged,
    user: User,
    namespace: Namespace,
}

/// A VMM that has just been started, with no guest.
pub struct Jailed {
    pub child: Child,
    pub jail: Jail,
    pub link: Link,
    /// Weak, because `child` owns the cgroup.
    pub cgroup: Weak<Cgroup>,
}

/// The folder that a VMM sees as its root.
#[derive(Debug, Clone)]
pub struct Jail(PathBuf);

impl Jailer {
    pub fn new(host: Arc<Host>, binaries: &FirecrackerBinaries) -> Result<Self> {
        let programs = host.scratch.stage("programs");
        fs::create_dir(&programs)?;
        fs::copy(&binaries.firecracker, programs.join(FIRECRACKER))?;
        fs::copy(&binaries.jailer, programs.join(JAILER))?;
        Ok(Self {
            cgroups: Arc::new(Cgroups::create(&host.tag)?),
            namespaces: Namespaces::prepare(Namespace::for_vmm)?,
            host,
            programs,
        })
    }

    fn prepare(&self) -> Result<(JailResources, Link)> {
        let (namespace, link) = self.namespaces.take()?;
        let user = self.host.users.take()?;
        namespace.hand_tap_to(user.id)?;
        // The name is unique: a user id is freed only after its earlier cgroup and folder are gone.
        let id = format!("vmm-{:x}", user.id);
        let cell = JailResources {
            cgroup: Arc::new(self.cgroups.for_jailer(&id)?),
            dir: Staged::adopt(self.host.scratch.dir().join(FIRECRACKER).join(&id)),
            user,
            id,
            namespace,
        };
        Ok((cell, link))
    }

    /// Raises a started VMM's limits to fit its guest.
    pub fn make_room(&self, cgroup: &Cgroup, guest_spec: &GuestSpec) -> Result<()> {
        self.cgroups.limit(cgroup, limits_of(guest_spec))
    }

    /// Gives a VMM its function's CPU share. While it moves, no process can start a thread, as a
    /// load must.
    pub fn share_processors(&self, vmm: &mut Child, guest_spec: &GuestSpec) {
        let limits = Some(limits_of(guest_spec));
        share_processors(vmm, self.cgroups.clone(), guest_spec, limits);
    }

    /// Runs the jailer, which then executes Firecracker. This call blocks.
    pub fn start(&self) -> Result<Jailed> {
        let (cell, link) = self.prepare()?;
        let version = self.cgroups.version;
        let user = cell.user.id.to_string();
        let mut command = Command::new(self.programs.join(JAILER));
        command.env_clear().stdin(Stdio::null());
        command.args(["--id", &cell.id, "--uid", &user, "--gid", &user]);
        command
            .arg("--exec-file")
            .arg(self.programs.join(FIRECRACKER));
        command
            .arg("--chroot-base-dir")
            .arg(self.host.scratch.dir());
        command.args(["--cgroup-version", &(version as u8).to_string()]);
        command.arg("--netns").arg(cell.namespace.path());
        command
            .arg("--parent-cgroup")
            .arg(&self.cgroups.parent_name);
        command.args([
            "--cgroup",
            &format!("{}={VMM_BYTES}", version.memory_limit_file()),
        ]);
        if let Some((file, quota)) = self.cgroups.cpu_limit(VMM_CPUS) {
            command.args(["--cgroup", &format!("{file}={quota}")]);
        }
        command.args(["--", "--api-sock", API_SOCKET, "--level", "Warning"]);
        Ok(Jailed {
            jail: Jail(cell.dir.join("root")),
            cgroup: Arc::downgrade(&cell.cgroup),
            child: Child::spawn(&self.host, &cell.id.clone(), command, cell)?,
            link,
        })
    }
}

fn limits_of(guest_spec: &GuestSpec) -> Limits {
    // The cgroup counts a written page up to three times: as the guest's copy, as the hole that it
    // filled in the memory file, and in the diff that a save writes.
    Limits {
        memory_bytes: 3 * guest_spec.shape.ram_bytes() + VMM_BYTES,
        cpus: guest_spec.shape.vcpus + VMM_CPUS,
    }
}

impl Jail {
    pub fn path(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    /// Hard-links a file into the jail. Root still owns the file, so the VMM can only read it.
    pub fn link(&self, file: &Path, name: &str) -> Result<()> {
        fs::hard_link(file, self.path(name)).with_context(|| format!("cannot link {name}"))
    }

    pub fn copy(&self, file: &Path, name: &str) -> Result<()> {
        fs::copy(file, self.path(name)).with_context(|| format!("cannot copy {name}"))?;
        Ok(())
    }

    pub fn write(&self, bytes: &[u8], name: &str) -> Result<()> {
        fs::write(self.path(name), bytes).with_context(|| format!("cannot write {name}"))
    }

    pub fn remove(&self, name: &str) -> Result<()> {
        fs::remove_file(self.path(name)).with_context(|| format!("cannot remove {name}"))
    }

    /// Opens a file that the VMM wrote, trusting neither its type nor its size.
    pub fn open(&self, name: &str, max_bytes: u64) -> Result<File> {
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let file = File::from(rustix::fs::open(self.path(name), flags, Mode::empty())?);
        let found = file.metadata()?;
        ensure!(
            found.is_file() && found.len() <= max_bytes,
            "{name} is not a file of at most {max_bytes} bytes"
        );
        Ok(file)
    }
}
