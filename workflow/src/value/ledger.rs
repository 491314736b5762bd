//! Counts the memory that values hold.
//!
//! Sizes cannot: data shared by a thousand iterations has a thousand times its memory's size.
//! Values never leave their thread, so the count is the thread's.

use std::borrow::Borrow;
use std::cell::Cell;
use std::ops::Deref;
use std::rc::Rc;

use super::ValueError;
use crate::MAX_HELD_BYTES;

/// An `Rc`'s counts and the allocator's header.
const STRING_OVERHEAD: usize = 32;
/// Real memory can be several times what is counted.
const UNDERCOUNT: usize = 8;
/// Most executions never read the gauge.
const FIRST_CREDIT: usize = 8 << 20;

thread_local! {
    static HELD: Cell<usize> = const { Cell::new(0) };
    static GAUGE: Cell<Option<Gauge>> = const { Cell::new(None) };
    /// What may be taken before the gauge is read again.
    static CREDIT: Cell<usize> = const { Cell::new(0) };
}

/// Is given the bytes that are wanted, and gives those that would be left, or `None`.
pub type Gauge = fn(usize) -> Option<usize>;

/// Has this thread's executions fail with `States.DataLimitExceeded` when `gauge` finds no room.
pub fn gauge_memory(gauge: Gauge) {
    GAUGE.set(Some(gauge));
    CREDIT.set(FIRST_CREDIT);
}

/// For memory that is about to be taken, held or not.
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

    /// For memory that the gauge sees already.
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
