//! Safe wrappers for the kernel interfaces that `rustix` lacks. All `unsafe` is here.

#![allow(unsafe_code)]

pub(crate) mod descriptor;
pub(crate) mod memory;
pub(crate) mod ptrace;

use std::io;

/// Turns libc's -1 into the error that `errno` holds.
fn checked<T: TryInto<usize>>(result: T) -> io::Result<usize> {
    result.try_into().map_err(|_| io::Error::last_os_error())
}
