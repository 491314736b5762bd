//! Scheduling, budgets and life cycles, with a fake backend on tokio's paused clock.
//!
//! All from the control layer down to the backend's trait is real, snapshots and the store too.
//! Only the guests are simulated, so minutes of a host's life take milliseconds.

#![allow(clippy::unwrap_used)]

mod budget;
mod fairness;
mod host;
mod lifecycle;
mod quotas;
mod scheduling;
