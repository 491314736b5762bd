//! Decides whether a function that is held as patches gets a merged memory file.

/// Memory counts as plentiful while usage is below the budget divided by this.
const PLENTY_DIVISOR: u64 = 2;

/// Whether to merge a function's snapshot, now that VMs which map the base hold
/// `copied_bytes` in copies of its diff.
///
/// The file makes later starts faster, but repeats the whole base. So unless memory is
/// plentiful, it must be no larger than those copies.
pub fn is_worth_merging(budget: u64, used: u64, merged_bytes: u64, copied_bytes: u64) -> bool {
    used.saturating_add(merged_bytes) <= budget / PLENTY_DIVISOR || merged_bytes <= copied_bytes
}
