//! PID 1 of an fcfaas guest.

pub mod platform;
