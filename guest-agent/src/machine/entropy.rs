//! Gives each clone its own kernel randomness.
//!
//! VMGenID does this too, but only once its interrupt is handled, and QEMU's
//! `microvm` has no such device.

#![allow(unsafe_code)]

use std::fs::File;
use std::os::fd::AsRawFd;

/// The kernel's `struct rand_pool_info`, with its trailing buffer.
#[repr(C)]
pub struct PoolInput {
    bits: libc::c_int,
    bytes: libc::c_int,
    seed: [u8; 32],
}

nix::ioctl_write_ptr_bad!(
    add_entropy,
    nix::request_code_write!(b'R', 0x03, size_of::<[libc::c_int; 2]>()),
    PoolInput
);
nix::ioctl_none!(reseed_from_pool, b'R', 0x07);

/// Mixes `seed` into the pool behind `random`, and makes the generator use it now.
pub fn reseed(random: &File, seed: [u8; 32]) -> nix::Result<()> {
    let input = PoolInput {
        bits: 256,
        bytes: 32,
        seed,
    };
    // SAFETY: the kernel reads the header and the 32 bytes that it announces, all in `input`.
    unsafe { add_entropy(random.as_raw_fd(), &input) }?;
    // SAFETY: this request takes no argument.
    unsafe { reseed_from_pool(random.as_raw_fd()) }?;
    Ok(())
}
