//! Measures the memory of the host and its processes, and returns freed memory to the kernel.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use fcfaas_dedup::PAGE_SIZE;
use fcfaas_model::{Context, Result};

use super::Hierarchy;

/// Kernel memory for a VM besides its page tables: stacks, vCPUs and KVM's own structures.
const KERNEL_BYTES_PER_VM: u64 = 2 << 20;
/// One entry in the host's page tables, and one in KVM's.
const PAGE_TABLE_BYTES_PER_PAGE: u64 = 16;

/// The host's memory, or the limit of the container or systemd unit that its guests run in.
pub fn total_bytes() -> Result<u64> {
    let meminfo = fs::read_to_string("/proc/meminfo")?;
    let installed = bytes_of(&meminfo, "MemTotal:").context("/proc/meminfo has no total")?;
    let limit = Hierarchy::find().ok().and_then(|it| it.memory_limit());
    Ok(limit.map_or(installed, |it| it.min(installed)))
}

/// Measures one process. A reading takes microseconds, and waits for no lock of the process.
pub struct ProcessMemory(File);

impl ProcessMemory {
    pub fn open(pid: u32) -> Option<Self> {
        File::open(format!("/proc/{pid}/statm")).ok().map(Self)
    }

    /// The bytes of memory that ending the process would free.
    pub fn held_bytes(&self) -> Option<u64> {
        let [_, resident, in_files] = read_numbers(&self.0)?;
        let anonymous = resident.saturating_sub(in_files) * PAGE_SIZE as u64;
        Some(anonymous + resident * PAGE_TABLE_BYTES_PER_PAGE + KERNEL_BYTES_PER_VM)
    }
}

/// Reads the first numbers in one of the kernel's files, which is kept open.
pub fn read_numbers<const COUNT: usize>(file: &File) -> Option<[u64; COUNT]> {
    let mut text = [0; 128];
    let length = file.read_at(&mut text, 0).ok()?;
    let mut words = str::from_utf8(&text[..length]).ok()?.split_whitespace();
    let mut numbers = [0; COUNT];
    for number in &mut numbers {
        *number = words.next()?.parse().ok()?;
    }
    Some(numbers)
}

pub fn held_by_daemon() -> u64 {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let fields = ["RssAnon:", "VmPTE:"].into_iter();
    fields.filter_map(|field| bytes_of(&status, field)).sum()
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
