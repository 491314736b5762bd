//! A guest's memory size and number of vCPUs.

/// Guest RAM beyond the function's own, for the kernel and the agent.
const ALLOWANCE_MIB: u32 = 128;

#[derive(Debug, Clone, Copy)]
pub struct Shape {
    /// The function's memory, plus the size of its `/tmp`.
    pub memory_mib: u32,
    pub vcpus: u32,
}

impl Shape {
    pub fn ram_mib(self) -> u32 {
        // The kernel's per-page metadata grows with RAM. QEMU needs a multiple of 2 MiB.
        (self.memory_mib + self.memory_mib / 32 + ALLOWANCE_MIB).next_multiple_of(2)
    }

    pub fn ram_bytes(self) -> u64 {
        u64::from(self.ram_mib()) << 20
    }
}
