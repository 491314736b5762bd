//! The memory that rewinding adds to a large process, of which requests write 5%.

use anyhow::Result;
use serde::Serialize;

use super::function::{Function, Mode, seeds};
use super::{Testbed, workloads};
use crate::processes::Resources;

/// The bytes that `ballast.py` holds.
pub(super) const PROCESS_BYTES: f64 = (200 << 20) as f64;

/// Anonymous memory and page tables: of the function, the agent and the checkpoint.
#[derive(Debug, Serialize)]
pub(super) struct Footprint {
    pub tracker: String,
    pub reuse_bytes: u64,
    pub rewind_bytes: u64,
}

/// Returns `None` for an attached daemon without VMs, whose processes are not known.
pub(super) fn measure(testbed: &Testbed) -> Result<Option<Footprint>> {
    if !testbed.host.has_vms() && testbed.daemon.is_none() {
        return Ok(None);
    }
    eprintln!("  weighing a process of 200 MiB");
    let workload = workloads::ballast();
    let zip = workload.zip()?;
    let weigh = |mode| -> Result<_> {
        let earlier = testbed.processes();
        let mut function = Function::deploy(testbed, &workload, &zip, mode, false)?;
        let mut guest_bytes = 0;
        for seed in seeds().take(3) {
            guest_bytes = function.call(seed)?.answer.try_into()?;
        }
        let tracker = function.tracker()?;
        if testbed.host.has_vms() {
            return Ok((guest_bytes, tracker));
        }
        let own = testbed.processes_since(&earlier);
        let bytes = own.map(|pid| Ok(Resources::of(pid)?.bytes));
        Ok((bytes.sum::<Result<_>>()?, tracker))
    };
    let (reuse_bytes, _) = weigh(Mode::Reuse)?;
    let (rewind_bytes, tracker) = weigh(Mode::Rewind)?;
    Ok(Some(Footprint {
        tracker,
        reuse_bytes,
        rewind_bytes,
    }))
}
