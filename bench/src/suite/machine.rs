//! The hardware and the kernel under a run.

use std::fs;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::processes::size_in;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Machine {
    /// The product name from the firmware. On EC2 that is the instance type.
    pub product: Option<String>,
    pub is_virtual: bool,
    pub processor: String,
    pub cores: usize,
    pub memory_bytes: u64,
    pub kernel: String,
}

impl Machine {
    pub fn this() -> Result<Self> {
        let read = |path| fs::read_to_string(path).map(|it| it.trim().to_owned());
        let cpuinfo = read("/proc/cpuinfo")?;
        let field = |name| {
            let mut fields = cpuinfo.lines().filter_map(|line| line.split_once(':'));
            let found = fields.find(|it| it.0.trim() == name);
            found.map_or("", |it| it.1.trim())
        };
        let product = read("/sys/class/dmi/id/product_name").ok();
        Ok(Self {
            product: product.filter(|it| !it.is_empty()),
            is_virtual: field("flags").split(' ').any(|it| it == "hypervisor"),
            processor: field("model name").to_owned(),
            cores: std::thread::available_parallelism()?.get(),
            memory_bytes: size_in(&read("/proc/meminfo")?, "MemTotal:")?,
            kernel: format!("Linux {}", read("/proc/sys/kernel/osrelease")?),
        })
    }
}
