//! Decides whether a snapshot that is held as patches gets a merged memory file.

use std::time::Duration;

/// Memory counts as plentiful while usage is below the budget divided by this.
const PLENTY_DIVISOR: u64 = 2;
/// The merged files of runtimes' snapshots may take the budget divided by this.
const RUNTIMES_DIVISOR: u64 = 32;
/// A runtime's file gives way to another only after this long without a start, as each costs a
/// copy of the base.
const RUNTIME_TENURE: Duration = Duration::from_secs(600);

/// Whether to merge a function's snapshot, now that VMs which map the base hold
/// `copied_bytes` in copies of its diff.
///
/// The file makes later starts faster, but repeats the whole base. So unless memory is
/// plentiful, it must be no larger than those copies.
pub fn is_worth_merging(budget: u64, used: u64, merged_bytes: u64, copied_bytes: u64) -> bool {
    used.saturating_add(merged_bytes) <= budget / PLENTY_DIVISOR || merged_bytes <= copied_bytes
}

/// Whether a runtime's snapshot gets a file of `bytes`, and if so how many of the `held` files must
/// go for it. Those are given as sizes and unused times, with the longest unused first.
pub fn runtime_files_to_free(budget: u64, bytes: u64, held: &[(u64, Duration)]) -> Option<usize> {
    let stale = held.iter().take_while(|it| it.1 >= RUNTIME_TENURE).count();
    let kept = |freed: usize| held[freed..].iter().map(|it| it.0).sum::<u64>();
    (0..=stale).find(|&freed| kept(freed) + bytes <= budget / RUNTIMES_DIVISOR)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_runtime_gets_a_file_from_its_share_or_from_one_that_is_long_unused() {
        let held = [(40, 3600), (30, 700), (20, 5)].map(|it| (it.0, Duration::from_secs(it.1)));
        let freed = [10, 11, 80, 81].map(|bytes| runtime_files_to_free(3200, bytes, &held));
        assert_eq!(freed, [Some(0), Some(1), Some(2), None]);
    }
}
