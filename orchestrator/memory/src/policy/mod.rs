//! Decides which instances stay warm, are deduplicated or are dropped, within a memory budget.
//!
//! [`plan`] is a pure function that the daemon and the trace simulator share. Times are
//! durations since any one origin. It works in three passes:
//!
//! First, anything unused for its configured period moves to the next colder state. Second, while
//! memory is short, the policy frees whatever delays requests least per byte freed. Third, if
//! memory is free, it fills `min_warm` and the pools.
//!
//! ```
//! use std::time::Duration;
//! use fcfaas_memory::policy::{Action, Function, Host, Instance, Settings, State, Step, plan};
//!
//! let unused_for = Duration::from_secs(25 * 3600 - 1);
//! let function = Function {
//!     instances: vec![Instance {
//!         id: 7,
//!         state: State::Warm,
//!         unused_for,
//!         bytes: 9 << 20,
//!         has_state: false,
//!         can_deduplicate: true,
//!     }],
//!     ..Function::default()
//! };
//! let host = Host { now: unused_for, used: 9 << 20, ..Host::default() };
//! let actions = plan(&Settings::default(), &host, &[function]);
//! assert_eq!(actions, [Action { function: 0, step: Step::Deduplicate(7) }]);
//! ```

mod demand;
mod draft;
mod expiry;
mod growth;
mod merging;
mod model;
mod pressure;
#[cfg(test)]
mod tests;

pub use demand::Demand;
use draft::Draft;
pub use merging::{is_worth_merging, runtime_files_to_free};
pub use model::{Action, Costs, Function, Goal, Host, Instance, Settings, State, Step, Tier};
pub use pressure::is_short;

/// Returns the steps to take now. The steps of one function must be taken in the order given.
///
/// No step names a busy instance, and no instance is named twice. The caller must report steps that
/// are still under way as done, in `host.used` too, or they are planned again.
pub fn plan(settings: &Settings, host: &Host, functions: &[Function]) -> Vec<Action> {
    let mut drafts: Vec<Draft> = functions.iter().map(Draft::new).collect();
    let mut used = host.used;
    for draft in &mut drafts {
        used = used.saturating_sub(expiry::expire(settings, host.now, draft));
    }

    let headroom = pressure::headroom(settings, host);
    let committed = used.saturating_add(host.wanted).saturating_add(headroom);
    match settings.budget.checked_sub(committed) {
        None => pressure::free_memory(settings, &Host { used, ..*host }, headroom, &mut drafts),
        Some(spare) if host.wanted == 0 => growth::grow(settings, host.now, spare, &mut drafts),
        Some(_) => {}
    }

    let mut actions = Vec::new();
    for (function, draft) in drafts.iter().enumerate() {
        actions.extend(draft.steps().map(|step| Action { function, step }));
    }
    actions
}
