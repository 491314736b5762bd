//! Measures the memory of the host and its processes, and returns freed memory to the kernel.

use std::fs;

use fcfaas_model::{Context, Result};
use rustix::process::Pid;

/// Kernel memory for a VM besides its page tables: stacks, vCPUs and KVM's own structures.
const KERNEL_BYTES_PER_VM: u64 = 2 << 20;

/// The host's memory, or the limit of the container that the daemon runs in.
pub fn total_bytes() -> Result<u64> {
    let meminfo = fs::read_to_string("/proc/meminfo")?;
    let installed = bytes_of(&meminfo, "MemTotal:").context("/proc/meminfo has no total")?;
    let limits = ["memory.max", "memory/memory.limit_in_bytes"].map(|name| {
        let limit = fs::read_to_string(format!("/sys/fs/cgroup/{name}")).ok()?;
        limit.trim().parse().ok()
    });
    Ok(limits.into_iter().flatten().fold(installed, u64::min))
}

/// The bytes of memory that ending a VMM would free.
pub fn held_by_vmm(pid: Pid) -> Option<u64> {
    Some(held_by(&pid.to_string())? + KERNEL_BYTES_PER_VM)
}

pub fn held_by_daemon() -> u64 {
    held_by("self").unwrap_or(0)
}

fn held_by(process: &str) -> Option<u64> {
    let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let fields = ["RssAnon:", "VmPTE:"].into_iter();
    fields.map(|field| bytes_of(&status, field)).sum()
}

fn bytes_of(text: &str, field: &str) -> Option<u64> {
    let value = text.lines().find_map(|line| line.strip_prefix(field))?;
    let kib: u64 = value.trim().strip_suffix(" kB")?.parse().ok()?;
    Some(kib << 10)
}

/// Stops glibc from keeping snapshot-sized buffers once they are freed.
#[allow(unsafe_code)]
pub fn return_large_buffers_when_freed() {
    #[cfg(target_env = "gnu")]
    for parameter in [libc::M_MMAP_THRESHOLD, libc::M_TRIM_THRESHOLD] {
        // SAFETY: it only sets a limit, under the allocator's lock.
        unsafe { libc::mallopt(parameter, 1 << 20) };
    }
}

/// Returns the heap's free pages to the kernel.
#[allow(unsafe_code)]
pub fn trim_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it touches free memory only, under the allocator's locks.
    unsafe {
        libc::malloc_trim(0)
    };
}
