//! How large a workflow's VM is.

use fcfaas_protocol::STANDARD_TMP_MIB;

/// How many functions can fill a `/tmp` of the standard size at once. Each allowance enlarges the
/// guest kernel's tables, and the memory that the host keeps back while the workflow runs.
const STANDARD_TMPS: usize = 2;
/// Memory for the interpreter and the payloads that it holds.
pub(super) const INTERPRETER_MIB: u32 = 256;
/// The default limit on a fan-out's extra memory. Few sandboxes come near their own limits.
const SHARED_MIB: u32 = 1024;
/// Sizes are multiples of this, so that workflows share bases.
const STEP_MIB: u32 = 256;
/// One vCPU runs a task while the other rewinds the previous task.
const SEQUENCE_VCPUS: u32 = 2;
const FAN_OUT_VCPUS: u32 = 4;

/// The resources that one function needs in the VM.
pub(super) struct Need {
    pub memory_mib: u32,
    pub vcpus: u32,
    pub width: u32,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Size {
    pub memory_mib: u32,
    /// Memory for all sandboxes but each function's first.
    pub shared_mib: u32,
    pub vcpus: u32,
}

impl Size {
    /// Each function has its whole memory for one sandbox, whatever `memory_mib` says.
    pub fn of(
        needs: &[Need],
        memory_mib: Option<u32>,
        vcpus: Option<u32>,
        spare_cpus: u32,
    ) -> Self {
        let least = INTERPRETER_MIB + needs.iter().map(|it| it.memory_mib).sum::<u32>();
        let further = |it: &Need| it.memory_mib.saturating_mul(it.width.saturating_sub(1));
        let wanted = needs.iter().map(further).fold(0, u32::saturating_add);
        let fitting = (least + wanted.min(SHARED_MIB)).next_multiple_of(STEP_MIB);
        let memory_mib = memory_mib.map_or(fitting, |asked| asked.max(least));

        let useful = match needs {
            [] => 1,
            _ if wanted == 0 => SEQUENCE_VCPUS,
            _ => FAN_OUT_VCPUS,
        };
        let own = needs.iter().map(|it| it.vcpus);
        Self {
            shared_mib: memory_mib - least,
            memory_mib,
            vcpus: vcpus.unwrap_or_else(|| own.fold(useful.min(spare_cpus).max(1), u32::max)),
        }
    }
}

/// The VM's memory for its functions' `/tmp` folders, which have these sizes.
pub(super) fn tmp_mib(sizes: impl Iterator<Item = u32>) -> u32 {
    let (larger, standard): (Vec<_>, Vec<_>) = sizes.partition(|&mib| mib > STANDARD_TMP_MIB);
    larger
        .iter()
        .chain(standard.iter().take(STANDARD_TMPS))
        .sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fan_out_gets_shared_memory_and_no_function_less_than_its_own() {
        let need = |memory_mib, width| Need {
            memory_mib,
            vcpus: 1,
            width,
        };
        let size = |memory_mib, shared_mib, vcpus| Size {
            memory_mib,
            shared_mib,
            vcpus,
        };
        let sequence = [need(128, 1), need(128, 1)];
        assert_eq!(Size::of(&sequence, None, None, 64), size(512, 0, 2));
        assert_eq!(Size::of(&sequence, Some(128), Some(3), 0), size(512, 0, 3));
        let map = [need(512, 1), need(128, u32::MAX)];
        assert_eq!(Size::of(&map, None, None, 64), size(2048, 1152, 4));
        assert_eq!(Size::of(&map, Some(1000), None, 0), size(1000, 104, 1));
        assert_eq!(tmp_mib([512, 2048, 512, 512, 1024].into_iter()), 4096);
        assert_eq!(Size::of(&[], None, None, 64), size(256, 0, 1));
    }
}
