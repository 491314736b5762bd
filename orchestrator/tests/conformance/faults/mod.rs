//! Faults that are done to a daemon and its guests, and what they may cost.

pub mod crashes;
pub mod disk;
pub mod guests;
mod injection;
pub mod power;
pub mod soak;
pub mod storage;
