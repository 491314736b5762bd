//! Chooses a backend that this host can run, and creates it.

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;

use fcfaas_model::principal::Tenancy;
use fcfaas_model::{Context, Result, ensure, host_error};
use fcfaas_network::TUN_DEVICE;
use fcfaas_rootfs::{Assets, Progress, find_program};
use serde::Deserialize;

use super::firecracker::{Firecracker, FirecrackerConfig};
use super::process::Process;
use super::qemu::{self, Qemu};
use super::{Backend, BackendKind, BootFiles, KERNEL_ARGS};
use crate::host::{Hierarchy, Host, cpu, is_root};

/// QEMU 7.2's emulation can leave garbage in the flags after this instruction, which the kernel's
/// allocator uses. An interrupt at that moment then crashes the guest.
const WITHOUT_CMPXCHG16B: &str = " clearcpuid=141";

/// The backend that an operator asks for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum BackendChoice {
    /// Firecracker where it can work, and otherwise QEMU
    Auto,
    /// MicroVMs under the jailer; needs root and KVM
    Firecracker,
    /// MicroVMs, emulated where there is no KVM
    Qemu,
    /// Namespaces on this kernel, without snapshots; needs root
    Process,
}

pub struct BackendOptions<'a> {
    pub firecracker: &'a FirecrackerConfig,
    pub spare_vmms: usize,
    pub guest_kernel_args: &'a str,
    /// The tenants whose code needs a jail; `None` if all code is trusted.
    pub untrusted: Option<Arc<dyn Tenancy>>,
}

/// Fails with the reason and its remedy, unless this host can run `kind`.
pub fn check(kind: BackendKind) -> Result<()> {
    match kind {
        BackendKind::Qemu => {
            find_program(qemu::PROGRAM)?;
            return Ok(());
        }
        BackendKind::Firecracker => cpu::check_kvm().map_err(|reason| {
            host_error!("{reason}; run as root on a metal host, or one with nested virtualisation")
        })?,
        BackendKind::Process => {}
    }
    ensure!(is_root(), "it needs root; run fcfaas with sudo");
    File::open(TUN_DEVICE)
        .map_err(|error| host_error!("cannot open {TUN_DEVICE}: {error}; run `modprobe tun`"))?;
    Hierarchy::find().map(drop)
}

/// Resolves `auto` to a backend. Also returns the reason if `auto` had to fall back to QEMU.
pub fn choose(choice: BackendChoice) -> Result<(BackendKind, Option<String>)> {
    let (kind, why) = match choice {
        BackendChoice::Firecracker => (BackendKind::Firecracker, None),
        BackendChoice::Qemu => (BackendKind::Qemu, None),
        BackendChoice::Process => (BackendKind::Process, None),
        BackendChoice::Auto => match check(BackendKind::Firecracker) {
            Ok(()) => (BackendKind::Firecracker, None),
            Err(reason) => {
                let why = format!("using QEMU, as Firecracker cannot run here: {reason}");
                (BackendKind::Qemu, Some(why))
            }
        },
    };
    check(kind).with_context(|| format!("the {kind} backend cannot run here"))?;
    Ok((kind, why))
}

/// Creates a backend, first building any guest assets that are missing.
pub fn create(
    kind: BackendKind,
    options: &BackendOptions,
    host: &Arc<Host>,
    assets: &Assets,
    progress: &dyn Progress,
) -> Result<Arc<dyn Backend>> {
    let boot_files = || boot_files(options, host, assets, progress);
    Ok(match kind {
        BackendKind::Firecracker => {
            let binaries = super::find_firecracker(options.firecracker, assets, Some(progress))?
                .context("Firecracker is not installed")?;
            Arc::new(Firecracker::new(
                host.clone(),
                binaries,
                boot_files()?,
                options.spare_vmms,
            )?)
        }
        BackendKind::Qemu => Arc::new(Qemu::new(
            host.clone(),
            boot_files()?,
            options.untrusted.clone(),
        )?),
        BackendKind::Process => Arc::new(Process::new(
            host.clone(),
            agent_binary()?,
            assets.launchers()?,
        )?),
    })
}

fn boot_files(
    options: &BackendOptions,
    host: &Host,
    assets: &Assets,
    progress: &dyn Progress,
) -> Result<BootFiles> {
    let kernel = assets.kernel(progress)?;
    let built = assets.initramfs(&kernel, &agent_binary()?, progress)?;
    let initramfs = host.scratch.stage("initramfs");
    std::fs::copy(&built.path, &initramfs).context("cannot stage the initramfs")?;
    let is_emulated = cpu::is_emulated() || cpu::check_kvm().is_err();
    let for_emulator = if is_emulated { WITHOUT_CMPXCHG16B } else { "" };
    let kernel_args = format!("{KERNEL_ARGS}{for_emulator} {}", options.guest_kernel_args);
    let (version, cpu) = (env!("CARGO_PKG_VERSION"), cpu::fingerprint());
    Ok(BootFiles {
        fingerprint: format!("{version} {cpu} {} {} {kernel_args}", kernel.id, built.id),
        kernel,
        initramfs,
        kernel_args,
    })
}

/// The path of `fcfaas-agent`, which is installed beside this program.
pub fn agent_binary() -> Result<PathBuf> {
    let agent = std::env::current_exe()?.with_file_name("fcfaas-agent");
    ensure!(
        agent.is_file(),
        "{} is missing; install it beside fcfaas, as `cargo install` does",
        agent.display()
    );
    Ok(agent)
}
