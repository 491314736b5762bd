//! Gives each clone its own kernel randomness.
//!
//! VMGenID does this too, but only once its interrupt is handled, and QEMU's
//! `microvm` has no such device.

#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use crate::sys::checked;

/// The kernel's `struct rand_pool_info`, with its trailing buffer.
#[repr(C)]
pub struct PoolInput {
    bits: libc::c_int,
    bytes: libc::c_int,
    seed: [u8; 32],
}

const RNDADDENTROPY: libc::Ioctl = libc::_IOW::<[libc::c_int; 2]>(b'R' as u32, 0x03);
const RNDRESEEDCRNG: libc::Ioctl = libc::_IO(b'R' as u32, 0x07);

/// Mixes `seed` into the pool behind `random`, and makes the generator use it now.
pub fn reseed(random: &File, seed: [u8; 32]) -> io::Result<()> {
    let input = PoolInput {
        bits: 256,
        bytes: 32,
        seed,
    };
    // SAFETY: the kernel reads the header and the 32 bytes that it announces, all in `input`.
    checked(unsafe { libc::ioctl(random.as_raw_fd(), RNDADDENTROPY, &raw const input) })?;
    // SAFETY: this request takes no argument.
    checked(unsafe { libc::ioctl(random.as_raw_fd(), RNDRESEEDCRNG) }).map(drop)
}
