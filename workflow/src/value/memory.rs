//! Counts the memory that values hold.
//!
//! The values' sizes cannot be summed instead: data that a thousand iterations share would count a
//! thousand times. Values never leave their thread, so each thread has its own count.

use std::borrow::Borrow;
use std::cell::Cell;
use std::ops::Deref;
use std::rc::Rc;

use super::ValueError;
use crate::MAX_HELD_BYTES;

/// An `Rc`'s counts and the allocator's header.
const STRING_OVERHEAD: usize = 32;
/// Real memory use can be up to about this multiple of the counted bytes.
const UNDERCOUNT: usize = 8;
/// The bytes allowed before the gauge is first read. Most executions use fewer, and never read it.
const FIRST_CREDIT: usize = 8 << 20;

thread_local! {
    static HELD: Cell<usize> = const { Cell::new(0) };
    static GAUGE: Cell<Option<Gauge>> = const { Cell::new(None) };
    /// The bytes that may still be allocated before the gauge is read again.
    static CREDIT: Cell<usize> = const { Cell::new(0) };
}

/// Takes the bytes wanted, and returns the free bytes that would remain, or `None` if they do not
/// fit.
pub type Gauge = fn(usize) -> Option<usize>;

/// Makes this thread's executions fail with `States.DataLimitExceeded` when `gauge` finds no room.
pub fn gauge_memory(gauge: Gauge) {
    GAUGE.set(Some(gauge));
    CREDIT.set(FIRST_CREDIT);
}

/// Checks that the machine has room for `bytes` that are about to be allocated, even briefly.
pub fn check_gauge(bytes: usize) -> Result<(), ValueError> {
    let Some(gauge) = GAUGE.get() else {
        return Ok(());
    };
    let credit = CREDIT.get().checked_sub(bytes);
    let credit = credit.or_else(|| Some(gauge(bytes)? / UNDERCOUNT));
    CREDIT.set(credit.unwrap_or(0));
    credit.map(drop).ok_or(ValueError::OutOfMemory)
}

pub fn check_room(bytes: usize) -> Result<(), ValueError> {
    if HELD.get().saturating_add(bytes) > MAX_HELD_BYTES {
        return Err(ValueError::TooMuchHeld);
    }
    Ok(())
}

/// Memory that counts as held until this is dropped.
#[derive(Debug)]
pub struct Charge(usize);

impl Charge {
    pub fn new(bytes: usize) -> Result<Self, ValueError> {
        check_room(bytes)?;
        check_gauge(bytes)?;
        HELD.set(HELD.get() + bytes);
        Ok(Self(bytes))
    }

    /// Charges memory that is already allocated, and so is already visible to the gauge.
    pub fn of_taken(bytes: usize) -> Result<Self, ValueError> {
        check_room(bytes)?;
        CREDIT.set(CREDIT.get().saturating_sub(bytes));
        check_gauge(1)?;
        HELD.set(HELD.get() + bytes);
        Ok(Self(bytes))
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        HELD.set(HELD.get().saturating_sub(self.0));
    }
}

/// A shared string that counts as held until its last clone is dropped.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Str(Rc<str>);

impl From<&str> for Str {
    fn from(text: &str) -> Self {
        HELD.set(HELD.get() + text.len() + STRING_OVERHEAD);
        CREDIT.set(CREDIT.get().saturating_sub(text.len() + STRING_OVERHEAD));
        Self(text.into())
    }
}

impl Drop for Str {
    fn drop(&mut self) {
        if Rc::strong_count(&self.0) == 1 {
            HELD.set(HELD.get().saturating_sub(self.len() + STRING_OVERHEAD));
        }
    }
}

impl Deref for Str {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl Borrow<str> for Str {
    fn borrow(&self) -> &str {
        self
    }
}
